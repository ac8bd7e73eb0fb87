"""Recurrent layers, sequences of several lengths, and attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..nodes import Node, Unsupported, rule
from ..values import (
    END,
    INT32,
    INT64,
    Value,
    cast,
    concat,
    constant,
    iota,
    move_axis,
    narrow,
    op,
    ops,
    reshape,
    take,
    transpose,
    unsqueeze,
    where,
)

_CELLS = {
    "lstm": ("LSTM", [0, 3, 1, 2], None),
    "gru": ("GRU", [1, 0, 2], None),
    "rnn_tanh": ("RNN", [0], "Tanh"),
    "rnn_relu": ("RNN", [0], "Relu"),
}
"""ONNX's operator, MXNet's place of each of ONNX's gates, and the activation."""


def _unpack(
    flat: Any, gates: list[int], hidden: int, widths: list[int], ways: int
) -> Iterator[Any]:
    """Each layer's W, R and B. The matrices of all layers come first, and then all the biases."""
    columns = [each for width in widths for each in [width, hidden] * ways]
    columns += [1] * len(columns)
    blocks = np.split(flat, np.cumsum(columns)[:-1] * len(gates) * hidden)
    blocks = [x.reshape(len(gates), -1)[gates].reshape(len(gates) * hidden, -1) for x in blocks]
    for start in range(0, len(blocks) // 2, 2 * ways):
        matrices, biases = (
            blocks[start:][: 2 * ways],
            blocks[len(blocks) // 2 + start :][: 2 * ways],
        )
        yield np.stack(matrices[::2]), np.stack(matrices[1::2]), np.stack(biases).reshape(ways, -1)


@rule("RNN", "p state_outputs lstm_state_clip_nan")
def _recurrent(node: Node, x: Value, packed: Value, *states: Value) -> list[Value]:
    kind, gates, activation = _CELLS[node["mode"]]
    hidden, ways = node["state_size"], 1 + node["bidirectional"]
    lengths = None
    if node["use_sequence_length"]:
        lengths, states = cast(states[-1], INT32), states[:-1]
    if node["projection_size"]:
        raise node.refuse("projection_size")
    if packed.array is None:
        raise Unsupported("weights that are computed")
    options: dict[str, Any] = {"hidden_size": hidden}
    options["direction"] = "bidirectional" if ways == 2 else "forward"
    options.update({"linear_before_reset": 1} if kind == "GRU" else {})
    options.update({"activations": [activation] * ways} if activation else {})
    widths, finals = [int(x.shape[2])] + [ways * hidden] * (node["num_layers"] - 1), []
    for layer, weights in enumerate(_unpack(packed.array, gates, hidden, widths, ways)):
        starts = [narrow(state, 0, layer * ways, (layer + 1) * ways) for state in states]
        dtypes = [x.dtype] * (1 + len(states))
        steps, *final = ops(kind, dtypes, x, *weights, lengths, *starts, **options)
        x = op("Reshape", transpose(steps, [0, 2, 1, 3]), [0, 0, ways * hidden])
        if lengths is not None:
            # A sequence of no steps keeps its state, which runtimes would zero.
            final = [where(unsqueeze(lengths > 0, 1), *pair) for pair in zip(final, starts)]
        finals.append(final)
    return [x, *(concat(layers, 0) for layers in zip(*finals))]


def _trailing(x: Value, like: Value) -> Value:
    return unsqueeze(x, *range(2, like.rank)) if like.rank > 2 else x


@rule("SequenceMask", "use_sequence_length value axis")
def _mask(node: Node, x: Value, lengths: Value | None = None) -> Value:
    if lengths is None:
        return x
    axis = node["axis"]
    is_inside = unsqueeze(iota(x.shape[axis]), 1 - axis) < unsqueeze(cast(lengths, INT64), axis)
    return where(_trailing(is_inside, x), x, node["value"])


@rule("SequenceLast", "use_sequence_length")
def _last(node: Node, x: Value, lengths: Value | None = None) -> Value:
    if lengths is None:
        return take(x, -1, node["axis"])
    places = unsqueeze(cast(lengths, INT64) - 1, 1)
    return op("GatherND", move_axis(x, node["axis"], 1, x.rank), places, batch_dims=1)


@rule("SequenceReverse", "use_sequence_length")
def _reverse(node: Node, x: Value, lengths: Value | None = None) -> Value:
    if lengths is None:
        return op("Slice", x, [-1], [-END], [0], [-1])
    # Some runtimes leave a sequence of no steps unwritten.
    return op("ReverseSequence", x, op("Max", cast(lengths, INT64), 1), time_axis=0, batch_axis=1)


def _part(node: Node, x: Value, index: int, of: int) -> Value:
    """One of the projections that `x` interleaves, as (batch * heads, length, depth)."""
    (length, batch, width), heads = x.shape, node["heads"]
    shape = length, batch * heads, int(width) // (heads * of)
    part = take(reshape(x, (*shape[:2], of, shape[2])), constant(index, INT64), 2)
    part.shape = shape
    return transpose(part, [1, 0, 2])


@rule("_contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_encdec_qk")
def _scores(node: Node, x: Value, memory: Value | None = None) -> Value:
    queries = _part(node, x, 0, 1 if memory else 3)
    keys = _part(node, memory, 0, 2) if memory else _part(node, x, 1, 3)
    return op("MatMul", queries / math.sqrt(queries.shape[2]), transpose(keys, [0, 2, 1]))


@rule("_contrib_interleaved_matmul_selfatt_valatt _contrib_interleaved_matmul_encdec_valatt")
def _attend(node: Node, memory: Value, attention: Value) -> Value:
    count = 3 if "selfatt" in node.op else 2
    mixed = op("MatMul", attention, _part(node, memory, count - 1, count))
    return reshape(transpose(mixed, [1, 0, 2]), node.shape)
