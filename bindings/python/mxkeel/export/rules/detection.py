"""Anchors, boxes and non-maximum suppression. A box is the last axis of its array.

ONNX's suppression lists the survivors of all images together. MXNet's gives each image a fixed
number of rows, so the list becomes a mask here, and every shape stays what the library inferred.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..nodes import Node, rule
from ..values import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Value,
    cast,
    concat,
    constant,
    filled,
    iota,
    narrow,
    op,
    product,
    real,
    reshape,
    take,
    transpose,
    unsqueeze,
    where,
)
from .indexing import top
from .reductions import reduced

_LAST_PIXEL = np.array([0, 0, 1, 1])
"""Turns a box that includes its last row and column into a span of the plane."""


def _halves(boxes: Value) -> tuple[Value, Value]:
    return narrow(boxes, -1, 0, 2), narrow(boxes, -1, 2, 4)


def _corners(boxes: Value, given: str = "center") -> Value:
    middle, size = _halves(boxes)
    return boxes if given == "corner" else concat([middle - size * 0.5, middle + size * 0.5], -1)


def _centres(boxes: Value, given: str = "corner") -> Value:
    low, high = _halves(boxes)
    return boxes if given == "center" else concat([(low + high) * 0.5, high - low], -1)


def _decode(offsets: Value, centres: Value) -> Value:
    (shift, stretch), (middle, size) = _halves(offsets), _halves(centres)
    return _corners(concat([shift * size + middle, op("Exp", stretch) * size], -1))


def _rows(rows: Value, places: Value) -> Value:
    """Each image's rows at its own places."""
    return op("GatherND", rows, unsqueeze(places, 2), batch_dims=1)


def _limit(most: int, count: int) -> int:
    return min(most, count) if most > 0 else count


def _best(rows: Value, scores: Value, is_valid: Value, count: int) -> tuple[Value, Value]:
    """The best `count` rows in order, and which of them are valid. Those come first."""
    _, places = top(where(is_valid, scores, -math.inf), count, 1)
    return _rows(rows, places), op("GatherElements", is_valid, places, axis=1)


def _compacted(rows: Value, is_kept: Value, count: int) -> Value:
    """The kept rows in their order, and then rows of -1."""
    rows, is_kept = _best(rows, cast(is_kept, FLOAT32), is_kept, count)
    return where(unsqueeze(is_kept, 2), rows, -1)


def _survivors(
    corners: Value, is_valid: Value, classes: Value | None, threshold: float, count: int
) -> Value:
    """Which of each image's `count` boxes, the best first, overlap no better survivor too much."""
    # To ONNX an inverted box is its mirror image, and to MXNet it is empty.
    low, high = _halves(cast(corners, FLOAT32))
    boxes, competes = concat([low, op("Max", low, high)], -1), unsqueeze(is_valid, 1)
    if classes is not None:
        whole = where(is_valid, cast(classes, INT32), 0)
        least, most = (reduced(kind, whole, [0, 1], keeps=False) for kind in ("Min", "Max"))
        each = unsqueeze(op("Range", least, most + 1, 1), 1)
        competes = competes & op("Equal", unsqueeze(whole, 1), each)
    ranks = where(competes, constant(np.arange(count, 0, -1), FLOAT32), 0)
    limits = [count], np.array([min(threshold, 1)]), np.array([0.5])
    chosen = op("NonMaxSuppression", boxes, ranks, *limits, dtype=INT64)
    nothing, marks = cast(is_valid, INT64) * 0, take(chosen, 0, 1) * 0 + 1
    return cast(op("ScatterND", nothing, take(chosen, [0, 2], 1), marks), BOOL)


