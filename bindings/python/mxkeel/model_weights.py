"""Made-up weights under which a signal neither fades nor explodes, however deep the graph.

A sample of numbers stands for each value, and goes through the element-wise operators as the
value would. Each layer's weight is then scaled to give outputs of about 1 from that sample.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .model_flow import Flow
from .model_graph import Graph, Node, Shape

_SAMPLE = 4096
_LAYERS = ("Convolution", "Deconvolution", "FullyConnected")
_NORMALIZATIONS = ("BatchNorm", "LayerNorm", "InstanceNorm", "GroupNorm")
_WEIGHTED = re.compile(r".*(onvolution|FullyConnected|Embedding|Norm|NormWithReLU|LeakyReLU)(_v1)?")
"""A variable that is any but the first input of these is a weight."""


def weight_names(graph: Graph) -> set[str]:
    """A symbol doesn't say which variables are weights, but some can be nothing else."""
    names = {node.name for node in graph.nodes if node.is_parameter}
    for part in graph.nested():
        for node in part.nodes:
            end = None if _WEIGHTED.fullmatch(node.op) else 2 if node.op == "RNN" else 0
            names.update(part.nodes[at].name for at, _ in node.inputs[1:end])
    return names


def generator(name: str, seed: int) -> Any:
    """Each variable has its own stream, so its values don't depend on the others."""
    return np.random.default_rng([seed, zlib.crc32(name.encode(errors="surrogateescape"))])


def _sigmoid(x: Any) -> Any:
    return (1 + np.tanh(x / 2)) / 2


_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "softrelu": lambda x: np.logaddexp(x, 0),
    "sigmoid": _sigmoid,
    "hard_sigmoid": _sigmoid,
    "tanh": np.tanh,
    "erf": np.tanh,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "gelu": lambda x: x * _sigmoid(1.7 * x),
    **dict.fromkeys(["leaky", "prelu", "rrelu", "elu"], lambda x: np.maximum(x, x / 4)),
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "plus": np.add,
    "sub": np.subtract,
    "minus": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def _through(node: Node, samples: list[Any], shapes: list[Shape]) -> Any:
    """A sample of the node's output. Operators that are not known pass their first input on."""
    x, words = samples[0], node.op.lower().split("_")
    kind = node.attrs.get("act_type", "leaky" if node.op == "LeakyReLU" else node.op)
    if kind in _ACTIVATIONS:
        return _ACTIVATIONS[kind](x)
    if node.op == "clip":
        return np.clip(x, node.number("a_min", -np.inf), node.number("a_max", np.inf))
    if node.op == "_div_scalar":
        return x / (node.number("scalar", 1) or 1)
    if node.op == "add_n":
        return sum(samples)
    if node.op == "Concat":
        return np.stack(samples)[np.arange(_SAMPLE) % len(samples), np.arange(_SAMPLE)]
    if node.op == "Pooling" and node.attrs.get("pool_type", "max") == "max":
        # Neighbours are alike, so a window gains no more than the larger of two would.
        return np.maximum(x, np.roll(x, 1))
    if node.op == "L2Normalization" and shapes[0]:
        axes = {"channel": slice(1, 2), "spatial": slice(2, None)}
        count = np.prod(shapes[0][axes.get(node.attrs.get("mode", ""), slice(1, None))])
        return x / (_size(x) * np.sqrt(count))
    for word in set(words) & set(_ARITHMETIC):
        return _ARITHMETIC[word](x, node.number("scalar", 0) if "scalar" in words else samples[-1])
    return x


def _size(sample: Any) -> float:
    size = float(np.sqrt(np.mean(np.square(sample))))
    return size if 1e-6 < size < 1e6 else 1.0


def _fan_in(node: Node, shape: Shape) -> float:
    if node.op != "Deconvolution":
        return float(np.prod(shape[1:]))
    overlap = float(np.prod(shape[2:]) / np.prod(node.numbers("stride") or [1]))
    return float(shape[0] / node.number("num_group", 1) * max(overlap, 1))


def _anchors(name: str, shape: Shape, side: int, random: Any) -> Any:
    """Boxes of a fair size in the image: corners for R-CNN, and centres and sides for SSD."""
    places, sides = (
        side * random.uniform(*span, (np.prod(shape) // 4, 2)) for span in [(0, 1), (0.1, 0.4)]
    )
    columns = [places - sides / 2, places + sides / 2] if "rpn" in name else [places, sides]
    return np.hstack(columns).reshape(shape)


def _weight(
    name: str, shape: Shape, reader: Node, position: int, size: float, side: int, seed: int
) -> Any:
    """`size` is that of the reader's first input, and `side` that of the image."""
    random = generator(name, seed)
    if "anchor" in name and shape and shape[-1] % 4 == 0:
        return _anchors(name, shape, side, random)
    noise = random.standard_normal(shape, np.float32)
    if position == 1 and reader.op.endswith(_LAYERS):
        return noise / np.float32(size * np.sqrt(_fan_in(reader, shape)))
    if position == 1 and reader.op == "RNN":
        return noise / np.float32(np.sqrt(2 * reader.number("state_size", 1)))
    if position == 1 and reader.op.endswith("Embedding"):
        return noise
    if position == 1 and reader.op == "LeakyReLU":
        return 0.25 + 0.05 * noise
    if position == 4 and "BatchNorm" in reader.op:
        return size**2 * np.exp(0.1 * noise)
    is_factor = position == 1 and any(kind in reader.op for kind in _NORMALIZATIONS)
    if is_factor or name.endswith(("gamma", "var", "scale", "std")):
        return np.exp(0.1 * noise)
    if "anchor" in name or "offset" in name:
        return 1 + np.abs(noise)
    return noise / np.float32(np.sqrt(np.prod(shape[1:]))) if len(shape) > 1 else 0.1 * noise


def random_weights(flow: Flow, given: Mapping[str, Any], seed: int = 0) -> dict[str, Any]:
    """Floating-point values for each variable that is not `given`."""
    weights: dict[str, Any] = {}
    random, variables, shapes = np.random.default_rng(0), flow.variables, flow.shapes
    side = max((x.shape[-1] for x in given.values() if x.ndim == 4), default=224)

    def sample_of(values: Any) -> Any:
        flat = values.reshape(-1)
        picked = flat[random.integers(flat.size, size=_SAMPLE)] if flat.size else np.ones(_SAMPLE)
        return picked.astype(float)

    samples = {variables[name]: sample_of(values) for name, values in given.items()}
    for at, node in enumerate(flow.nodes):
        if node.op == "null":
            continue
        size = _size(samples.get(node.inputs[0][0], 1.0)) if node.inputs else 1.0
        for position, entry in enumerate(node.inputs):
            if entry[0] not in samples:
                name = flow.nodes[entry[0]].name
                weights[name] = _weight(name, shapes[entry], node, position, size, side, seed)
                samples[entry[0]] = sample_of(weights[name])
        inputs = [samples[source] for source, _ in node.inputs]
        if not inputs or node.op.endswith((*_LAYERS, "Embedding", "RNN", "dot")):
            samples[at] = random.standard_normal(_SAMPLE)
        elif any(kind in node.op for kind in _NORMALIZATIONS):
            samples[at] = inputs[0] / size
        else:
            with np.errstate(all="ignore"):
                samples[at] = _through(node, inputs, [shapes.get(each, ()) for each in node.inputs])
    return weights
