"""Choosing elements by index, and sorting."""

from __future__ import annotations

from typing import Any

from ..nodes import Node, rule
from ..values import (
    INT64,
    Value,
    cast,
    constant,
    filled,
    iota,
    move_axis,
    numeric,
    op,
    operand,
    ops,
    product,
    reshape,
    take,
    unsqueeze,
    where,
)


def _indices(given: Value, length: Any, mode: str = "clip") -> Value:
    whole, end = cast(given, INT64), operand(length, INT64)
    if mode == "clip":
        return op("Clip", whole, 0, end - 1)
    return op("Mod", whole, end) if mode == "wrap" else whole


@rule("Embedding _contrib_SparseEmbedding", "input_dim output_dim sparse_grad deterministic")
def _embedding(node: Node, words: Value, table: Value) -> Value:
    return take(table, _indices(words, table.shape[0]), 0)


@rule("take")
def _take(node: Node, x: Value, indices: Value) -> Value:
    return take(x, _indices(indices, x.shape[node["axis"]], node["mode"]), node["axis"])


@rule("pick batch_take", "keepdims")
def _pick(node: Node, x: Value, indices: Value) -> Value:
    axis = node.get("axis", -1)
    if axis is None:
        raise node.refuse("axis")
    axis %= x.rank
    indices = reshape(indices, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    indices = _indices(indices, x.shape[axis], node.get("mode", "clip"))
    return reshape(op("GatherElements", x, indices, axis=axis), node.shape)


@rule("gather_nd")
def _gather_nd(node: Node, x: Value, indices: Value) -> Value:
    lengths = x.shape[: int(indices.shape[0])]
    places = op("Mod", move_axis(cast(indices, INT64), 0, -1, indices.rank), lengths)
    return reshape(op("GatherND", x, places), node.shape)


@rule("one_hot")
def _one_hot(node: Node, indices: Value) -> Value:
    is_hot = op("Equal", unsqueeze(cast(indices, INT64), -1), iota(node["depth"]))
    return where(is_hot, constant(node["on_value"], node.dtype), node["off_value"])


def top(x: Value, count: Any, axis: int, ascends: bool = False) -> list[Value]:
    """The first values in order, and their places. Equal ones stay in the order that they had."""
    return ops("TopK", [x.dtype, INT64], x, [count], axis=axis, largest=int(not ascends))


@rule("topk sort argsort", "k", jumps=True)
def _sort(node: Node, x: Value) -> list[Value]:
    wanted = node.get("ret_typ", "value" if node.op == "sort" else "indices")
    axis = node["axis"] or 0
    shape = x.shape if node["axis"] is not None else (product(x.shape),)
    count = node.get("k", 0) if node.get("k", 0) > 0 else shape[axis]
    values, places = top(numeric(reshape(x, shape)), count, axis, node["is_ascend"])
    if wanted == "mask":
        marks = places * 0 + 1
        mask = op("ScatterElements", filled(0, shape, INT64), places, marks, axis=axis)
        return [reshape(mask, node.shape)]
    return {"value": [values], "indices": [places], "both": [values, places]}[wanted]
