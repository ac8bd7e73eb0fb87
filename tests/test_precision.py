"""Converting symbols to mixed precision, compared with MXNet 1.9.1."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet.contrib import amp

from harness import models
from harness.oracle import assert_agrees

DATA = ["data", "loss_label"]


def network():
    sym = mx.sym
    maps = sym.Convolution(sym.var("data"), kernel=(1, 1), num_filter=2, name="maps")
    rectified = sym.Activation(sym.BatchNorm(maps, name="norm"), "relu", name="rectified")
    halves = sym.split(sym.Activation(rectified, "softrelu", name="soft"), 2, name="halves")
    mixed = sym.broadcast_add(sym.broadcast_mul(*halves, name="product"), maps, name="mixed")
    shared = sym.var("shared_weight")
    first, second = (sym.FullyConnected(mixed, shared, num_hidden=3, name=name) for name in "ab")
    return sym.Group([sym.SoftmaxOutput(first, name="loss"), second])


def outline(**options):
    """Each node with its type settings and the positions of its inputs. Casts' names are free."""
    converted = amp.convert_symbol(network(), data_names=DATA, **options)
    nodes = json.loads(converted.tojson(remove_amp_cast=False))["nodes"]
    return [
        (
            node["op"] if node["op"].startswith("amp_") else node["name"],
            [node.get("attrs", {}).get(key) for key in ("dtype", "__dtype__", "num_outputs")],
            [entry[:2] for entry in node["inputs"]],
        )
        for node in nodes
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cast_optional_params": True},
        {"excluded_sym_names": ["maps", "rectified"]},
        {"target_dtype_ops": ["FullyConnected"], "fp32_ops": ["Convolution", "SoftmaxOutput"]},
        {"conditional_fp32_ops": [("Activation", "act_type", ["tanh", "relu"])]},
    ],
    ids=str,
)
def test_casts_and_weight_types_are_those_of_the_reference(options):
    assert_agrees(outline, **options)


def test_a_converted_resnet_has_the_types_of_the_reference():
    assert_agrees(resnet_types)


def resnet_types():
    net = mx.gluon.model_zoo.vision.resnet18_v1(prefix="")
    converted = amp.convert_symbol(net(mx.sym.var("data")), cast_optional_params=True)
    return [[np.dtype(each).name for each in part] for part in converted.infer_type(data="float32")]


def test_a_converted_model_gives_the_same_outputs_on_the_cpu():
    symbol = network()
    shapes, _, state_shapes = symbol.infer_shape(data=(2, 3, 2, 2))
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    values = models.named_weights(dict(zip(names, shapes + state_shapes, strict=True)))
    data = {name: mx.nd.array(values.pop(name)) for name in DATA}
    states = {name: mx.nd.array(values.pop(name)) for name in symbol.list_auxiliary_states()}
    weights = {name: mx.nd.array(value) for name, value in values.items()}

    def run(symbol, weights, states):
        outputs = symbol.bind(mx.cpu(), weights | data, aux_states=states).forward()
        return [output.asnumpy() for output in outputs]

    before, expected = symbol.tojson(), run(symbol, weights, states)
    actual = run(*amp.convert_model(symbol, weights, states, cast_optional_params=True))
    assert [output.dtype for output in actual] == [np.float32] * 2
    assert not np.array_equal(actual[1], expected[1])
    for output, wanted in zip(actual, expected, strict=True):
        models.assert_close(output, wanted, 5e-3)
    assert symbol.tojson() == before


def test_a_weight_that_float32_operators_share_is_not_narrowed():
    """1.9.1 stores it in float16, and so runs `exp` in that."""
    weight = mx.sym.var("weight")
    dense = mx.sym.FullyConnected(mx.sym.var("data"), weight, no_bias=True, num_hidden=2)
    both = mx.sym.Group([dense, mx.sym.exp(weight)])
    converted = amp.convert_symbol(both, data_names=["data"], cast_optional_params=True)
    assert converted.attr_dict()["weight"]["__dtype__"] == "0"


def test_refusals():
    with pytest.raises(NotImplementedError, match="bfloat16"):
        amp.convert_symbol(network(), "bfloat16")
    with pytest.raises(mx.MXNetError, match="no input named"):
        amp.convert_symbol(network(), data_names=["absent"])
