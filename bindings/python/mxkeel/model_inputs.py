"""Values for all of a model's variables: the user's own, or random ones that suit the graph.

graph = Graph.load("model-symbol.json")
values = example(graph, read_weights("model-0000.params"), [Input("data", (1, 3, 224, 224))])
"""

from __future__ import annotations

import os
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .array import load
from .model_flow import Flow
from .model_graph import Graph, Node, Shape
from .model_labels import LABEL_NAME, optional, with_defaults
from .model_weights import generator, random_weights


class Input(NamedTuple):
    name: str
    shape: Shape
    dtype: Any = None
    """With None, it is what the graph asks for."""
    values: Any = None
    """With None, they are random."""


class Example(NamedTuple):
    """Between them, the first three have a numpy array for each variable."""

    inputs: dict[str, Any]
    weights: dict[str, Any]
    defaults: dict[str, Any]
    """The labels and begin states that were not named."""
    discrete: set[str]
    """The inputs and defaults that are indices, lengths, labels or boxes."""


class OpenShape(ValueError):
    """Neither the graph nor the inputs give the shape of a variable."""


def stem(key: str) -> str:
    """The name of the variable that a key of a .params file is for."""
    return re.sub("^(arg|aux):", "", key)


def read_weights(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A .params file's arrays, by their variables' names."""
    return {stem(name): array.numpy() for name, array in load(path).items()}


def _span(node: Node, position: int, shapes: list[Shape]) -> tuple[int, int] | None:
    """The least and the greatest whole number that this input may hold, if it is discrete."""
    op, data = re.sub("^_(contrib|np[ix]?)_", "", node.op), shapes[0] or (2,)

    def extent(default_axis: int) -> int:
        return data[int(node.number("axis", default_axis)) % len(data)]

    if position == 0 and op in ("Embedding", "SparseEmbedding", "one_hot"):
        return 0, int(node.number("depth", node.number("input_dim", 1))) - 1
    if (op, position) in (("where", 0), ("boolean_mask", 1), ("LogisticRegressionOutput", 1)):
        return 0, 1
    if op == "CTCLoss" and position:
        has_lengths = node.flag("use_data_lengths") and position == 2
        longest = data[0] if has_lengths else (shapes[1] or (1,))[-1]
        return (1, max(data[-1] - 2, 1)) if position == 1 else (longest, longest)
    if op == "RNN" and node.flag("use_sequence_length") and position == len(shapes) - 1:
        return (data[0] + 1) // 2, data[0]
    if position != 1:
        return None
    if op.startswith("Sequence") or op == "softmax":
        length = extent(-1 if op == "softmax" else 0)
        return (length + 1) // 2, length
    counts = {
        "take": lambda: extent(0),
        "pick": lambda: extent(-1),
        "batch_take": lambda: data[-1],
        "gather_nd": lambda: min(data[: (shapes[1] or (1,))[0]]),
        "SoftmaxOutput": lambda: data[1 if node.flag("multi_output") else -1],
        "SVMOutput": lambda: data[-1],
        "softmax_cross_entropy": lambda: data[-1],
    }
    return (0, counts[op]() - 1) if op in counts else None


def _corners(random: Any, rows: Shape, height: float, width: float) -> Any:
    low = random.uniform(0, 0.5, (*rows, 2))
    corners = np.concatenate([low, low + random.uniform(0.2, 0.5, (*rows, 2))], -1)
    return corners * [width - 1, height - 1, width - 1, height - 1]


def _discrete(flow: Flow, name: str, image: Shape, random: Any) -> Any:
    """Valid values for a variable that is no plain signal, or else None."""
    shape, spans = flow.shapes[flow.variables[name], 0], []
    for node, position in flow.uses(name):
        read = [flow.shapes.get(entry, ()) for entry in node.inputs]
        if node.op.endswith("Proposal") and position == 2:
            name = "im_info"
        elif "ROI" in node.op and position == 1 and shape[-1:] == (5,):
            images = random.integers(0, (read[0] or (1,))[0], (*shape[:-1], 1))
            return np.concatenate([images, _corners(random, shape[:-1], *image[-2:])], -1)
        elif node.op.endswith("MultiBoxTarget") and position == 1 and shape[-1] >= 5:
            boxes = np.zeros(shape)
            boxes[..., 0] = random.integers(0, max((read[2] or (2, 2))[1] - 1, 1), shape[:-1])
            boxes[..., 1:5] = _corners(random, shape[:-1], 2, 2)
            return boxes
        elif re.search("lesser|greater|less", node.op) and len(read) == 2:
            # A length is compared with the positions, to make a mask, or with a loop's counter.
            other = node.inputs[1 - position]
            if len(shape) <= 1 and (steps := flow.counts(other)):
                spans.append(((steps + 1) // 2 if max(shape, default=1) > 1 else steps, steps))
            elif any("arange" in flow.nodes[each].op for each in flow.graph.ancestors([other])):
                length = max(read[1 - position], default=1)
                spans.append(((length + 1) // 2, length))
        elif span := _span(node, position, read):
            spans.append(span)
    if name == "im_info" and shape[-1:] == (3,):
        return np.broadcast_to([*image[-2:], 1], shape)
    if not spans and (LABEL_NAME.fullmatch(name) or re.search(r"mask[\d_]*$", name)):
        spans.append((0, 1))
    if not spans:
        return None
    high = min(high for _, high in spans)
    return random.integers(min(high, max(low for low, _ in spans)), high + 1, shape)


def _signal(flow: Flow, name: str, shape: Shape, dtype: Any, random: Any) -> Any:
    """Pixels if the graph scales them down itself, and otherwise values of about 1."""
    takes_pixels = any(
        (node.op in ("_minus_scalar", "_div_scalar") and node.number("scalar", 0) > 50)
        or (node.op == "_mul_scalar" and 0 < node.number("scalar", 0) < 0.02)
        for node, _ in flow.uses(name)
    )
    if takes_pixels or dtype == np.uint8:
        return random.integers(0, 128 if dtype == np.int8 else 256, shape)
    if dtype.kind != "f":
        return random.integers(0, 2 if dtype.kind == "b" else 10, shape)
    return random.standard_normal(shape)


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def present(graph: Graph, inputs: Sequence[Input], weights: Container[str]) -> dict[str, Input]:
    """The inputs by name. One that the graph lacks is an error, but for a trimmed model's label."""
    variables, named = graph.variables(), {each.name: each for each in inputs}
    if strangers := [x for x in named if x not in variables and not LABEL_NAME.fullmatch(x)]:
        absent = [name for name in variables if name not in weights and name not in named]
        defaults = optional(graph, absent)
        needed = [name for name in absent if name not in defaults]
        raise ValueError(
            f"the model has no input {listed(strangers)}; "
            f"the variables that need a value are: {listed(needed) or 'none'}"
        )
    return {name: each for name, each in named.items() if name in variables}


def example(
    graph: Graph,
    weights: Mapping[str, Any] | None,
    inputs: Sequence[Input],
    seed: int = 0,
    random_labels: bool = False,
) -> Example:
    """With None for `weights`, they are made up.

    As in a predictor, labels and begin states that are not named are zeros, and an input takes the
    place of a weight of its name. Any other variable without a value is a ValueError.
    """
    variables, named = graph.variables(), present(graph, inputs, weights or ())
    unnamed = variables.keys() - named
    loaded = {name: x for name, x in (weights or {}).items() if name in unnamed}
    absent = [name for name in variables if name not in loaded and name not in named]
    defaults = optional(graph, absent)
    needed = [name for name in absent if name not in defaults]
    if needed and weights is not None:
        raise ValueError(
            f"the weights have no {listed(needed)}: give each input with --input, "
            "and check that the two files belong together"
        )
    known = {**loaded, **named}
    given = {name: each.shape for name, each in known.items()}
    shapes = with_defaults(graph, given)[1]
    shapes.update({(variables[name], 0): shape for name, shape in given.items()})
    if unknown := [name for name in absent if (variables[name], 0) not in shapes]:
        raise OpenShape(
            f"the shape of {listed(unknown)} is unknown: "
            f"give each input's, as in --input {unknown[0]}=DIMS"
        )
    types = graph.types({name: x.dtype for name, x in known.items() if x.dtype is not None})
    image = next((each.shape for each in named.values() if len(each.shape) == 4), (224, 224))

    result, flow = Example({}, loaded, {}, set()), Flow(graph, shapes)
    for name in [*named, *defaults]:
        at, random = variables[name], generator(name, seed)
        dtype, values = types[at, 0], _discrete(flow, name, image, random)
        if values is not None:
            result.discrete.add(name)
        if name in named and named[name].values is not None:
            values = named[name].values
        elif name not in named and not random_labels:
            values = np.zeros(shapes[at, 0])
        elif values is None:
            values = _signal(flow, name, shapes[at, 0], dtype, random)
        (result.inputs if name in named else result.defaults)[name] = np.array(
            values, dtype, order="C"
        )
    if weights is None:
        made_up = random_weights(flow, {**result.inputs, **result.defaults}, seed)
        for name, values in made_up.items():
            result.weights[name] = np.asarray(values, types[variables[name], 0])
    return result
