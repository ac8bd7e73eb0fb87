"""Operators that move elements, and those that make arrays from nothing but shapes.

The library has inferred each output's shape, so no rule here reads a parameter that only gives it.
"""

from __future__ import annotations

import numpy as np

from ..nodes import Node, rule
from ..values import (
    END,
    INT64,
    Value,
    Varying,
    cast,
    concat,
    constant,
    filled,
    iota,
    narrow,
    numeric,
    op,
    operand,
    ops,
    product,
    real,
    reshape,
    take,
    transpose,
    unsqueeze,
)


@rule("Reshape", "shape reverse target_shape keep_highest")
@rule("_np_reshape _npx_reshape", "newshape reverse order")
@rule("Flatten expand_dims squeeze _np_squeeze", "axis")
@rule("reshape_like", "lhs_begin lhs_end rhs_begin rhs_end")
def _reshape(node: Node, x: Value, *like: Value) -> Value:
    return reshape(x, node.shape)


@rule("transpose _np_transpose")
def _transpose(node: Node, x: Value) -> Value:
    return transpose(x, [axis % x.rank for axis in node["axes"] or reversed(range(x.rank))])


@rule("SwapAxis")
def _swap_axes(node: Node, x: Value) -> Value:
    order, one, other = list(range(x.rank)), node["dim1"], node["dim2"]
    order[one], order[other] = order[other], order[one]
    return transpose(x, order)


@rule("_np_moveaxis")
def _move_axes(node: Node, x: Value) -> Value:
    lengths = np.empty(range(x.rank))
    return transpose(x, np.moveaxis(lengths, node["source"], node["destination"]).shape)


@rule("Concat _rnn_param_concat _npi_concatenate")
def _concat(node: Node, *parts: Value) -> Value:
    axis = node.get("axis", 0) if node.op == "_npi_concatenate" else node["dim"]
    flat = (reshape(part, [-1]) if axis is None else part for part in parts)
    return concat([cast(part, node.dtype) for part in flat], axis or 0)


@rule("_npi_vstack _npi_hstack", "dim")
def _join(node: Node, *parts: Value) -> Value:
    rank = len(node.shape)
    lifted = [reshape(cast(x, node.dtype), (1,) * (rank - x.rank) + x.shape) for x in parts]
    return concat(lifted, int(node.op == "_npi_hstack" and rank > 1))


@rule("stack _npi_stack")
def _stack(node: Node, *parts: Value) -> Value:
    axis = node["axis"] % len(node.shape)
    shape = (*node.shape[:axis], 1, *node.shape[axis + 1 :])
    return concat([reshape(part, shape) for part in parts], axis)


@rule("SliceChannel _split_v2", "indices")
def _split(node: Node, x: Value) -> list[Value]:
    axis, count = node["axis"] % x.rank, node.get("num_outputs") or node["sections"]
    if count and not int(x.shape[axis]) % count:
        parts = ops("Split", [x.dtype] * count, x, axis=axis)
    elif count:
        raise node.refuse("sections")
    else:
        starts = node["indices"]
        parts = [narrow(x, axis, *ends) for ends in zip(starts, [*starts[1:], END])]
    return [reshape(part, node.shape) for part in parts] if node["squeeze_axis"] else parts


def _slice(x: Value, slices: dict[int, slice]) -> Value:
    rows = []
    for axis, given in slices.items():
        step = given.step or 1
        first, last = (0, END) if step > 0 else (END, -END)
        start = first if given.start is None else given.start
        stop = last if given.stop is None else given.stop
        if (start, stop, step) != (0, END, 1):
            rows.append((start, stop, axis, step))
    return op("Slice", x, *zip(*rows)) if rows else x


@rule("slice")
def _slice_all(node: Node, x: Value) -> Value:
    steps = node["step"] or [None] * len(node["begin"])
    return _slice(x, dict(enumerate(map(slice, node["begin"], node["end"], steps))))


@rule("slice_axis")
def _slice_axis(node: Node, x: Value) -> Value:
    return _slice(x, {node["axis"]: slice(node["begin"], node["end"] or None)})


@rule("slice_like", "axes")
def _slice_like(node: Node, x: Value, like: Value) -> Value:
    cut = {axis: slice(new) for axis, new in enumerate(node.shape) if new != x.shape[axis]}
    if x.array is not None and not any(isinstance(length, Varying) for length in node.shape):
        return constant(x.array[tuple(map(slice, node.shape))], name=x.name)
    return _slice(x, cut)


