"""`mxkeel check`: whether a model's operators exist, and how much memory a prediction takes."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from ctypes import byref, c_char_p, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import MXNetError
from .library import Handle, call, get, get_json, named_shapes, text
from .memory import memory_statistics, set_memory_limit
from .units import size

if TYPE_CHECKING:
    Shapes = dict[str, tuple[int, ...]]

MARGIN = 1.1
"""A batch fits if this multiple of its peak does, since the prediction may be that far off."""
_BUILT = 1
_MAX_SAMPLES = 1 << 30


def named_shape(argument: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(.+)=\s*(0*[1-9]\d*(\s*[,x]\s*0*[1-9]\d*)*)\s*", argument)):
        raise argparse.ArgumentTypeError(f"{argument!r} does not read like data=1,3,224,224")
    return match[1], tuple(map(int, re.findall(r"\d+", match[2])))


def _operators(graph: Any) -> Counter[str]:
    found: Counter[str] = Counter()
    for node in graph["nodes"]:
        if node["op"] == "Custom":
            attributes = node.get("attrs") or node.get("attr") or node.get("param") or {}
            found[f"Custom({attributes.get('op_type')})"] += 1
        elif node["op"] != "null":
            found[str(node["op"])] += 1
        for subgraph in node.get("subgraphs", []):
            found += _operators(subgraph)
    return found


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


def examine(path: Path, shapes: Shapes, memory: str | None, show_plan: bool = False) -> bool:
    """Prints its findings, and returns whether the model runs and fits."""
    try:
        operators = _operators(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        # The library says what is wrong with the file.
        operators = Counter()
    objections = {name: reason for name in sorted(operators) if (reason := _objection(name))}
    for name, reason in objections.items():
        print(f"unsupported      {name}, in {operators[name]} of the nodes: {reason}")
    if objections:
        return False
    symbol = Handle(get(c_void_p, "MXSymbolCreateFromFile", text(path)), "MXSymbolFree")
    print(f"operators        all {len(operators)} kinds are supported")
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
