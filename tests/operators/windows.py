"""The relatives of convolution and pooling: first versions, columns, moved taps and correlation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness.rows import FLOATS, distinct, row, uniform

WIDE = "float32", "float64"
PLAIN, MODULATED = "_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"
IMAGE = (2, 4, 6, 7)
SPREAD = {"kernel": (3, 2), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 1)}


def deformable(operator, groups=1, parts=1, batch=2, reach=2, no_bias=False):
    masks = [(batch, 6 * parts, 3, 7)] if operator == MODULATED else []
    made = row(
        operator,
        (batch, *IMAGE[1:]),
        uniform((batch, 12 * parts, 3, 7), -reach, reach),
        *masks,
        (6, 4 // groups, 3, 2),
        *([] if no_bias else [(6,)]),
        num_filter=6,
        num_group=groups,
        num_deformable_group=parts,
        no_bias=no_bias,
        **SPREAD,
    )
    return made.without("reference gradient", "1.9.1 has none on a CPU") if masks else made


def pooling(**parameters):
    return row("Pooling_v1", distinct(IMAGE), **parameters)


ROWS = [
    row("Convolution_v1", IMAGE, (6, 4, 3, 2), (6,), num_filter=6, **SPREAD).types(WIDE),
    row("Convolution_v1", IMAGE, (2, 2, 1, 1), kernel=(1, 1), num_filter=2, num_group=2, no_bias=1),
    *(
        pooling(kernel=(3, 2), stride=(2, 2), pad=pad, pool_type=kind, pooling_convention=rule)
        for kind in ("max", "avg", "sum")
        for pad, rule in [((0, 0), "valid"), ((1, 1), "valid"), ((0, 0), "full"), ((1, 0), "full")]
    ),
    *(pooling(global_pool=True, pool_type=kind) for kind in ("max", "avg")),
    pooling(kernel=(2,)).fails("kernel"),
    row("im2col", IMAGE, **SPREAD).types(FLOATS).second_order(),
    # 1.9.1 fails unless there are two spatial axes.
    row("im2col", [[[1, 2, 3, 4, 5]]], kernel=3, stride=2).expect([[[1, 3], [2, 4], [3, 5]]]),
    row("im2col", (1, 2, 4, 3, 5), kernel=(2, 1, 3)).expect(
        lambda data: sliding_window_view(data, (3, 3, 3), (2, 3, 4)).reshape(1, 12, 27)
    ),
    row("im2col", IMAGE, kernel=(1, 1)),
    row("im2col", (0, 1, 3), kernel=(2,)).expect(np.zeros((0, 2, 2), "float32")),
    row("im2col", IMAGE, kernel=(9, 9)).refused("kernel"),
    row("col2im", (2, 24, 21), output_size=(6, 7), **SPREAD).types(FLOATS).second_order(),
    row("col2im", [[[1, 2], [3, 4], [5, 6]]], output_size=5, kernel=3, stride=2).expect(
        [[[1, 3, 7, 4, 6]]]
    ),
    row("col2im", (2, 24, 20), output_size=(6, 7), **SPREAD).fails("data"),
    row("col2im", (2, 25, 21), output_size=(6, 7), **SPREAD).fails("multiple"),
    *(
        each
        for operator in (PLAIN, MODULATED)
        for each in [
            deformable(operator).types(WIDE),
            deformable(operator, groups=2, parts=2, batch=1, no_bias=True),
            deformable(operator, groups=2, parts=1, batch=3),
            deformable(operator, parts=3).fails("num_deformable_group"),
        ]
    ),
    # Offsets start as zeros, so all taps are where the derivative jumps.
    deformable(PLAIN, reach=0, parts=4).without("finite differences", "kinks"),
    row("Correlation", IMAGE, IMAGE).types(WIDE),
    row("Correlation", IMAGE, IMAGE, kernel_size=3, max_displacement=2, pad_size=3, stride1=2),
    row("Correlation", IMAGE, IMAGE, max_displacement=3, stride2=2, pad_size=2, is_multiply=False),
    row("Correlation", IMAGE, IMAGE, kernel_size=2).fails("odd"),
    row("Correlation", IMAGE, IMAGE, max_displacement=3).fails("span"),
]
