"""The operators of object detectors that work on boxes."""

import numpy as np

from harness.rows import FLOATS, Input, constant, distinct, indices, positive, row, uniform

WIDE = "float32", "float64"
NMS, IOU, DECODE = (f"_contrib_box_{name}" for name in ("nms", "iou", "decode"))
PRIOR, TARGET, DETECT = (f"_contrib_MultiBox{name}" for name in ("Prior", "Target", "Detection"))
MATCH = "_contrib_bipartite_matching"


def boxes(*shape, low=0):
    """Rows of a class, a score without ties, two corners, and one more value."""

    def make(random, _):
        classes = random.integers(-1, 3, (*shape, 1)) + 0.25
        scores = random.permutation(classes.size).reshape(classes.shape) / classes.size - 0.11
        corners = random.uniform(low, 1, (*shape, 2))
        sizes = random.uniform(0.5, 1.5, (*shape, 2))
        return np.concatenate([classes, scores, corners, corners + sizes, -scores], axis=-1)

    return Input(make)


def converted(**formats):
    return row(NMS, boxes(2, 12, low=-0.5), **formats).without(
        "finite differences", "1.9.1's gradient leaves the change of format out"
    )


def corners(*shape, size=0.6):
    def make(random, _):
        starts = random.uniform(0, 0.6, (*shape, 2))
        return np.concatenate([starts, starts + random.uniform(0.1, size, (*shape, 2))], axis=-1)

    return Input(make)


def labels(random, _):
    """Three images with 4, 2 and no boxes."""
    rows = np.concatenate([random.integers(0, 3, (3, 4, 1)), corners(3, 4).make(random, _)], -1)
    rows[1, 2:] = rows[2] = -1
    return rows


def target(**parameters):
    return row(TARGET, corners(1, 60), Input(labels), (3, 4, 60), **parameters)


def detection(**parameters):
    return row(DETECT, uniform((2, 4, 40), 0, 1), (2, 160), corners(1, 40), **parameters)


def proposal(operator, batch, **parameters):
    anchors = {"scales": (2, 4), "ratios": (0.5, 1, 2), "feature_stride": 8, "rpn_min_size": 4}
    images = [[40, 48, 1], [33, 41, 1.5]][:batch]
    inputs = distinct((batch, 12, 5, 6)), uniform((batch, 24, 5, 6), -0.4, 0.4), images
    counts = {"rpn_pre_nms_top_n": 50, "rpn_post_nms_top_n": 12}
    return row(f"_contrib_{operator}", *inputs, **anchors | counts | parameters)


def encode(matches):
    samples, scales = indices((2, 6), 2, -1, dtype=None), positive((4,))
    return row("_contrib_box_encode", samples, matches, corners(2, 6), corners(2, 3), (4,), scales)


SQUARES = [[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]]

