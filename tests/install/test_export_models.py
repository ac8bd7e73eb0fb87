"""Whole models through `mxkeel export`, and then in ONNX Runtime. `--thorough` adds large ones."""

import re
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx
import pytest

import mxkeel
from harness import exports, models
from harness.compare import assert_same
from harness.oracle import onednn_oracle, oracle
from mxkeel import cli, model_inputs
from mxkeel.model_graph import Graph
from test_models import PUBLIC, TRAINED, inputs_for, needs_public


def export(files, inputs, target):
    options = [f"--input={x}={','.join(map(str, y.shape))}:{y.dtype}" for x, y in inputs.items()]
    assert cli.main(["export", *map(str, files), *options, "--output", str(target)]) == 0
    onnx.checker.check_model(str(target), full_check=True)


@pytest.mark.parametrize("name", exports.NETWORKS)
def test_a_small_model_gives_what_mxnet_does_for_another_batch(name, tmp_path):
    files, inputs = oracle(exports.save_network, tmp_path / "net", name), exports.NETWORKS[name][1]
    export(files, inputs(1), tmp_path / "net.onnx")
    # Without oneDNN, an executor of 1.9.1 fails in RNN.
    reference = onednn_oracle if '"RNN"' in Path(files[0]).read_text() else oracle
    expected = reference(exports.predict, *files, inputs(4), name == "numpy")
    assert len(np.unique(expected[0])) > 10
    assert_same(exports.run_onnx(tmp_path / "net.onnx", inputs(4)), expected, 1e-4)


@needs_public
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_public_model(name, tmp_path):
    files = [next((PUBLIC / name).glob(pattern)) for pattern in ("*.json", "*.params")]
    shape = re.search(r"input: data \(1, (.*)\)", (PUBLIC / name / "SOURCE.txt").read_text())[1]
    data = np.random.default_rng(0).uniform(0, 255, [3, *map(int, shape.split(","))]).astype("f")
    export(files, {"data": data[:1]}, tmp_path / "net.onnx")
    label = {"softmax_label": np.zeros(30, "f")} if name == "go-test" else {}
    expected = oracle(exports.predict, *files, {"data": data} | label)
    actual = exports.run_onnx(tmp_path / "net.onnx", {"data": data})
    for pair in zip(actual, expected, strict=True):
        models.assert_close(*pair, 1e-4)


def pytest_generate_tests(metafunc):
    thorough = metafunc.config.option.thorough
    if "graph" in metafunc.fixturenames:
        paths = PUBLIC.glob("graphs-only/*.json" if thorough else "graphs-only/mlp*")
        metafunc.parametrize("graph", sorted(path.name for path in paths))
    if "zoo" in metafunc.fixturenames:
        with pytest.raises(ValueError, match="Available options") as listing:
            mx.gluon.model_zoo.vision.get_model("")
        metafunc.parametrize(
            "zoo", str(listing.value).split("\n\t")[1:] if thorough else ["squeezenet1.1"]
        )


@needs_public
def test_a_public_graph_with_made_up_weights(graph, tmp_path):
    files, target = (PUBLIC / "graphs-only" / graph, tmp_path / "weights"), tmp_path / "net.onnx"
    inputs = {name: x.astype("float32") for name, x in inputs_for(graph).items()}
    named = [model_inputs.Input(name, x.shape, x.dtype, x) for name, x in inputs.items()]
    mxkeel.save(files[1], model_inputs.example(Graph.load(files[0]), None, named).weights)
    export(files, inputs, target)
    actual, expected = exports.run_onnx(target, inputs), mxkeel.Predictor(*files)(**inputs)
    if graph.startswith(("mask_rcnn", "ssd")):
        models.assert_same_detections(*([x[0] for x in each] for each in (actual, expected)), 1e-3)
    else:
        assert np.ptp(expected[0]) > 0.01 * np.abs(expected[0]).max()
        models.assert_close(actual[0], expected[0], 1e-3)
    is_fixed = onnx.load(target).graph.input[0].type.tensor_type.shape.dim[0].dim_value
    assert is_fixed == graph.startswith("mask_rcnn")
    files[1].unlink(), target.unlink()


def test_a_model_of_the_gluon_zoo(zoo, tmp_path):
    side = 299 if zoo.startswith("inception") else 224
    files, target = exports.save_zoo_model(tmp_path / "net", zoo, side), tmp_path / "net.onnx"
    inputs = {"data": models.random((1, 3, side, side))}
    export(files, inputs, target)
    models.assert_close(
        exports.run_onnx(target, inputs)[0], exports.predict(*files, inputs)[0], 1e-3
    )
    assert onnx.load(target).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    for path in tmp_path.iterdir():
        path.unlink()
