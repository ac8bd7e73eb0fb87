"""Resizing, pooling of regions, and warps."""

import numpy as np

from harness.rows import FLOATS, constant, distinct, row, uniform

WIDE = "float32", "float64"
POOL, RESIZE = "_contrib_AdaptiveAvgPooling2D", "_contrib_BilinearResize2D"
ALIGN, ROTATED = "_contrib_ROIAlign", "_contrib_RROIAlign"
SENSITIVE, SHIFTED = "_contrib_PSROIPooling", "_contrib_DeformablePSROIPooling"
IMAGE = (2, 3, 5, 6)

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


def regional(operator, data, *more, regions=REGIONS, **parameters):
    return row(operator, data, constant(regions), *more, **{"spatial_scale": 0.5} | parameters)


def maxima(regions=REGIONS, **parameters):
    parameters = {"pooled_size": (2, 3)} | parameters
    return regional("ROIPooling", distinct((2, 3, 7, 8)), regions=regions, **parameters)


def sensitive(channels=18, **parameters):
    parameters = {"output_dim": 2, "pooled_size": 3} | parameters
    return regional(SENSITIVE, (2, channels, 7, 8), **parameters)


def shifted(*offsets, **parameters):
    parameters = {"output_dim": 4, "group_size": 2, "pooled_size": 3} | parameters
    return regional(SHIFTED, (2, 16, 7, 8), *offsets, **parameters)


def rotated(regions=None, **parameters):
    regions = regions or [[0, 7.1, 6.2, 9.3, 5.1, 30], [1, 2.2, 3.1, 14.3, 11, -100]]
    parameters = {"pooled_size": (2, 3)} | parameters
    return regional(ROTATED, (2, 3, 7, 8), regions=regions, **parameters).without(
        "reference gradient", "1.9.1 has none"
    )


def transformer(data, maps, **parameters):
    kinds = {"transform_type": "affine", "sampler_type": "bilinear"}
    return row("SpatialTransformer", data, maps, **kinds, **parameters)


ROWS = [
    # 1.9.1 places its samples in float32, whatever the type.
    row(RESIZE, IMAGE, height=7, width=4).types(FLOATS).tolerance(float64=1e-6).second_order(),
    row(RESIZE, IMAGE, height=11, width=4, align_corners=False),
    row(RESIZE, IMAGE, height=5, width=6),
    row(RESIZE, IMAGE, align_corners=False),
    row(RESIZE, (1, 2, 1, 1), height=3, width=2),
    row(RESIZE, (2, 20, 9, 9), height=33, width=33),
    *(row(RESIZE, IMAGE, scale_height=1.5, scale_width=0.7, mode=m) for m in ("size", "odd_scale")),
    *(row(RESIZE, IMAGE, mode=f"to_{a}_{b}") for a in ("even", "odd") for b in ("down", "up")),
    row(RESIZE, IMAGE, (1, 1, 8, 3), mode="like")
    .without("reference gradient", "1.9.1 crashes")
    .second_order(),
    row(RESIZE, [[[[0, 3]]]], scale_width=2).expect([[[[0, 1, 2, 3]]]]),
    row(RESIZE, (0, 2, 3, 3), height=2, width=2).expect(lambda data: data[..., 1:, 1:]),
    row(RESIZE, (2, 3, 4)).fails("data"),
    row(RESIZE, IMAGE, height=0).fails("height"),
    row(RESIZE, IMAGE, mode="odd_scale").fails("scale_height"),
    row(RESIZE, IMAGE, scale_height=0.1, scale_width=1).refused("height of 0"),
    row(POOL, (2, 3, 5, 4)),
    row(POOL, (2, 3, 7, 5), output_size=3).types(FLOATS).second_order(),
    row(POOL, (1, 2, 7, 3), output_size=(2, 5)),
    row(POOL, (2, 40, 30, 30), output_size=1),
    row(POOL, (0, 2, 3, 3), output_size=2).expect(lambda data: data[..., 1:, 1:]),
    row(POOL, (2, 3, 4)).fails("data"),
    row(POOL, (1, 1, 4, 4), output_size=(1, 2, 3)).refused("output_size"),
    row(POOL, (1, 1, 4, 4), output_size=-2).refused("output_size"),
    row(POOL, (1, 1, 0, 4)).refused("empty"),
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
    maxima().types(FLOATS).second_order(),
    maxima(pooled_size=(7, 7), spatial_scale=1),
    maxima([[-1, 0, 0, 4, 4], [2, 0, 0, 4, 4], [1, 9, 9, 2, 2]]),
    maxima(uniform((0, 5))).expect(np.zeros((0, 3, 2, 3), "float32")),
    maxima([[0, 0, 0, 1]]).fails("rois"),
    maxima([[0, 0, 0, np.nan, 1]]).refused("not a box"),
    sensitive().types(WIDE).second_order(),
    sensitive(8, group_size=2, pooled_size=5),
    sensitive(17).refused("18 channels"),
    sensitive(regions=[[2, 0, 0, 1, 1]]).refused("rois has the value 2"),
    shifted((4, 4, 3, 3), trans_std=0.1, sample_per_part=2).types(WIDE),
    shifted((4, 2, 2, 2), trans_std=0.3, sample_per_part=3, part_size=2),
    shifted(no_trans=True, sample_per_part=2),
    shifted((4, 6, 3, 3)).refused("classes"),
    shifted((4, 2, 2, 2)).refused("trans"),
    rotated().types(WIDE),
    rotated(sampling_ratio=2),
    rotated([[0, 0, 0, 1e9, 1, 0]]).refused("sampling_ratio"),
    rotated([[5, 0, 0, 1, 1, 0]]).refused("rois has the value 5"),
    row("BilinearSampler", IMAGE, uniform((2, 2, 4, 7), -1.5, 1.5)).types(WIDE),
    row("BilinearSampler", (1, 40, 4, 4), (1, 2, 3, 3)),
    row("BilinearSampler", [[[[1, 3]]]], [[[[0]], [[0]]]]).types("float16").expect([[[[2]]]]),
    row("BilinearSampler", ONES, constant([[[[np.nan, 1e30]], [[0, 0]]]])).expect([[[[0, 0]]]]),
    row("BilinearSampler", IMAGE, (2, 3, 4, 4)).fails("grid"),
    row("GridGenerator", (3, 6), transform_type="affine", target_shape=(4, 5)).second_order(),
    row("GridGenerator", (3, 2, 4, 5), transform_type="warp").second_order(),
    row("GridGenerator", (3, 6), transform_type="affine").fails("target_shape"),
    row("GridGenerator", (3, 2, 1, 5), transform_type="warp").refused("2 points"),
    transformer(IMAGE, (2, 6), target_shape=(4, 7)).types(WIDE),
    transformer(IMAGE, (2, 5), target_shape=(4, 7)).fails("loc"),
]