ROWS = [
    row(NMS, boxes(20)).types("float32", "float64"),
    row(NMS, boxes(2, 3, 15), id_index=0, overlap_thresh=0.3),
    row(NMS, boxes(3, 15), id_index=0, force_suppress=True, valid_thresh=0.3),
    row(NMS, boxes(3, 15), id_index=0, topk=5),
    row(NMS, constant([[1, 0.9, 0, 0, 1, 1], [2, 0.8, 0, 0, 1, 1]]), id_index=0, background_id=1),
    row(NMS, boxes(2, 300), overlap_thresh=0.7, topk=200),
    row(NMS, boxes(2, 9), score_index=6, valid_thresh=-2),
    row(NMS, boxes(2, 5), topk=0),
    row(NMS, boxes(2, 5), valid_thresh=9),
    row(NMS, boxes(2, 12), in_format="center", out_format="center"),
    converted(in_format="center"),
    converted(out_format="center"),
    row(NMS, [[1, 0, 0, 1, 1], [1, 0, 0, 1, 1.25], [1, 3, 3, 4, 4]], coord_start=1, score_index=0)
    .types(FLOATS)
    .without("finite differences", "ties"),
    row(NMS, (2, 0, 6)).expect(lambda data: data),
    row(NMS, (6,)).fails("data"),
    row(NMS, (3, 5)).fails("coord_start"),
    row(NMS, (3, 6), score_index=3).fails("score_index"),
    row(NMS, (3, 6), id_index=1).fails("id_index"),
    row(IOU, corners(2, 3), corners(5)).types(FLOATS),
    row(IOU, corners(4), corners(2, 1, 3), format="center"),
    row(IOU, [[1, 1, 1, 1], [2, 2, 0, 0]], [[1, 1, 1, 1], [0, 0, 3, 3]]),
    row(IOU, corners(2), corners(0)).expect([[], []]),
    row(IOU, (4,), (1, 4)).fails("lhs"),
    row(IOU, (1, 4), (1, 5)).fails("rhs"),
    row(DECODE, (2, 7, 4), corners(1, 7)).types(FLOATS),
    row(DECODE, (3, 7, 4), corners(1, 7), std0=0.1, std1=2, std3=3, clip=0.5, format="corner"),
    row(DECODE, (2, 7, 4), corners(1, 6)).refused("shape"),
    encode(indices((2, 6), 3, dtype=None)).types(WIDE),
    encode(np.full((2, 6), 3, "float32")).refused("matches"),
    row(MATCH, distinct((2, 3, 5, 4)), threshold=0).types(FLOATS),
    row(MATCH, distinct((4, 6)), threshold=-0.3, is_ascend=True),
    row(MATCH, [[1, 4], [3, 2]], threshold=0, topk=1).expect(([1, -1], [-1, 0])),
    row(MATCH, [[1, 1], [1, 1]], threshold=0.5),
    row(MATCH, (2, 0), threshold=0).expect(([-1, -1], [])),
    row(MATCH, (4,), threshold=0).fails("data"),
    row(PRIOR, (1, 2, 3, 5)),
    row(PRIOR, (1, 1, 1, 1)).types(FLOATS).expect([[[0, 0, 1, 1]]]),
    row(PRIOR, (2, 1, 4, 3), sizes=(0.5, 0.2), ratios=(2, 1, 0.5), clip=True),
    row(PRIOR, (1, 1, 2, 3), sizes=(0.3,), steps=(0.2, 0.1), offsets=(0.25, 1)),
    row(PRIOR, (1, 1, 2, 3), offsets=(2, 0)).fails("offsets"),
    row(PRIOR, (2, 3)).fails("data"),
    target(),
    target(overlap_threshold=0, variances=(1, 2, 3, 4)),
    target(negative_mining_ratio=1.5, negative_mining_thresh=0.4, ignore_label=-3),
    row(
        TARGET,
        SQUARES,
        [[[1, 0, 0, 1, 1]]],
        [[[0, 0, 0], [0, 1, 2]]],
        negative_mining_ratio=0.5,
        minimum_negative_samples=1,
    )
    .types(FLOATS)
    .expect(([[0] * 12], [[1] * 4 + [0] * 8], [[2, -1, 0]])),
    target(variances=(1, 1)).refused("variances"),
    detection(),
    detection(threshold=0.8, nms_threshold=0.2, force_suppress=True, clip=False),
    detection(nms_topk=7, variances=(0.2, 0.1, 0.3, 0.4)),
    detection(nms_threshold=0, threshold=0.6),
    row(DETECT, [[[0.25], [0.75]]], [[0] * 4], [[[0, 0, 1, 1]]], background_id=1)
    .types(FLOATS)
    .expect([[[0, 0.25, 0, 0, 1, 1]]]),
    row(DETECT, (2, 4, 5), (2, 16), (1, 5, 4)).fails("loc_pred"),
    proposal("Proposal", 1),
    proposal("Proposal", 1, output_score=True, threshold=0.1, iou_loss=True),
    proposal("Proposal", 2).refused("cls_prob"),
    proposal("MultiProposal", 2, output_score=True, rpn_min_size=10),
    proposal("MultiProposal", 2, rpn_pre_nms_top_n=5),
    proposal("MultiProposal", 2, scales=(2,)).refused("cls_prob"),
]
