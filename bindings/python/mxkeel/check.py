"""`mxkeel check`: whether a model's operators exist, and how much memory a prediction takes."""

from __future__ import annotations

import argparse
from collections import Counter
from ctypes import byref, c_char_p, c_int, c_int64, c_uint64
from typing import TYPE_CHECKING

from .array import dtype_code
from .errors import MXNetError
from .library import Handle, call, get, get_json, named_shapes, text
from .memory import memory_statistics, set_memory_limit
from .model_graph import Graph
from .model_inputs import Input
from .model_options import add_model_arguments
from .units import size

if TYPE_CHECKING:
    Shapes = dict[str, tuple[int, ...]]

MARGIN = 1.1
"""A batch fits if this multiple of its peak does, since the prediction may be that far off."""
_BUILT = 1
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


def estimate(symbol: Handle, shapes: Shapes) -> tuple[int, int]:
    """The bytes of weights and inputs, and the peak."""
    resident, peak = c_uint64(), c_uint64()
    call(
        "MXKeelEstimateMemory", symbol, *named_shapes(shapes, c_int64), byref(resident), byref(peak)
    )
    return resident.value, peak.value


def largest_batch(symbol: Handle, shapes: Shapes, memory: int) -> int:
    """The batch is the first axis of every input."""

    def fits(batch: int) -> bool:
        batched = {name: (batch, *shape[1:]) for name, shape in shapes.items()}
        return estimate(symbol, batched)[1] * MARGIN <= memory

    low, high = 0, 1
    while high <= _MAX_SAMPLES and fits(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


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
    shapes = {each.name: each.shape for each in options.input}
    with graph.shape_mode():
        return 0 if _fits(graph.symbol(), shapes, options.memory, options.plan) else 1


def _fits(symbol: Handle, shapes: Shapes, memory: str | None, show_plan: bool) -> bool:
    if not shapes:
        print("memory           give each input's shape with --input to have it predicted")
        if show_plan:
            print("plan             it needs those shapes too")
        return True

    if show_plan:
        plan = get(c_char_p, "MXKeelDescribePlan", symbol, *named_shapes(shapes, c_int64))
        for number, line in enumerate(plan.decode().splitlines()):
            print(f"{'' if number else 'plan':<17}{line}")
    resident, peak = estimate(symbol, shapes)
    print(f"peak memory      {size(peak)}, of which weights and inputs are {size(resident)}")
    if memory is not None:
        set_memory_limit(memory)
    room = memory_statistics().limit_bytes or get_json("MXKeelDescribe")["available"]
    if room is None:
        return True
    try:
        print(f"largest batch    {largest_batch(symbol, shapes, room)} in {size(room)}")
    except MXNetError as error:
        print(f"largest batch    unknown, since the model refuses another: {error}")
    return bool(peak <= room)