@rule("Crop", "h_w offset")
def _crop(node: Node, x: Value, *like: Value) -> Value:
    slices = {}
    for axis in 2, 3:
        length = int(node.shape[axis])
        spare = int(x.shape[axis]) - length
        start = spare // 2 if node["center_crop"] else node["offset"][axis - 2]
        slices[axis] = slice(start, start + length)
    return _slice(x, slices)


@rule("reverse _npi_flip")
def _reverse(node: Node, x: Value) -> Value:
    axes = node["axis"]
    # mx.np.flip spells "every axis" with a number that is no axis.
    if node.op == "_npi_flip" and (axes is None or any(axis < -x.rank for axis in axes)):
        axes = range(x.rank)
    return _slice(x, {axis % x.rank: slice(None, None, -1) for axis in axes})


@rule("_np_roll")
def _roll(node: Node, x: Value) -> Value:
    axes, shifts = node["axis"], node["shift"]
    shape = x.shape if axes is not None else (product(x.shape),)
    x = reshape(x, shape)
    for axis, shift in np.broadcast([0] if axes is None else axes, shifts):
        x = take(x, np.roll(np.arange(int(shape[axis])), shift), int(axis))
    return reshape(x, node.shape)


@rule("tile")
def _tile(node: Node, x: Value) -> Value:
    padding = (1,) * len(node.shape)
    shape, counts = (padding + x.shape)[x.rank :], [*padding, *node["reps"]][len(node["reps"]) :]
    return op("Tile", reshape(x, shape), counts)


@rule("repeat")
def _repeat(node: Node, x: Value) -> Value:
    if node["axis"] is None:
        x, axis, rank = reshape(x, [-1]), 0, 1
    else:
        axis, rank = node["axis"] % x.rank, x.rank
    counts = [node["repeats"] if at == axis + 1 else 1 for at in range(rank + 1)]
    return reshape(op("Tile", unsqueeze(x, axis + 1), counts), node.shape)


@rule("broadcast_to _npi_broadcast_to broadcast_axis", "shape axis size")
@rule("broadcast_like", "lhs_axes rhs_axes")
def _broadcast(node: Node, x: Value, *like: Value) -> Value:
    return x if x.shape == node.shape else op("Expand", x, node.shape)


@rule("Pad _npi_pad", "constant_value")
def _pad(node: Node, x: Value) -> Value:
    mode, widths = node["mode"], node["pad_width"]
    if mode not in ("constant", "edge", "reflect"):
        raise node.refuse("mode")
    lengths = [length for length in x.shape for _ in range(2)]
    is_too_wide = mode == "reflect" and any(w and w >= int(n) for w, n in zip(widths, lengths))
    if len(widths) != len(lengths) or min(widths) < 0 or is_too_wide:
        raise node.refuse("pad_width")
    value = constant(node["constant_value"], x.dtype) if mode == "constant" else None
    return op("Pad", numeric(x), widths[::2] + widths[1::2], value and numeric(value), mode=mode)


@rule("depth_to_space space_to_depth")
def _blocks(node: Node, x: Value) -> Value:
    kind = node.op.title().replace("_", "")
    return op(kind, real(x), blocksize=node["block_size"])


@rule("_npi_tril")
def _lower_triangle(node: Node, x: Value) -> Value:
    whole = op("Expand", x if x.dtype.kind == "f" else cast(x, INT64), node.shape)
    return op("Trilu", whole, constant(node["k"], INT64), upper=0)


@rule("shape_array size_array")
def _measure(node: Node, x: Value) -> Value:
    return operand(x.shape if node.op == "shape_array" else [product(x.shape)], INT64)


@rule("_zeros _npi_zeros _zeros_without_dtype zeros_like _ones _npi_ones ones_like", "shape")
@rule("_full _npi_full_like", "shape")
def _fill(node: Node, *like: Value) -> Value:
    value = node.get("value", node.get("fill_value", int("ones" in node.op)))
    return filled(value, node.shape, node.dtype)


@rule("_arange _npi_arange _contrib_arange_like", "stop infer_range axis")
def _arange(node: Node, *like: Value) -> Value:
    if not like and not node["infer_range"]:
        return node.evaluate()
    count, start, step, repeat = product(node.shape), node["start"], node["step"], node["repeat"]
    if node.dtype.kind != "f":
        start, step = int(start), int(step)
    if not isinstance(count, Varying):
        return constant((start + np.arange(count) // repeat * step).reshape(node.shape))
    return reshape(real(cast(iota(count) / repeat, node.dtype)) * step + start, node.shape)


@rule("_linspace _npi_logspace _eye _npi_eye _npi_identity _npi_indices")
@rule("_npi_hanning _npi_hamming _npi_blackman")
def _table(node: Node) -> Value:
    return node.evaluate()