@rule("_contrib_box_nms", "background_id force_suppress", jumps=True)
def _suppress(node: Node, x: Value) -> Value:
    if node["overlap_thresh"] < 0 or node["topk"] == 0:
        raise node.refuse("overlap_thresh", "topk")
    total, width = map(int, x.shape[-2:])
    count, start, column = _limit(node["topk"], total), node["coord_start"], node["id_index"]
    rows = reshape(real(x), (product(x.shape[:-2]), total, width))
    scores = take(rows, node["score_index"], 2)
    is_valid = scores > np.float32(node["valid_thresh"])
    if column >= 0:
        is_valid = is_valid & ~op("Equal", take(rows, column, 2), node["background_id"])
    rows, is_valid = _best(rows, scores, is_valid, count)
    boxes = narrow(rows, 2, start, start + 4)
    corners = _corners(boxes, node["in_format"])
    classes = take(rows, column, 2) if column >= 0 and not node["force_suppress"] else None
    is_kept = _survivors(corners, is_valid, classes, node["overlap_thresh"], count)
    if node["out_format"] != node["in_format"]:
        converted = corners if node["out_format"] == "corner" else _centres(boxes)
        boxes = where(narrow(boxes, 2, 0, 1) >= 0, converted, boxes)
        rows = concat([narrow(rows, 2, 0, start), boxes, narrow(rows, 2, start + 4)], 2)
    padded = op("Pad", _compacted(rows, is_kept, count), [0, 0, 0, 0, total - count, 0], -1)
    return reshape(padded, x.shape)


@rule("_contrib_MultiBoxPrior")
def _priors(node: Node, x: Value) -> Value:
    return node.evaluate(np.zeros([1, 1, *map(int, x.shape[2:])], x.dtype))


@rule("_contrib_MultiBoxDetection", "force_suppress nms_topk", jumps=True)
def _detect(node: Node, scores: Value, offsets: Value, anchors: Value) -> Value:
    batch, (kinds, total) = scores.shape[0], map(int, scores.shape[1:])
    objects = [kind for kind in range(kinds) if kind != node["background_id"]]
    if not objects:
        return filled(-1, node.shape, node.dtype)
    best, classes = top(transpose(take(real(scores), objects, 1), [0, 2, 1]), 1, 2)
    offsets = reshape(real(offsets), (batch, total, 4)) * np.float32(node["variances"])
    boxes = _decode(offsets, _centres(real(anchors)))
    boxes = op("Clip", boxes, 0, 1) if node["clip"] else boxes
    is_found = take((best >= np.float32(node["threshold"])) & (best > -1), 0, 2)
    found = _compacted(concat([cast(classes, best.dtype), best, boxes], 2), is_found, total)
    if not 0 < node["nms_threshold"] <= 1:
        return found
    count = _limit(node["nms_topk"], total)
    rows, is_valid = _best(found, take(found, 1, 2), take(found, 0, 2) >= 0, count)
    # Here an overlap that equals the threshold is too much.
    threshold = float(np.nextafter(np.float32(node["nms_threshold"]), np.float32(0)))
    rivals = None if node["force_suppress"] else take(rows, 0, 2)
    is_kept = _survivors(narrow(rows, 2, 2), is_valid, rivals, threshold, count)
    # A row that is dropped loses only its class.
    classes = where(unsqueeze(is_kept, 2), narrow(rows, 2, 0, 1), -1)
    classes = op("Pad", classes, [0, 0, 0, 0, total - count, 0], -1)
    return concat([classes, narrow(concat([rows, narrow(found, 1, count)], 1), 2, 1)], 2)


def _region_anchors(node: Node, plane: list[int]) -> tuple[Any, Any]:
    """The corners of the anchors, pixel by pixel, and the column and row of each one's pixel."""
    stride, ratios = node["feature_stride"], np.float32(node["ratios"])
    widths = np.floor(np.sqrt(np.floor(np.float32(stride * stride) / ratios)) + 0.5)
    bases = np.stack([widths, np.floor(widths * ratios + 0.5)], 1)
    sizes = (bases[:, None] * np.reshape(node["scales"], (-1, 1)) - 1).reshape(-1, 2)
    pixels = np.indices(plane)[::-1].reshape(2, -1).T.repeat(len(sizes), 0)
    middles, sizes = pixels * stride + (stride - 1) / 2, np.tile(sizes, (plane[0] * plane[1], 1))
    return np.hstack([middles - sizes / 2, middles + sizes / 2]), pixels


