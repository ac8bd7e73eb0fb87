"""What is measured, and the multiple of MXNet 1.9.1's speed that is wanted of each."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from single import SINGLE


class Row(NamedTuple):
    name: str
    title: str
    target: float


MAIN = [
    Row("small add in C", "add two 4-element arrays, wait, free, from C", 30),
    Row("small add", "the same from Python", 1.5),
    Row("large add", "add, 16M elements", 3),
    Row("broadcast", "broadcast_mul of (64,256,256) by (1,256,1)", 4),
    Row("broadcast, np", "the same with np.multiply", 4),
    Row("exp", "exp, 4M elements", 8),
    Row("sum", "sum over axis 0 of (2048,2048)", 25),
    Row("sum, np", "the same with np.sum", 25),
    Row("softmax", "softmax of (4096,1000)", 2),
    Row("transpose", "transpose of (2048,2048)", 2),
    Row("dot", "dot, 1024x1024", 0.95),
    Row("dot, np", "the same with np.matmul", 0.95),
    Row("resnet18_v1", "ResNet-18 v1, 1x3x224x224", 1.3),
    Row("resnet50_v1", "ResNet-50 v1, 1x3x224x224", 1.1),
    Row("mobilenetv2_1.0", "MobileNetV2 1.0, 1x3x224x224", 2),
    Row("mlp step", "SGD step, MLP 784-256-128-10, batch 64", 2),
    Row("lstm step", "SGD step, 2-layer LSTM of 256, 35 steps, batch 32", 1.8),
    Row("resnet step", "SGD step, ResNet-18, 16x3x64x64", 1.5),
]

WIDTHS = "0.25", "0.5", "0.75", "1.0"
ZOO = [
    "alexnet",
    "inceptionv3",
    "squeezenet1.0",
    "squeezenet1.1",
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *(f"mobilenet{version}{width}" for version in ("", "v2_") for width in WIDTHS),
    *(f"resnet{depth}_v{version}" for version in (1, 2) for depth in (18, 34, 50, 101, 152)),
    *(f"vgg{depth}{norm}" for norm in ("", "_bn") for depth in (11, 13, 16, 19)),
]
SHAPES = [
    "resnet18_v1, batch 8",
    "resnet18_v1, 97x97",
    "mobilenetv2_1.0, batch 8",
    "3x3 convolution, stride 2",
    "3x3 convolution, 32 groups",
    "resnet18_v1, not hybridized",
    "mobilenet1.0, not hybridized",
    "lenet step",
    "grouped step",
    "mobilenet step",
]
# Public graphs, which are not a part of this project.
PUBLIC = Path(os.environ.get("MXKEEL_TEST_MODELS", Path(__file__).parents[2] / "shared/models"))
MODELS = sorted(PUBLIC.glob("*/*.json"))
OTHERS = [Row(name, name, 1) for name in SHAPES + ZOO + [path.name for path in MODELS]]
OPERATORS = [Row(name, name, 1) for name in SINGLE]


def input_shapes(graph: Path) -> dict[str, tuple[int, ...]]:
    stated = re.search(r"input: data \(([\d, ]+)\)", graph.with_name("SOURCE.txt").read_text())
    if stated and graph.parent.name != "graphs-only":
        shape = tuple(int(dim) for dim in stated[1].split(","))
        return {"data": shape} | ({"softmax_label": shape[1:]} if "go_" in graph.name else {})
    family = re.split("[-_]", graph.name)[0]
    if family == "static":
        return {"data0": (1, 384), "data1": (1, 384), "data2": (1,)}
    side = {"inceptionv3": 299, "ssd": 512}.get(family, 224)
    return {"data": (1, 784) if family == "mlp" else (1, 3, side, side)}
