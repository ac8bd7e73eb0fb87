"""Dense layers, convolution, pooling and normalisation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..nodes import Node, Unsupported, rule
from ..values import Value, cast, constant, move_axis, op, product, real, reshape, transpose
from .reductions import reduced


@rule("FullyConnected", "num_hidden no_bias")
def _dense(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    bias = bias and reshape(bias, weight.shape[:1])
    if node["flatten"] or x.rank == 2:
        return op("Gemm", reshape(x, (x.shape[0], weight.shape[1])), weight, bias, transB=1)
    result = op("MatMul", x, transpose(weight, [1, 0]))
    return result + bias if bias else result


def _in_any_layout(convert: Callable[..., Value]) -> Callable[..., Value]:
    """`convert` gets the channels first, and the lengths of the output's spatial axes."""

    @functools.wraps(convert)
    def converted(node: Node, x: Value, *weights: Value) -> Value:
        if not (node.get("layout") or "").endswith("C"):
            return convert(node, node.shape[2:], x, *weights)
        inputs = (move_axis(y, -1, 1, y.rank) if y.rank > 2 else y for y in (x, *weights))
        return move_axis(convert(node, node.shape[1:-1], *inputs), 1, -1, x.rank)

    return converted


def window(node: Node) -> list[Any]:
    """The kernel, stride, dilation and padding, each an array with a number for each axis."""
    rank = len(node["kernel"])
    defaults = {"kernel": 1, "stride": 1, "dilate": 1, "pad": 0}
    found = [np.array((node.get(key) or [usual] * rank)[:rank]) for key, usual in defaults.items()]
    if found[-1].min() < 0:
        raise node.refuse("pad")
    return found


@rule("Convolution Convolution_v1", "num_filter no_bias")
@_in_any_layout
def _convolution(node: Node, size: Any, x: Value, *weights: Value) -> Value:
    kernel, stride, dilation, pad = window(node)
    geometry = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    return op("Conv", x, *weights, pads=[*pad, *pad], group=node["num_group"], **geometry)


def deconvolve(x: Value, *weights: Value, before: Any, after: Any, **geometry: Any) -> Value:
    """`before` and `after` are cut from each axis. Where `after` is negative, the axis grows."""
    pads, extra = [*before, *np.maximum(after, 0)], np.maximum(-after, 0)
    return op("ConvTranspose", x, *weights, pads=pads, output_padding=extra, **geometry)


@rule("Deconvolution", "num_filter no_bias adj")
@_in_any_layout
def _deconvolution(node: Node, size: Any, x: Value, *weights: Value) -> Value:
    kernel, stride, dilation, pad = window(node)
    old, new = (np.array([*map(int, lengths)]) for lengths in (x.shape[2:], size))
    cut = (old - 1) * stride + (kernel - 1) * dilation + 1 - new
    before = (cut + 1) // 2 if any(node["target_shape"]) else pad
    geometry = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    return deconvolve(
        x, *weights, before=before, after=cut - before, group=node["num_group"], **geometry
    )


@rule("Pooling Pooling_v1", "kernel stride pad pooling_convention count_include_pad p_value")
@_in_any_layout
def _pooling(node: Node, size: Any, x: Value) -> Value:
    kind = node["pool_type"]
    power = node["p_value"] if kind == "lp" else 1
    if power == 3:
        raise node.refuse("p_value")
    values = x * x if power == 2 else x
    if not node["global_pool"]:
        result = _slide(node, kind, values, x.shape[2:], size)
    elif kind in ("avg", "max"):
        result = op("GlobalAveragePool" if kind == "avg" else "GlobalMaxPool", x)
    else:
        result = reduced("Sum", values, range(2, x.rank))
    return op("Sqrt", result) if power == 2 else result


