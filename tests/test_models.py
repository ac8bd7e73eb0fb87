"""Saved models through examples/predict.c, linked once with each library."""

import os
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from harness import library, models, native
from harness.oracle import oracle

# Public checkpoints, which are not a part of this project. Each folder has a SOURCE.txt.
PUBLIC = Path(os.environ.get("MXKEEL_TEST_MODELS", library.ROOT.parent / "shared/models"))
TRAINED = "go-test", "lffd-head", "mobileface-v1", "mobileface-v2"
# With its oneDNN graph passes, 1.9.1 gets lffd-head wrong, and crashes on some others.
# With its engine's threads, it sometimes aborts or hangs as the process exits.
PLAIN = {"MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_ENGINE_TYPE": "NaiveEngine"}
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="MXKEEL_TEST_MODELS names no folder")


def assert_same_scores(actual, expected):
    assert np.ptp(expected) > 0.01 * np.abs(expected).max()
    models.assert_close(actual, expected, 1e-3)


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    def build(libraries):
        source, folder = library.ROOT / "examples/predict.c", tmp_path_factory.mktemp("predict")
        return native.build(source, folder, libraries), libraries

    programs = build(library.PATH.parent), build(native.STOCK)

    def compare(symbol, weights, inputs, assert_same=assert_same_scores):
        shapes = [f"{name}={','.join(map(str, x.shape))}" for name, x in inputs.items()]
        data, outputs = b"".join(x.astype("float32").tobytes() for x in inputs.values()), []
        count = str(len(mx.sym.load(str(symbol))))
        for program, libraries in programs:
            output, log = native.run(
                program, symbol, weights, count, *shapes, stdin=data, environment=PLAIN
            )
            assert f"library: {libraries}/libmxnet.so" in log
            outputs.append(np.frombuffer(output, "float32"))
        assert_same(*outputs)

    return compare


def export(prefix):
    net = models.initialize(models.resnet18(), mx.nd.ones((1, 3, 32, 32)))
    net.hybridize()
    net(mx.nd.ones((1, 3, 32, 32)))
    net.export(prefix)


@pytest.mark.parametrize("writer", [export, lambda prefix: oracle(export, prefix)])
def test_a_model_exported_by_either_library(compare, tmp_path, writer):
    writer(str(tmp_path / "net"))
    inputs = {"data": models.random((2, 3, 40, 56))}
    compare(tmp_path / "net-symbol.json", tmp_path / "net-0000.params", inputs)


@needs_public
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_public_model(compare, name):
    folder = PUBLIC / name
    shape = re.search(r"input: data \((.*)\)", (folder / "SOURCE.txt").read_text())[1]
    data = np.random.default_rng(0).uniform(0, 255, [int(dim) for dim in shape.split(",")])
    # 1.9.1 can't do without the shape of this model's label.
    inputs = {"data": data} | ({"softmax_label": np.zeros(10)} if name == "go-test" else {})
    compare(next(folder.glob("*.json")), next(folder.glob("*.params")), inputs)


def inputs_for(name):
    if "bert" in name:
        words = np.arange(384).reshape(1, 384)
        return {"data0": 7 * words, "data1": words // 192, "data2": np.array([300])}
    family = re.match("[a-z0-9]+", name)[0]
    side = {"inceptionv3": 299, "simple": 64, "ssd": 512, "mask": 160}.get(family, 224)
    return {"data": models.random((1, 784) if family == "mlp" else (1, 3, side, side))}


def anchors(name, shape):
    """Boxes of a fair size in the image: corners for R-CNN, and centres and sides for SSD."""
    random = np.random.default_rng(shape)
    places, sides = (
        random.uniform(*span, (np.prod(shape) // 4, 2)) for span in [(0, 1), (0.1, 0.4)]
    )
    if "rpn" in name:
        return 160 * np.hstack([places - sides / 2, places + sides / 2]).reshape(shape)
    return 512 * np.hstack([places, sides]).reshape(shape)


def pytest_generate_tests(metafunc):
    """All the graphs take minutes, so `make test-models` has them."""
    if "graph" in metafunc.fixturenames:
        pattern = "*" if metafunc.config.option.thorough else "*resnet18_v1[-b][s-]*"
        names = sorted(path.name for path in PUBLIC.glob(f"graphs-only/{pattern}"))
        metafunc.parametrize("graph", [name for name in names if name.endswith(".json")])


@needs_public
def test_a_public_graph_with_made_up_weights(compare, tmp_path, graph):
    path, inputs = PUBLIC / "graphs-only" / graph, inputs_for(graph)
    symbol = mx.sym.load(str(path))
    arguments, outputs, states = symbol.infer_shape(**{key: x.shape for key, x in inputs.items()})
    names = [f"arg:{key}" for key in symbol.list_arguments()]
    names += [f"aux:{key}" for key in symbol.list_auxiliary_states()]
    shapes = dict(zip(names, arguments + states, strict=True))
    weights = models.named_weights(
        {key: shape for key, shape in shapes.items() if key[4:] not in inputs}
    )
    weights |= {key: anchors(key, shape) for key, shape in shapes.items() if "anchor" in key}
    mx.nd.save(str(tmp_path / "weights"), {key: mx.nd.array(x) for key, x in weights.items()})

    def assert_same_detections(*results):
        ends = np.cumsum([np.prod(shape) for shape in outputs])[:-1]
        parts = (zip(np.split(flat, ends), outputs, strict=True) for flat in results)
        detections = ([part.reshape(shape[1:]) for part, shape in each] for each in parts)
        models.assert_same_detections(*detections, 1e-3)

    detects = graph.startswith(("mask_rcnn", "ssd"))
    compare(
        path,
        tmp_path / "weights",
        inputs,
        assert_same_detections if detects else assert_same_scores,
    )
    (tmp_path / "weights").unlink()
