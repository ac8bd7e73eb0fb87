"""The operators of object detectors, and adaptive pooling."""

import numpy as np

from harness.rows import FLOATS, Input, constant, row

POOL, NMS, ALIGN = "_contrib_AdaptiveAvgPooling2D", "_contrib_box_nms", "_contrib_ROIAlign"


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


# Inside, across the edges, smaller than a pixel, and wholly outside.
REGIONS = [
    [0, 1.2, 2.1, 9.3, 7.7],
    [1, -6.1, -3.3, 30.2, 21.4],
    [1, 4.1, 4.2, 4.4, 4.6],
    [0, 50, 50, 60, 60],
]
ONES = np.ones((1, 1, 2, 2), "float32")
ONE_BIN = {"pooled_size": (1, 1), "spatial_scale": 1}


def align(shape=(2, 3, 7, 8), regions=REGIONS, **parameters):
    parameters = {"pooled_size": (2, 3), "spatial_scale": 0.5} | parameters
    return row(ALIGN, shape, constant(regions), **parameters)


ROWS = [
    row(POOL, (2, 3, 5, 4)),
    row(POOL, (2, 3, 7, 5), output_size=3).types(FLOATS).second_order(),
    row(POOL, (1, 2, 7, 3), output_size=(2, 5)),
    row(POOL, (2, 40, 30, 30), output_size=1),
    row(POOL, (0, 2, 3, 3), output_size=2).expect(lambda data: data[..., 1:, 1:]),
    row(POOL, (2, 3, 4)).fails("data"),
    row(POOL, (1, 1, 4, 4), output_size=(1, 2, 3)).refused("output_size"),
    row(POOL, (1, 1, 4, 4), output_size=-2).refused("output_size"),
    row(POOL, (1, 1, 0, 4)).refused("empty"),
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
    align().types("float32", "float64").second_order(),
    align(sample_ratio=2),
    align(aligned=True, sample_ratio=3, spatial_scale=0.25),
    align(aligned=True),
    align((2, 12, 7, 8), position_sensitive=True),
    align((2, 30, 7, 8), pooled_size=(14, 14), sample_ratio=2),
    row(ALIGN, ONES, constant([[-1, 0, 0, 1, 1], [0, 0, 0, 1, 1]]), **ONE_BIN).expect(
        [[[[0]]], [[[1]]]]
    ),
    row(ALIGN, ONES, constant([[0, -1e15, -1e15, 1e15, 1e15]]), **ONE_BIN).expect([[[[0]]]]),
    align(regions=[[2, 0, 0, 1, 1]]).refused("rois has the value 2"),
    align(regions=[[0, 0, 0, np.inf, 1]]).refused("not a box"),
    align(regions=[[0, 0, 0, 1]]).fails("rois"),
    align(pooled_size=(0, 2)).fails("pooled_size"),
    align(spatial_scale=2).fails("spatial_scale"),
    align(position_sensitive=True).refused("multiple"),
]
