"""Loops and conditions. MXNet's loops give their stacked outputs first, and ONNX's their states."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..nodes import Node, Unsupported, rule
from ..values import (
    BOOL,
    INT64,
    Body,
    Value,
    cast,
    concat,
    constant,
    filled,
    narrow,
    op,
    ops,
    product,
    reshape,
    unsqueeze,
)


def _call(node: Node, subgraph: int, places: str, inputs: Sequence[Value]) -> list[Value]:
    return node.subgraphs[subgraph]([inputs[at] for at in node[places]])


def _holds(node: Node, inputs: Sequence[Value]) -> Value:
    (condition,) = _call(node, 0, "cond_input_locs", inputs)
    if product(map(int, condition.shape)) != 1:
        raise Unsupported("a condition that is not one element")
    return _shaped([reshape(cast(condition, BOOL), ())], [()])[0]


def _like(values: Sequence[Value]) -> list[Value]:
    """Inputs for a subgraph."""
    return [Value(x.dtype, shape=x.shape) for x in values]


def _require_alike(these: Sequence[Value], those: Sequence[Value]) -> None:
    if [x.shape for x in these] != [x.shape for x in those]:
        raise Unsupported("shapes that change")


def _shaped(values: list[Value], shapes: Iterable[Any]) -> list[Value]:
    for value, shape in zip(values, shapes):
        value.shape = shape
    return values


def _run(kind: str, results: Sequence[Value], *inputs: Value, **attributes: Any) -> list[Value]:
    """Its outputs are like the `results` of its subgraph."""
    outputs = ops(kind, [x.dtype for x in results], *inputs, **attributes)
    return _shaped(outputs, (x.shape for x in results))


@rule("_foreach", "num_outputs")
def _for_each(node: Node, *inputs: Value) -> list[Value]:
    sliced, carried = len(node["in_data_locs"]), len(node["in_state_locs"])
    stacked, sequences, starts = node["num_out_data"], inputs[:sliced], inputs[sliced:][:carried]
    # A slice of a vector has shape (1,).
    slices, states = [Value(x.dtype, shape=x.shape[1:] or (1,)) for x in sequences], _like(starts)
    sequences = tuple(x if x.rank > 1 else unsqueeze(x, 1) for x in sequences)
    places = node["in_data_locs"] + node["in_state_locs"] + node["remain_locs"]
    placed = dict(zip(places, [*slices, *states, *inputs[sliced + carried :]]))

    def step() -> list[Value]:
        results = node.subgraphs[0]([placed[at] for at in sorted(placed)])
        _require_alike(results[stacked:], states)
        return results[stacked:] + results[:stacked]

    body = Body(states + slices, step)
    outputs = _run("Scan", body.outputs, *starts, *sequences, body=body, num_scan_inputs=sliced)
    rows = outputs[carried:]
    return _shaped(rows, ((inputs[0].shape[0], *x.shape) for x in rows)) + outputs[:carried]


def _padded(rows: Value, shape: Sequence[Any]) -> Value:
    """Zeros follow the last iteration. It works flat, since no rows also means no shape."""
    size = product(shape)
    flat = concat([op("Reshape", rows, [-1]), filled(0, [size], rows.dtype)], 0)
    return reshape(narrow(flat, 0, 0, size), shape)


@rule("_while_loop", "num_outputs")
def _while(node: Node, *inputs: Value) -> list[Value]:
    stacked, limit = node["num_out_data"], node["max_iterations"]
    places = [node["func_input_locs"][at] for at in node["func_var_locs"]]
    starts = [inputs[at] for at in places]
    states = _like(starts)

    def replaced(new: Sequence[Value]) -> list[Value]:
        return list({**dict(enumerate(inputs)), **dict(zip(places, new))}.values())

    def step() -> list[Value]:
        results = _call(node, 1, "func_input_locs", replaced(states))
        _require_alike(results[stacked:], states)
        return [_holds(node, replaced(results[stacked:])), *results[stacked:], *results[:stacked]]

    body = Body([Value(INT64, shape=()), Value(BOOL, shape=()), *states], step)
    first = constant(limit, INT64), _holds(node, inputs)
    outputs = _run("Loop", body.outputs[1:], *first, *starts, body=body)
    rows = outputs[len(states) :]
    shapes = [(limit, *x.shape) for x in rows]
    return _shaped(list(map(_padded, rows, shapes)), shapes) + outputs[: len(states)]


@rule("_cond", "num_outputs")
def _condition(node: Node, *inputs: Value) -> list[Value]:
    chosen = Body([], lambda: _call(node, 1, "then_input_locs", inputs))
    other = Body([], lambda: _call(node, 2, "else_input_locs", inputs))
    _require_alike(chosen.outputs, other.outputs)
    return _run("If", chosen.outputs, _holds(node, inputs), then_branch=chosen, else_branch=other)
