"""`mxkeel compare` on the public models and the Gluon model zoo. `--thorough` has them all."""

import re

import mxnet as mx
from mxnet.gluon.model_zoo import vision

from mxkeel import cli
from test_models import PUBLIC, TRAINED, inputs_for, needs_public

ZOO = [
    *("alexnet", "inceptionv3", "squeezenet1.0", "squeezenet1.1"),
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *(f"mobilenet{kind}{width}" for kind in ("", "v2_") for width in (0.25, 0.5, 0.75, 1.0)),
    *(f"resnet{depth}_v{version}" for depth in (18, 34, 50, 101, 152) for version in (1, 2)),
    *(f"vgg{depth}{kind}" for depth in (11, 13, 16, 19) for kind in ("", "_bn")),
]


def pytest_generate_tests(metafunc):
    graphs = sorted(path.name for path in PUBLIC.glob("graphs-only/*.json"))
    for name, everything, few in [
        ("trained", TRAINED, ["go-test", "lffd-head"]),
        ("graph", graphs, ["mlp-symbol.json"]),
        ("member", ZOO, ["mobilenet0.25"]),
    ]:
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, everything if metafunc.config.option.thorough else few)


def compare(*files, **shapes):
    inputs = [f"--input={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
    return cli.main(["compare", *map(str, files), *inputs, "--seconds=0"])


@needs_public
def test_a_trained_public_model(trained):
    folder = PUBLIC / trained
    shape = re.search(r"input: data \((.*)\)", (folder / "SOURCE.txt").read_text())[1].split(",")
    assert compare(next(folder.glob("*.json")), next(folder.glob("*.params")), data=shape) == 0


@needs_public
def test_a_public_graph(graph):
    shapes = {name: x.shape for name, x in inputs_for(graph).items()}
    assert compare(PUBLIC / "graphs-only" / graph, **shapes) == 0


def test_a_member_of_the_model_zoo(member, tmp_path):
    vision.get_model(member)(mx.sym.var("data")).save(str(tmp_path / "symbol.json"))
    side = 299 if member == "inceptionv3" else 224
    assert compare(tmp_path / "symbol.json", data=(1, 3, side, side)) == 0
