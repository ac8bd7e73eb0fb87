"""`mxkeel check`: whether a model's operators exist, and how much memory a prediction takes."""

from __future__ import annotations

import argparse
from collections import Counter
from ctypes import byref, c_char_p, c_int, c_int64, c_uint64
from typing import TYPE_CHECKING

from .array import dtype_code
from .errors import MXNetError
from .library import call, get, get_json, named_shapes, text
from .memory import memory_statistics, set_memory_limit
from .model_batch import Batch, find_batch, resized
from .model_graph import Graph
from .model_inputs import Input, present
from .model_labels import optional, with_defaults, without_labels
from .model_options import add_model_arguments
from .model_weights import weight_names
from .units import size

if TYPE_CHECKING:
    Shapes = dict[str, tuple[int, ...]]

MARGIN = 1.1
"""A batch fits if this multiple of its peak does, since the prediction may be that far off."""
_BUILT = 1
_UNPREDICTABLE = "the memory can't be predicted, "
"""How the library begins its refusal of a graph in which values decide shapes."""
_MAX_SAMPLES = 1 << 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--memory", metavar="SIZE", help="such as 4GiB; by default, what is free now")
    add("--plan", action="store_true", help="show the steps, and what was fused")


def _objection(operator: str) -> str | None:
    if operator.startswith("Custom("):
        return "the program must register it"
    try:
        flags = get(c_int, "MXKeelGetOperatorSupport", text(operator))
    except MXNetError:
        return "MXNet 1.9.1 has no such operator"
    return None if flags & _BUILT else "not implemented"


def estimate(graph: Graph, shapes: Shapes) -> tuple[int, int]:
    """The bytes of weights and inputs, and the peak."""
    resident, peak = c_uint64(), c_uint64()
    given = named_shapes({**shapes, **with_defaults(graph, shapes)[0]}, c_int64)
    call("MXKeelEstimateMemory", graph.symbol(), *given, byref(resident), byref(peak))
    return resident.value, peak.value


def largest_batch(graph: Graph, shapes: Shapes, batch: Batch, memory: int) -> int:
    def fits(steps: int) -> bool:
        batched = {x: resized(shapes[x], batch.axes.get(x), steps * batch.step) for x in shapes}
        return estimate(graph, batched)[1] * MARGIN <= memory

    low, high = 0, 1
    while high <= _MAX_SAMPLES and fits(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low * batch.step


def _typed(graph: Graph, inputs: list[Input]) -> Graph:
    """The graph with the inputs' types declared."""
    nodes, variables = list(graph.nodes), graph.variables()
    for name, _, dtype, _ in inputs:
        if dtype is not None and name in variables:
            attrs = {**nodes[variables[name]].attrs, "__dtype__": str(dtype_code(dtype))}
            nodes[variables[name]] = nodes[variables[name]]._replace(attrs=attrs)
    return graph._replace(nodes=nodes)


def run(options: argparse.Namespace) -> int:
    """The status is 1 if the model doesn't run, or doesn't fit."""
    # If it is no graph, the library says what is wrong with the file.
    written = Graph.as_written(options.symbol)
    operators = Counter(node.kind for node in (written.operators() if written else ()))
    objections = {name: reason for name in sorted(operators) if (reason := _objection(name))}
    for name, reason in objections.items():
        print(f"unsupported      {name}, in {operators[name]} of the nodes: {reason}")
    if objections:
        return 1
    graph = _typed(Graph.load(options.symbol), options.input)
    print(f"operators        all {len(operators)} kinds are supported")
    if not options.input:
        print("memory           give each input's shape with --input to have it predicted")
        if options.plan:
            print("plan             it needs those shapes too")
        return 0
    named = present(graph, options.input, weight_names(graph))
    shapes = {name: each.shape for name, each in named.items()}
    found, variables = with_defaults(graph, shapes)[1], graph.variables()
    if optional(graph, [name for name, at in variables.items() if (at, 0) not in found]):
        # An output layer predicts the same whatever its label is.
        graph = without_labels(graph)
        shapes = {name: shapes[name] for name in shapes if name in graph.variables()}
    with graph.shape_mode():
        return 0 if _fits(graph, shapes, options.memory, options.plan) else 1


def _fits(graph: Graph, shapes: Shapes, memory: str | None, show_plan: bool) -> bool:
    guessed, found = with_defaults(graph, shapes)
    for name, shape in guessed.items():
        print(f"not given        {name} {shape}")
    known = {name: found[at, 0] for name, at in graph.variables().items() if (at, 0) in found}
    if show_plan:
        given = named_shapes({**known, **shapes}, c_int64)
        plan = get(c_char_p, "MXKeelDescribePlan", graph.symbol(), *given)
        for number, line in enumerate(plan.decode().splitlines()):
            print(f"{'' if number else 'plan':<17}{line}")
    try:
        resident, peak = estimate(graph, shapes)
    except MXNetError as error:
        # --memory asks whether it fits, and neither yes nor no would be true.
        if memory is not None or _UNPREDICTABLE not in str(error):
            raise
        print(f"peak memory      unknown, {str(error).partition(_UNPREDICTABLE)[2]}")
        return True
    print(f"peak memory      {size(peak)}, of which weights and inputs are {size(resident)}")
    if memory is not None:
        set_memory_limit(memory)
    room = memory_statistics().limit_bytes or get_json("MXKeelDescribe")["available"]
    if room is None:
        return True
    weights = {name: known[name] for name in weight_names(graph) & known.keys()}
    print(f"largest batch    {_batch_limit(graph, shapes, weights, room)}")
    return bool(peak <= room)


def _batch_limit(graph: Graph, shapes: Shapes, weights: Shapes, room: int) -> str:
    batch = find_batch(graph, shapes, weights, is_linear=False)
    if isinstance(batch, str):
        return f"unknown, since it can't vary: {batch}"
    try:
        largest = f"{largest_batch(graph, shapes, batch, room)} in {size(room)}"
    except (MXNetError, ValueError) as error:
        return f"unknown, since the model refuses another: {error}"
    if batch.axes == dict.fromkeys(shapes, 0):
        return largest
    return f"{largest}, on {', '.join(f'axis {at} of {name}' for name, at in batch.axes.items())}"
