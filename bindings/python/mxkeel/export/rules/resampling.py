"""Resizing planes, and sampling them in regions or at points."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..nodes import Node, rule
from ..values import (
    FLOAT32,
    INT64,
    Value,
    cast,
    concat,
    constant,
    narrow,
    op,
    operand,
    real,
    reshape,
    take,
    transpose,
    unsqueeze,
    where,
)
from .elementwise import rounded_away
from .layers import deconvolve, window
from .reductions import reduced


@rule("UpSampling", "num_filter multi_input_mode")
def _upsampling(node: Node, *inputs: Value) -> Value:
    scale = node["scale"]
    if node["sample_type"] == "bilinear":
        cut, groups = np.full(2, scale // 2), node["num_filter"]
        return deconvolve(*inputs, before=cut, after=cut, strides=[scale] * 2, group=groups)
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    parts = []
    for x in inputs:
        factors = [1, 1, *(int(node.shape[axis]) // int(x.shape[axis]) for axis in (2, 3))]
        parts.append(op("Resize", x, None, constant(factors, FLOAT32), mode="nearest", **nearest))
    if node["multi_input_mode"] == "sum":
        return functools.reduce(lambda total, part: total + part, parts)
    return concat(parts, 1)


@rule("_contrib_BilinearResize2D", "height width scale_height scale_width mode")
def _resize(node: Node, x: Value, *like: Value) -> Value:
    corners = "align_corners" if node["align_corners"] else "pytorch_half_pixel"
    options = {"mode": "linear", "coordinate_transformation_mode": corners}
    return op("Resize", x, None, None, node.shape, **options)


def _bin_means(length: int, bins: int) -> Any:
    """A row for each bin, which averages the positions that it touches."""
    places, edges = np.arange(length), np.arange(bins + 1)[:, None] * length
    touched = (places >= edges[:-1] // bins) & (places < -(-edges[1:] // bins))
    return touched / touched.sum(1, keepdims=True)


@rule("_contrib_AdaptiveAvgPooling2D", "output_size")
def _adaptive_pooling(node: Node, x: Value) -> Value:
    old, new = (np.array([*map(int, shape[2:])]) for shape in (x.shape, node.shape))
    if (new == 1).all():
        return op("GlobalAveragePool", x)
    if not (old % new).any():
        return op("AveragePool", x, kernel_shape=old // new, strides=old // new)
    rows, columns = map(_bin_means, old, new)
    return op("MatMul", rows, op("MatMul", x, columns.T))


def _only(is_real: Value, pooled: Value) -> Value:
    """A region without an image is padding, and gives zeros."""
    return where(unsqueeze(is_real, 1, 2, 3), pooled, 0)


@rule("_contrib_ROIAlign", jumps=True)
def _roi_align(node: Node, x: Value, regions: Value) -> Value:
    (height, width), images = node["pooled_size"], cast(take(regions, 0, 1), INT64)
    pooled = op(
        *("RoiAlign", x, narrow(regions, 1, 1), op("Max", images, 0)),
        output_height=height,
        output_width=width,
        spatial_scale=float(node["spatial_scale"]),
        sampling_ratio=max(node["sample_ratio"], 0),
        coordinate_transformation_mode="half_pixel" if node["aligned"] else "output_half_pixel",
    )
    if node["position_sensitive"]:
        bins = height * width
        pairs = reshape(pooled, (*node.shape[:2], bins * bins))
        pooled = reshape(take(pairs, np.arange(bins) * (bins + 1), 2), node.shape)
    return _only(images >= 0, pooled)


@rule("ROIPooling", jumps=True)
def _roi_pooling(node: Node, x: Value, regions: Value) -> Value:
    images = take(regions, 0, 1)
    is_real = (images > -1) & (images < operand(x.shape[0], x.dtype))
    options = {"pooled_shape": node["pooled_size"], "spatial_scale": float(node["spatial_scale"])}
    return _only(is_real, op("MaxRoiPool", x, where(unsqueeze(is_real, 1), regions, 0), **options))


@rule("_contrib_PSROIPooling", jumps=True)
def _sensitive_pooling(node: Node, x: Value, regions: Value) -> Value:
    """A bin's sum comes from four corners of its plane's summed-area table, which is in float64."""
    bins, channels, scale = (
        node["pooled_size"],
        node["output_dim"],
        np.float32(node["spatial_scale"]),
    )
    side, (height, width) = node["group_size"] or bins, map(int, x.shape[2:])
    table = op("Pad", cast(x, np.float64), [0, 0, 1, 1, 0, 0, 0, 0])
    table = op("CumSum", op("CumSum", table, constant(2, INT64)), constant(3, INT64))
    table = reshape(
        transpose(reshape(table, (x.shape[0], channels, -1)), [0, 2, 1]), [-1, channels]
    )
    corners = rounded_away(real(regions))

    def edges(column: int, length: int, axis: int) -> list[Value]:
        """Each bin's first pixel and its end, with the axes (region, row, column)."""
        start = narrow(corners, 1, column, column + 1) * scale
        size = op("Max", (narrow(corners, 1, column + 2, column + 3) + 1) * scale - start, 0.1)
        ends = (
            op(kind, size / bins * np.arange(at, bins + at) + start)
            for at, kind in enumerate(["Floor", "Ceil"])
        )
        return [unsqueeze(cast(op("Clip", end, 0, length), INT64), axis) for end in ends]

    (top, bottom), (left, right) = edges(2, height, 2), edges(1, width, 1)
    images, places = cast(take(regions, 0, 1), INT64), np.arange(bins) * side // bins
    planes = unsqueeze(op("Max", images, 0), 1, 2) * side**2 + (places[:, None] * side + places)

    def total(row: Value, column: Value) -> Value:
        return take(table, (planes * (height + 1) + row) * (width + 1) + column, 0)

    sums = total(bottom, right) - total(top, right) - total(bottom, left) + total(top, left)
    areas = unsqueeze(cast(op("Max", (bottom - top) * (right - left), 1), sums.dtype), 3)
    return _only(images >= 0, transpose(sums / areas, [0, 3, 1, 2]))


