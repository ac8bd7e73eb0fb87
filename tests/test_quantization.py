"""Whole models in 8 bits, and the files that 1.9.1 writes after fusing, in both directions."""

import json
import re
from ctypes import c_char_p, c_int64

import mxnet as mx
import numpy as np
import pytest
from mxnet.contrib.quantization import quantize_net_v2
from mxnet.gluon import nn

from harness import predictor
from harness.compare import assert_same
from harness.oracle import onednn_oracle
from harness.quantized import (
    attention,
    awkward,
    error,
    export,
    export_fused,
    model,
    plain,
    predict,
    recurrent,
    run,
    vision,
)
from mxkeel.library import get, named_shapes

CHANNELS = {"quantize_granularity": "channel-wise"}
WAYS = [
    (vision, {}),
    (vision, CHANNELS | {"quantized_dtype": "int8", "quantize_mode": "smart"}),
    (vision, {"calib_mode": "none", "excluded_sym_names": ["alone"]}),
    (vision, {"calib_mode": "entropy"}),
    (attention, {}),
    (attention, CHANNELS),
]


def nodes(prefix):
    return json.loads(prefix.with_name(f"{prefix.name}-symbol.json").read_text())["nodes"]


def steps(prefix, network):
    symbol, _, _ = mx.model.load_checkpoint(str(prefix), 0)
    shapes = named_shapes({"data": network()[1]}, c_int64)
    return re.findall(
        r"= (\w+)\(", get(c_char_p, "MXKeelDescribePlan", symbol.handle, *shapes).decode()
    )


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize(("network", "settings"), [*WAYS, (recurrent, {})])
def test_a_file_of_the_reference_is_as_close_to_float32_as_there(network, settings, prefix):
    onednn_oracle(export, network, prefix, **settings)
    exact, theirs = predict(*model(network)), onednn_oracle(run, network, prefix)
    assert any("quantized" in node["name"] for node in nodes(prefix))
    # Two roundings of one network are different draws of the same noise.
    assert error(run(network, prefix), exact) < 1.25 * error(theirs, exact)


@pytest.mark.parametrize(("network", "settings"), WAYS)
def test_the_reference_reads_what_we_quantize(network, settings, prefix, tmp_path):
    export(network, prefix, **settings)
    onednn_oracle(export, network, tmp_path / "theirs", **settings)
    exact = predict(*model(network))
    usual = error(onednn_oracle(run, network, tmp_path / "theirs"), exact)
    assert 0 < error(run(network, prefix), exact) < 1.25 * usual
    assert error(onednn_oracle(run, network, prefix), exact) < 2 * usual


@pytest.mark.parametrize("network", [vision, attention])
@pytest.mark.parametrize("writer", [onednn_oracle, lambda function, *rest: function(*rest)])
def test_the_integer_kernels_run_every_layer_and_give_what_the_steps_give(network, writer, prefix):
    writer(export, network, prefix)
    layers = sum(
        node["op"] in ("_sg_mkldnn_conv", "_sg_mkldnn_fully_connected") for node in nodes(prefix)
    )
    assert (
        sum(step in ("int8_convolution", "int8_dense") for step in steps(prefix, network))
        == layers
        > 3
    )
    # A monitor keeps the graph from being compiled. Only a tie can then be rounded otherwise.
    assert error(run(network, prefix), run(network, prefix, watched=True)) < 5e-3


def test_an_unfused_layer_and_its_requantize_are_one_step(prefix):
    """1.9.1 writes this file, and its own answer is off by more than 100%."""
    onednn_oracle(export, plain, prefix, False)
    assert error(run(plain, prefix), predict(*model(plain))) < 0.05
    found = steps(prefix, plain)
    assert (found.count("int8_convolution"), found.count("int8_dense")) == (1, 1)


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"excluded_sym_names": ["first", "out"]}, {"first", "out"}),
        ({"excluded_sym_names": ["sg_mkldnn_conv_bn_act_0"]}, {"first"}),
        ({"excluded_op_names": ["FullyConnected"]}, {"hidden", "out"}),
        ({"excluded_op_names": ["Activation", "BatchNorm"]}, set()),
    ],
)
def test_an_excluded_layer_stays_in_float32(settings, left, prefix):
    export(vision, prefix, **settings)
    layers = {
        node["name"] for node in nodes(prefix) if node["op"] in ("Convolution", "FullyConnected")
    }
    assert layers == left
    assert error(run(vision, prefix), predict(*model(vision))) < 0.05


@pytest.mark.parametrize("settings", [{}, {"calib_mode": "none"}])
def test_we_leave_in_float32_what_the_reference_could_not_run(settings, prefix):
    export(awkward, prefix, **settings)
    exact = predict(*model(awkward))
    assert error(run(awkward, prefix), exact) < 0.05
    assert error(onednn_oracle(run, awkward, prefix), exact) < 0.1


def test_asking_for_uint8_keeps_negative_values(prefix):
    export(vision, prefix, quantized_dtype="uint8")
    assert error(run(vision, prefix), predict(*model(vision))) < 0.05


@pytest.mark.parametrize("network", [vision, attention])
@pytest.mark.parametrize(("backend", "operator"), [("MKLDNN", "_sg_"), ("default", "_CachedOp")])
def test_a_fused_float32_file_runs_and_is_saved_whole(network, backend, operator, prefix):
    onednn_oracle(export_fused, network, prefix, backend)
    assert any(node["op"].startswith(operator) for node in nodes(prefix))
    exact = predict(*model(network))
    assert_same(run(network, prefix), exact)
    mx.model.save_checkpoint(str(prefix), 0, *mx.model.load_checkpoint(str(prefix), 0))
    assert_same(run(network, prefix), exact)
    # 1.9.1 can't load the `_CachedOp` that it has written itself.
    if backend == "MKLDNN":
        assert_same(onednn_oracle(run, network, prefix), exact)


def test_the_predictor_runs_a_quantized_file(prefix):
    onednn_oracle(export, vision, prefix)
    symbol, weights, states = mx.model.load_checkpoint(str(prefix), 0)
    data = model(vision)[-1].asnumpy()
    served = predictor.Predictor.create(symbol, weights | states, data=data.shape)
    np.testing.assert_array_equal(served(data=data), run(vision, prefix))


def test_a_gluon_network_is_quantized_and_follows_a_change_of_its_weights():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3, activation="relu"), nn.Conv2D(8, 1), nn.GlobalAvgPool2D())
    net.initialize(mx.init.Xavier())
    data = mx.nd.random.uniform(shape=(8, 3, 16, 16))
    with pytest.warns(UserWarning, match="Cannot decide type"):
        small = quantize_net_v2(
            net, calib_data=mx.io.NDArrayIter(data, batch_size=8), calib_mode="naive"
        )
    before = small(data).asnumpy()
    assert error(before, net(data).asnumpy()) < 0.03
    weight = small.collect_params()[net[1].weight.name]
    weight.set_data(-weight.data())
    np.testing.assert_allclose(small(data).asnumpy(), -before, atol=0.02 * abs(before).max())


def test_a_fused_node_without_its_subgraph_is_refused():
    node = {"op": "_sg_mkldnn_conv", "name": "conv", "inputs": []}
    with pytest.raises(mx.MXNetError, match="takes 1 subgraphs"):
        mx.sym.load_json(json.dumps({"nodes": [node], "arg_nodes": [], "heads": [[0, 0, 0]]}))