def _slide(node: Node, kind: str, x: Value, old: Any, new: Any) -> Value:
    """The last window may overhang the padding, and the overhang never counts in Pooling.

    Runtimes differ on `ceil_mode`, and some fold a Pad into a pooling wrongly, so it uses neither.
    """
    kernel, stride, _, pad = window(node)
    old, new = (np.array([*map(int, lengths)]) for lengths in (old, new))
    after = np.maximum((new - 1) * stride + kernel - old - pad, 0)
    if (np.maximum(pad, after) >= kernel).any():
        raise Unsupported("a window that holds no element")
    # For each output and axis, how much of the window lies before the data, and how much beyond.
    starts = np.moveaxis(np.indices(new), 0, -1) * stride - pad
    before, beyond = -starts, starts + kernel - old
    geometry = {"kernel_shape": kernel, "strides": stride, "pads": [*pad, *np.maximum(pad, after)]}
    if kind == "max":
        result = op("MaxPool", x, **geometry)
        if node.op == "Pooling_v1" and pad.any():
            sees_zeros = ((before > 0) | ((beyond > 0) & (pad > 0))).any(-1)
            result = op("Max", result, np.where(sees_zeros, 0, -np.inf))
        return result
    counts_pad = kind != "avg" or node.get("count_include_pad") is not False
    mean = op("AveragePool", x, count_include_pad=int(counts_pad), **geometry)
    if kind != "avg":
        return mean * kernel.prod()
    if counts_pad and node.op == "Pooling" and (after > pad).any():
        return mean * (kernel / (kernel - np.maximum(beyond - pad, 0))).prod(-1)
    return mean


@rule(
    "BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm _contrib_BatchNormWithReLU",
    "momentum use_global_stats ndev key output_mean_var min_calib_range max_calib_range",
)
def _batch_norm(node: Node, x: Value, gamma: Value, *statistics: Value) -> Value:
    if node["fix_gamma"]:
        gamma = constant(np.ones(int(gamma.shape[0])))
    axis, data = node.get("axis", 1), real(x)
    data = reshape(data, [1, *x.shape]) if x.rank == 1 else move_axis(data, axis, 1, x.rank)
    weights = [cast(weight, data.dtype) for weight in (gamma, *statistics)]
    result = op("BatchNormalization", data, *weights, epsilon=float(node["eps"]))
    result = reshape(result, x.shape) if x.rank == 1 else move_axis(result, 1, axis, x.rank)
    return op("Relu", result) if node.op.endswith("ReLU") else result


@rule("LayerNorm", "output_mean_var")
def _layer_norm(node: Node, x: Value, gamma: Value, beta: Value) -> Value:
    data = move_axis(x, node["axis"], -1, x.rank)
    result = op("LayerNormalization", data, gamma, beta, epsilon=float(node["eps"]))
    return move_axis(result, -1, node["axis"], x.rank)


@rule("InstanceNorm GroupNorm", "num_groups output_mean_var")
def _group_norm(node: Node, x: Value, gamma: Value, beta: Value) -> Value:
    groups = int(gamma.shape[0])
    data = reshape(x, (x.shape[0], groups, int(product(x.shape[1:])) // groups))
    result = op("InstanceNormalization", data, gamma, beta, epsilon=float(node["eps"]))
    return reshape(result, x.shape)


@rule("L2Normalization")
def _l2_norm(node: Node, x: Value) -> Value:
    axes = {"instance": range(1, x.rank), "channel": [1], "spatial": range(2, x.rank)}
    data = real(x)
    return data / op("Sqrt", reduced("SumSquare", data, axes[node["mode"]]) + node["eps"])


@rule("LRN")
def _local_response(node: Node, x: Value) -> Value:
    factors = {"alpha": node["alpha"], "beta": node["beta"], "bias": node["knorm"]}
    if min(factors.values()) <= 0:
        raise node.refuse("alpha", "beta", "knorm")
    return op("LRN", x, size=node["nsize"], **{key: float(x) for key, x in factors.items()})


@rule("_image_to_tensor")
def _to_tensor(node: Node, x: Value) -> Value:
    return move_axis(cast(x, node.dtype), -1, -3, x.rank) / 255


@rule("_image_normalize")
def _normalize(node: Node, x: Value) -> Value:
    mean, spread = (np.reshape(node[key][: x.shape[-3]], (-1, 1, 1)) for key in ("mean", "std"))
    return (x - mean) / spread
