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
    Row("mlp step", "SGD step, MLP 784-256-128-10, batch 64", 2),
    Row("lstm step", "SGD step, 2-layer LSTM of 256, 35 steps, batch 32", 1.3),
    Row("resnet step", "SGD step, ResNet-18, 16x3x64x64", 1.5),
    Row("mobilenetv2 step", "SGD step, MobileNetV2, 16x3x64x64", 1),
    Row("bert step", "SGD step, 2 layers of BERT-base, 64 tokens, batch 4", 1),
]


class Network(NamedTuple):
    title: str
    model: str
    shape: tuple[int, ...]
    is_int8: bool = False

    @property
    def prefix(self) -> Path:
        """Of its files."""
        name = "-".join([self.model, *map(str, self.shape), "int8" if self.is_int8 else "float32"])
        return Path(__file__).parents[1] / "build/bench-models" / name


IMAGE = 1, 3, 224, 224
NETWORKS = {
    "resnet18 file": Network("ResNet-18 v1", "resnet18_v1", IMAGE),
    "resnet50 file": Network("ResNet-50 v1", "resnet50_v1", IMAGE),
    "resnet50 file, batch 8": Network("the same, batch 8", "resnet50_v1", (8, *IMAGE[1:])),
    "mobilenetv2 file": Network("MobileNetV2", "mobilenetv2_1.0", IMAGE),
    "densenet file": Network("DenseNet-121", "densenet121", IMAGE),
    "inception file": Network("Inception v3", "inceptionv3", (1, 3, 299, 299)),
    "bert file": Network("BERT-base encoder, 128 tokens", "bert", (128, 1, 768)),
    "bert file, short": Network("the same, 16 tokens", "bert", (16, 1, 768)),
    "lstm file": Network("LSTM, 2 layers of 512, 50 steps", "lstm", (50, 1, 512)),
    "resnet18 int8": Network("ResNet-18 v1, int8", "resnet18_v1", IMAGE, True),
    "resnet50 int8": Network("ResNet-50 v1, int8", "resnet50_v1", IMAGE, True),
    "mobilenetv2 int8": Network("MobileNetV2, int8", "mobilenetv2_1.0", IMAGE, True),
}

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
