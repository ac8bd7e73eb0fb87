"""Sums and their kin, softmax, and products of matrices."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence

from ..nodes import Node, Unsupported, rule
from ..values import (
    BOOL,
    INT32,
    INT64,
    Value,
    cast,
    constant,
    floating,
    iota,
    move_axis,
    numeric,
    op,
    product,
    real,
    reshape,
    transpose,
    where,
)


def reduced(kind: str, x: Value, axes: Sequence[int], keeps: bool = True) -> Value:
    if not axes:
        return x
    if kind == "Sum":
        return op("ReduceSum", x, list(axes), keepdims=int(keeps))
    return op(f"Reduce{kind}", x, axes=list(axes), keepdims=int(keeps))


def _precise(node: Node, x: Value) -> Value:
    """In float32, or in float64 if either the input or the output is."""
    return cast(x, node.dtype) if node.dtype == "float64" else real(x)


def _axes(node: Node, x: Value, key: str = "axis") -> list[int]:
    given = node[key]
    if given is None or (not given and not node.op.startswith("_np")):
        node.get("exclude")
        return list(range(x.rank))
    named = {axis % x.rank for axis in given} if x.rank else set()
    return [axis for axis in range(x.rank) if (axis in named) != node.get("exclude", False)]


@rule("sum _np_sum mean _npi_mean prod _np_prod max _np_max min _np_min", "keepdims")
def _reduce(node: Node, x: Value) -> Value:
    kind, axes = node.op.split("_")[-1].title(), _axes(node, x)
    return reshape(reduced(kind, numeric(cast(x, node.dtype)), axes), node.shape)


@rule("_np_all _np_any", "keepdims")
def _quantify(node: Node, x: Value) -> Value:
    kind = "Min" if node.op == "_np_all" else "Max"
    return reshape(reduced(kind, cast(cast(x, BOOL), INT32), _axes(node, x)), node.shape)


@rule("norm", "keepdims out_dtype")
def _norm(node: Node, x: Value) -> Value:
    return reshape(
        reduced(f"L{node['ord']}", op("Abs", _precise(node, x)), _axes(node, x)), node.shape
    )


@rule("moments _npi_var _npi_std", "keepdims")
def _moments(node: Node, x: Value) -> list[Value]:
    axes = _axes(node, x, "axes" if node.op == "moments" else "axis")
    data = _precise(node, x)
    mean = reduced("Mean", data, axes)
    deviation = data - mean
    spread = reduced("Mean", deviation * deviation, axes)
    if node.get("ddof"):
        count = int(product(x.shape[axis] for axis in axes))
        spread = spread * count / max(count - node["ddof"], 0)
    spread = op("Sqrt", spread) if node.op == "_npi_std" else spread
    return [reshape(y, node.shape) for y in ([mean, spread] if node.op == "moments" else [spread])]


@rule("argmax argmin _npi_argmax _npi_argmin argmax_channel", "keepdims", jumps=True)
def _arg_extreme(node: Node, x: Value) -> Value:
    axis = node.get("axis", -1)
    x = reshape(x, [-1]) if axis is None or not x.rank else x
    kind = "ArgMin" if "argmin" in node.op else "ArgMax"
    return reshape(op(kind, numeric(x), dtype=INT64, axis=axis or 0), node.shape)


@rule("_np_cumsum")
def _cumulative_sum(node: Node, x: Value) -> Value:
    x = reshape(numeric(cast(x, node.dtype)), node.shape)
    return op("CumSum", x, constant(node["axis"] or 0, INT64))


@rule("softmax log_softmax softmin")
def _softmax(node: Node, x: Value, lengths: Value | None = None) -> Value:
    if not x.rank:
        raise Unsupported("a scalar")
    axis, shape, temperature = node["axis"] % x.rank, x.shape, node["temperature"] or 1
    scores = floating(x) if x.dtype == node.dtype else _precise(node, x)
    temperature *= -1 if node.op == "softmin" else 1
    scores = scores if temperature == 1 else scores / temperature
    if not node["use_length"] or lengths is None:
        return op("LogSoftmax" if node.op == "log_softmax" else "Softmax", scores, axis=axis)
    places = reshape(iota(shape[axis]), [-1] + [1] * (x.rank - axis - 1))
    counts = reshape(cast(lengths, INT64), (*shape[:axis], 1, *shape[axis + 1 :]))
    is_inside = places < counts
    return where(is_inside, op("Softmax", where(is_inside, scores, -math.inf), axis=axis), 0)


@rule("SoftmaxActivation")
def _softmax_activation(node: Node, x: Value) -> Value:
    return op("Softmax", x, axis=1 if node["mode"] == "channel" else -1)


@rule("SoftmaxOutput", "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha")
def _softmax_output(node: Node, x: Value, label: Value) -> Value:
    by_channel, by_last = node["multi_output"], node["preserve_shape"]
    if by_channel or by_last or x.rank == 2:
        return op("Softmax", x, axis=1 if by_channel else -1)
    return reshape(op("Softmax", op("Flatten", x)), x.shape)


def _contract(node: Node, a: Value, b: Value, own: Sequence[int], other: Sequence[int]) -> Value:
    """Sums over these axes of `a` and of `b`, as one product of matrices."""
    matrices: list[Value] = []
    for x, axes in (a, own), (b, other):
        summed = [axis % x.rank for axis in axes]
        free = [axis for axis in range(x.rank) if axis not in summed]
        groups = (summed, free) if matrices else (free, summed)
        shape = [product(x.shape[axis] for axis in group) for group in groups]
        matrices.append(reshape(transpose(cast(x, node.dtype), groups[0] + groups[1]), shape))
    return reshape(op("MatMul", *map(numeric, matrices)), node.shape)


@rule("dot", "forward_stype")
def _dot(node: Node, a: Value, b: Value) -> Value:
    return _contract(node, a, b, [0 if node["transpose_a"] else -1], [-int(node["transpose_b"])])


@rule("_np_dot")
def _numpy_dot(node: Node, a: Value, b: Value) -> Value:
    axes = ([-1], [max(b.rank - 2, 0)]) if a.rank and b.rank else ([], [])
    return _contract(node, a, b, *axes)


@rule("_npi_tensordot")
def _tensordot(node: Node, a: Value, b: Value) -> Value:
    return _contract(node, a, b, node["a_axes_summed"], node["b_axes_summed"])


@rule("_npi_tensordot_int_axes")
def _tensordot_leading(node: Node, a: Value, b: Value) -> Value:
    count = min(node["axes"], a.rank, b.rank)
    return _contract(node, a, b, range(-count, 0), range(count))


@rule("batch_dot _npi_matmul _linalg_gemm2", "forward_stype")
def _matmul(node: Node, a: Value, b: Value) -> Value:
    a, b = (
        move_axis(x, -1, -2, x.rank) if node.get(key) else x
        for x, key in [(a, "transpose_a"), (b, "transpose_b")]
    )
    result = op("MatMul", numeric(cast(a, node.dtype)), numeric(cast(b, node.dtype)))
    return result if node.get("alpha", 1) == 1 else result * node["alpha"]


@rule("_npi_einsum", "optimize")
def _einsum(node: Node, *factors: Value) -> Value:
    factors = tuple(numeric(cast(x, node.dtype)) for x in factors)
    # Runtimes take only small letters. The order stays, since it gives that of an implied output.
    equation = node["subscripts"].replace(" ", "")
    letters = dict(zip(sorted(set(filter(str.isalpha, equation))), string.ascii_lowercase))
    return op("Einsum", *factors, equation="".join(letters.get(x, x) for x in equation))