@rule("_contrib_Proposal _contrib_MultiProposal", "output_score", jumps=True)
def _propose(node: Node, scores: Value, offsets: Value, images: Value) -> list[Value]:
    if node["threshold"] < 0:
        raise node.refuse("threshold")
    batch, (kinds, *plane) = scores.shape[0], map(int, scores.shape[1:])
    anchors, pixels = _region_anchors(node, plane)
    scores, offsets = (
        reshape(transpose(real(x), [0, 2, 3, 1]), (batch, len(anchors), width))
        for x, width in [(narrow(scores, 1, kinds // 2), 1), (offsets, 4)]
    )
    if node["iou_loss"]:
        boxes = offsets + anchors
    else:
        spans = constant(anchors + _LAST_PIXEL, offsets.dtype)
        boxes = _decode(offsets, _centres(spans)) - _LAST_PIXEL
    images = unsqueeze(real(images), 1)
    boxes = op("Max", op("Min", boxes, take(images, [1, 0, 1, 0], 2) - 1), 0)

    def on_either_axis(holds: Value) -> Value:
        return narrow(holds, 2, 0, 1) | narrow(holds, 2, 1)

    (low, high), least = _halves(boxes), narrow(images, 2, 2) * node["rpn_min_size"]
    is_small = on_either_axis(high - low + 1 < least)
    is_padding = on_either_axis(
        op("Floor", take(images, [1, 0], 2) / node["feature_stride"]) <= pixels
    )
    margin, scores = where(is_small, least / 2, 0), where(is_small | is_padding, -1, scores)
    count, wanted = _limit(node["rpn_pre_nms_top_n"], len(anchors)), node["rpn_post_nms_top_n"]
    rows, everything = (
        concat([low - margin, high + margin, scores], 2),
        filled(1, (batch, count), BOOL),
    )
    rows = _rows(rows, top(take(scores, 0, 2), count, 1)[1])
    is_kept = _survivors(
        narrow(rows, 2, 0, 4) + _LAST_PIXEL, everything, None, node["threshold"], count
    )
    # If too few survive, they repeat.
    places = op("Mod", iota(wanted), reduced("Sum", cast(is_kept, INT64), [1]))
    rows = _rows(_compacted(rows, is_kept, count), places)
    numbers = op("Expand", unsqueeze(cast(iota(batch), rows.dtype), 1, 2), [1, wanted, 1])
    regions = reshape(concat([numbers, narrow(rows, 2, 0, 4)], 2), [-1, 5])
    return [regions, reshape(narrow(rows, 2, 4), [-1, 1])]


@rule("_contrib_box_decode")
def _box_decode(node: Node, offsets: Value, anchors: Value) -> Value:
    offsets = real(offsets) * np.array([node[f"std{at}"] for at in range(4)], FLOAT32)
    if node["clip"] > 0:
        offsets = op("Min", offsets, np.array([math.inf] * 2 + [node["clip"]] * 2, FLOAT32))
    return _decode(offsets, _centres(real(anchors), node["format"]))


@rule("_contrib_box_iou")
def _overlaps(node: Node, *lists: Value) -> Value:
    (low, high), (other_low, other_high) = (
        _halves(_corners(reshape(real(boxes), shape), node["format"]))
        for boxes, shape in zip(lists, ([-1, 1, 4], [1, -1, 4]))
    )
    sides = op("Relu", op("Min", high, other_high) - op("Max", low, other_low))
    shared, own, other = (
        reduced("Prod", each, [2]) for each in (sides, high - low, other_high - other_low)
    )
    return reshape(where(shared > 0, shared / (own + other - shared), 0), node.shape)
