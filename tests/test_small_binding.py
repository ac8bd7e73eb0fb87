"""What a `Predictor` tells of its model, its inner layers, and `save` with numpy arrays."""

import copy

import mxnet as mx
import numpy as np
import pytest

import mxkeel
from harness import models
from harness.compare import assert_same
from harness.oracle import oracle

DATA, EXTRA = models.random((3, 4)), models.random((3, 5), 1)
WEIGHTS = models.named_weights({"arg:fc_weight": (5, 4), "arg:fc_bias": (5,)})
WEIGHTS = {name: weight.astype("float32") for name, weight in WEIGHTS.items()}
HIDDEN = DATA @ WEIGHTS["arg:fc_weight"].T + WEIGHTS["arg:fc_bias"]


@pytest.fixture
def files(tmp_path):
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, name="fc")
    total = mx.sym.elemwise_add(hidden, mx.sym.var("extra"), name="total")
    scores = mx.sym.SoftmaxOutput(total, name="softmax")
    mx.sym.Group([scores, mx.sym.cast(total, "int32", name="whole")]).save(str(tmp_path / "json"))
    mxkeel.save(tmp_path / "params", WEIGHTS)
    return tmp_path / "json", tmp_path / "params"


def test_inputs_and_outputs_follow_the_latest_call(files):
    model = mxkeel.Predictor(*files, {"data": (1, 4), "extra": (1, 5)})
    for batch in 1, 3:
        assert model.inputs == [("data", (batch, 4), "float32"), ("extra", (batch, 5), "float32")]
        assert model.outputs == [
            ("softmax_output", (batch, 5), "float32"),
            ("whole_output", (batch, 5), "int32"),
        ]
        model(data=DATA, extra=EXTRA)


def test_the_inputs_are_found_without_their_shapes(files):
    model = mxkeel.Predictor(*files)
    assert [(each.name, each.shape) for each in model.inputs] == [("data", None), ("extra", None)]
    assert model.outputs[1] == ("whole_output", None, None)
    with pytest.raises(mxkeel.MXNetError, match="fc"):
        model(data=EXTRA, extra=EXTRA)
    for each in copy.copy(model), model, copy.copy(model):
        assert_same(each(data=DATA, extra=EXTRA)[1], (HIDDEN + EXTRA).astype("int32"))
    assert model.outputs[1] == ("whole_output", (3, 5), "int32")


def test_inner_layers(files):
    model = mxkeel.Predictor(*files, outputs=["total_output", "fc"])
    assert model.layers == ["fc_output", "total_output", "softmax_output", "whole_output"]
    assert [each.name for each in model.outputs] == ["total_output", "fc_output"]
    assert_same(model(data=DATA, extra=EXTRA), [HIDDEN + EXTRA, HIDDEN])


def test_an_input_that_a_layer_does_not_need_may_be_given_or_not(files):
    model = mxkeel.Predictor(*files, {"data": (1, 4), "extra": (1, 5)}, outputs="fc")
    assert [each.name for each in model.inputs] == ["data"]
    assert_same([model(data=DATA), model(data=DATA, extra=EXTRA)], [[HIDDEN], [HIDDEN]])
    with pytest.raises(TypeError, match="the inputs are"):
        model(data=DATA, other=EXTRA)


def test_a_layer_must_have_one_meaning(files, tmp_path):
    with pytest.raises(
        ValueError, match=r"no layer named 'totl'; the closest are \['total_output'"
    ):
        mxkeel.Predictor(*files, outputs="totl")
    mx.sym.exp(mx.sym.relu(mx.sym.var("x"), name="a"), name="a").save(str(tmp_path / "twice"))
    with pytest.raises(ValueError, match="2 layers of the model are named 'a'"):
        mxkeel.Predictor(tmp_path / "twice", None, outputs="a")


def test_a_graph_of_mx_np_gives_a_scalar(tmp_path):
    with mx.np_shape():
        mx.sym.var("x").as_np_ndarray().sum().as_nd_ndarray().save(str(tmp_path / "json"))
    assert_same(mxkeel.Predictor(tmp_path / "json", None)(x=DATA), [np.array(DATA.sum())])
    assert not mx.is_np_shape()


def test_save_takes_numpy_arrays(tmp_path):
    arrays = {name: (9 * DATA).T.astype(name) for name in ("float16", "float64", "int8", "int64")}
    mxkeel.save(tmp_path / "file", arrays | {"list": [1, 2], "own": mxkeel.Array(DATA)})
    expected = arrays | {"list": np.float32([1, 2]), "own": DATA}
    assert_same(oracle(mx.nd.load, str(tmp_path / "file")), expected, 0)
    with pytest.raises(TypeError, match="complex"):
        mxkeel.save(tmp_path / "file", {"a": DATA, "b": 1j * DATA})
    assert mxkeel.load(tmp_path / "file").keys() == expected.keys()
