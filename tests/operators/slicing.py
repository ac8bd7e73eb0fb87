"""Operators that take arrays apart and put them together."""

import numpy as np

from harness.rows import ALL_TYPES, NUMBERS, constant, row

BOX = (4, 5, 6)
IMAGE = (2, 2, 6, 7)
RANGES = [
    {"begin": (1,), "end": (3,)},
    {"begin": (None, 1, -4), "end": (None, 4, -1)},
    {"begin": (0, 1, 0), "end": (4, 5, 6), "step": (2, None, 4)},
    {"begin": (None, 3, -1), "end": (None, 0, None), "step": (-1, -2, -3)},
    {"begin": (-9, 9), "end": (9, -9), "step": (1, -1)},
]


def assigned(begin, end, step=None):
    """The shape of the part of BOX that a range selects."""
    return np.empty(BOX)[tuple(map(slice, begin, end, step or [None] * len(begin)))].shape


ROWS = [
    row("slice", BOX, begin=(1, 2), end=(3, 4)).types(ALL_TYPES).second_order(),
    *(row("slice", BOX, **each) for each in RANGES),
    row("slice", (400, 900), begin=(3, 5), end=(None, None), step=(1, 2)),
    row("slice", BOX, begin=(3,), end=(1,)).numpy_shapes(),
    row("slice", (0, 3), begin=(None, 1), end=(None, 3)),
    row("slice", BOX, begin=(1,), end=(None,), step=(2**63 - 1,)).expect(lambda data: data[1:2]),
    row("slice", BOX, begin=(0,), end=(2,), step=(0,)).fails("step"),
    row("slice", BOX, begin=(0, 0), end=(2,)).fails("end"),
    row("slice", (3,), begin=(0, 0), end=(1, 1)).fails("begin"),
    row("slice_axis", BOX, axis=1, begin=1, end=3).types(NUMBERS).second_order(),
    row("slice_axis", BOX, axis=-1, begin=-4, end=None),
    row("slice_axis", BOX, axis=0, begin=0, end=-1),
    row("slice_axis", BOX, axis=0, begin=2, end=9).fails("end"),
    row("slice_axis", BOX, axis=0, begin=3, end=2).fails("begin"),
    row("slice_axis", BOX, axis=0, begin=-9, end=2).fails("begin"),
    row("slice_axis", BOX, axis=3, begin=0, end=1).fails("axis"),
    row("slice_like", BOX, constant((2, 3, 4))).types(NUMBERS).second_order(),
    row("slice_like", BOX, (2, 9, 4), axes=(0, -1)),
    row("slice_like", BOX, (9, 3), axes=(1,)),
    row("slice_like", BOX, (2, 9, 4)).fails("shape_like"),
    row("slice_like", BOX, (2, 3)).fails("shape_like"),
    row("slice_like", BOX, (2, 3), axes=(2,)).fails("axes"),
    *(
        row("_slice_assign", BOX, assigned(**each), **each).without(
            "reference gradient", "1.9.1 has none"
        )
        for each in RANGES
    ),
    row("_slice_assign", BOX, (2, 5, 6), begin=(1,), end=(3,))
    .types(NUMBERS)
    .without("reference gradient", "1.9.1 has none"),
    row("_slice_assign", BOX, (3, 5, 6), begin=(1,), end=(3,)).fails("rhs"),
    *(
        row("_slice_assign_scalar", BOX, scalar=2.5, **each).without(
            "reference gradient", "1.9.1 has none"
        )
        for each in RANGES
    ),
    row("_slice_assign_scalar", BOX, scalar=3, begin=(1,), end=(3,))
    .types(NUMBERS)
    .without("reference gradient", "1.9.1 has none"),
    row("_slice_assign_scalar", [0, 0], scalar=3, begin=(1,), end=(2,))
    .types("bool")
    .expect([0, 1]),
    row("Crop", IMAGE, h_w=(3, 4), offset=(1, 2)),
    row("Crop", IMAGE, h_w=(3, 4), center_crop=True),
    row("Crop", IMAGE, (1, 1, 4, 2), offset=(2, 5)),
    row("Crop", IMAGE, (1, 1, 4, 2), center_crop=True),
    row("Crop", IMAGE, h_w=(7, 4)).fails("h_w"),
    row("Crop", IMAGE).fails("h_w"),
    row("Crop", IMAGE, h_w=(3, 4), offset=(4, 0)).fails("offset"),
    row("Crop", IMAGE, h_w=(3, 4), offset=(-1, 0)).refused("offset"),
    row("Crop", BOX, h_w=(1, 1)).fails("data"),
    row("Concat", (2, 3, 2), (2, 1, 2), (2, 2, 2)).types(NUMBERS).second_order(),
    row("Concat", (2, 3), (2, 1)).types("bool").expect(lambda *parts: np.hstack(parts)),
    row("Concat", (1, 3), (4, 3), dim=0),
    row("Concat", (2, 3, 1), (2, 3, 2), dim=-1),
    row("Concat", (2, 3)),
    row("Concat", (2, 40, 30, 30), (2, 90, 30, 30)),
    row("Concat", (2, 0), (2, 3)),
    row("Concat", (2, 3), (3, 3)).fails("shape"),
    row("Concat", (2, 3), (2, 3, 1)).fails("shape"),
    row("Concat", (2, 3), (2, 3), dim=2).fails("dim"),
    row("Concat", (2, 3), np.ones((2, 3), "int32")).fails("type"),
    row("_rnn_param_concat", (6,), (4,), (2,), dim=0).types("float32", "float16"),
    row("stack", (2, 3), (2, 3), (2, 3)).types(NUMBERS),
    *(row("stack", (2, 3), (2, 3), axis=axis) for axis in (1, 2, -1, -3)),
    row("stack", (2, 3)),
    row("stack", (), ()),
    row("stack", (2, 3), (3, 2)).refused("shape"),
    row("stack", (2, 3), (2, 3), axis=3).fails("axis"),
    row("SliceChannel", (2, 6, 2), num_outputs=3).types(NUMBERS).second_order(),
    row("SliceChannel", (2, 3, 4), num_outputs=2, axis=-1),
    row("SliceChannel", (2, 3, 4), num_outputs=3, squeeze_axis=True),
    row("SliceChannel", (2, 3), num_outputs=1, axis=0),
    row("SliceChannel", (2, 5), num_outputs=2).fails("num_outputs"),
    row("SliceChannel", (2, 4), num_outputs=2, squeeze_axis=True).fails("squeeze_axis"),
    row("SliceChannel", (2, 4), num_outputs=0).fails("num_outputs"),
    row("SliceChannel", (2, 4), num_outputs=2, axis=2).fails("axis"),
    row("_split_v2", (2, 6, 2), indices=(0, 1, 4)).types(NUMBERS),
    row("_split_v2", (2, 6), indices=(), sections=3, axis=-1),
    row("_split_v2", (7, 2), indices=(), sections=3, axis=0),
    row("_split_v2", (3, 2), indices=(0, 1, 2), axis=0, squeeze_axis=True),
    row("_split_v2", (2, 4), indices=(0, 2, 2)).numpy_shapes(),
    row("_split_v2", (2, 0), indices=(0, 1, 5)).numpy_shapes(),
    row("_split_v2", (2, 4), indices=(0, 3, 2)).fails("indices"),
    row("_split_v2", (2, 4), indices=(0, 5)).fails("indices"),
    row("_split_v2", (2, 4), indices=(0, 2), squeeze_axis=True).fails("squeeze_axis"),
    row("_split_v2", (2, 4), indices=()).refused("indices"),
]