@rule("BilinearSampler")
def _sample(node: Node, x: Value, grid: Value) -> Value:
    return op("GridSample", x, transpose(grid, [0, 2, 3, 1]), align_corners=1)


def _affine_grid(transforms: Value, size: Any) -> Value:
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, length) for length in size), indexing="ij")
    points = np.stack([columns, rows, np.ones_like(rows)]).reshape(3, -1)
    return reshape(op("MatMul", reshape(transforms, [-1, 2, 3]), points), [-1, 2, *size])


@rule("GridGenerator", "target_shape")
def _grid(node: Node, x: Value) -> Value:
    size = [*map(int, node.shape[2:])]
    if node["transform_type"] == "affine":
        return _affine_grid(x, size)
    return (x + np.indices(size)[::-1]) / ((np.reshape(size[::-1], (2, 1, 1)) - 1) / 2) - 1


@rule("SpatialTransformer", "target_shape transform_type sampler_type")
def _transform(node: Node, x: Value, transforms: Value) -> Value:
    return _sample(node, x, _affine_grid(transforms, [*map(int, node.shape[2:])]))


@rule(
    "_contrib_DeformableConvolution _contrib_ModulatedDeformableConvolution",
    "num_filter no_bias im2col_step layout",
)
def _deformable(node: Node, x: Value, offsets: Value, *weights: Value) -> Value:
    """Samples the data at every tap, and filters the samples with a 1x1 convolution."""
    kernel, stride, dilation, pad = window(node)
    groups, taps = node["num_deformable_group"], int(kernel.prod())
    channels, *plane = map(int, x.shape[1:])
    size, ends = [*map(int, node.shape[2:])], np.array(plane[::-1])
    # Both have the axes (tap, output, x and y).
    usual = np.indices(kernel).reshape(2, -1, 1).T * dilation - pad
    usual = (usual.swapaxes(0, 1) + np.indices(size).reshape(2, -1).T * stride)[..., ::-1]
    moves = transpose(reshape(offsets, [-1, taps, 2, size[0] * size[1]]), [0, 1, 3, 2])
    points = take(moves, [1, 0], 3) + usual
    planes, grid = reshape(x, [-1, channels // groups, *plane]), (points * 2 + 1) / ends - 1
    if "Modulated" in node.op:
        factors, weights = weights[0], weights[1:]
        samples = op("GridSample", planes, grid)
    else:
        factors = reduced("Min", cast((points >= 0) & (points < ends), x.dtype), [3])
        samples = op("GridSample", planes, grid, padding_mode="border")
    samples = samples * reshape(factors, [-1, 1, taps, size[0] * size[1]])
    filters = reshape(weights[0], [weights[0].shape[0], -1, 1, 1])
    columns = reshape(samples, [-1, channels * taps, *size])
    return op("Conv", columns, filters, *weights[1:], group=node["num_group"])
