"""Operators that give the same elements another shape."""

import numpy as np

from harness.rows import ALL_TYPES, NUMBERS, constant, row

ROWS = [
    row("Reshape", (2, 3, 4), shape=(4, 6)).types(ALL_TYPES).second_order(),
    *(
        row("Reshape", (2, 3, 4), shape=shape, reverse=reverse)
        for shape in [(-1,), (0, -1), (-1, 0), (-2,), (2, -2, 1), (-3, 0), (0, -3), (6, 1, -1)]
        for reverse in (False, True)
        if (shape, reverse) != ((2, -2, 1), True)
    ),
    row("Reshape", (2, 3, 4), shape=(-4, 1, 2, -2)),
    row("Reshape", (2, 3, 4), shape=(0, 0, -4, -1, 2)),
    row("Reshape", (2, 3, 4), shape=(0, 0, -4, 2, -1)),
    row("Reshape", (2, 3, 4), shape=(-2, 2, -1, -4), reverse=True),
    row("Reshape", (2, 3, 4), target_shape=(0, 4)),
    row("Reshape", (2, 3, 4), target_shape=(7, 0, 2), keep_highest=True),
    row("Reshape", (2, 0, 4), shape=(0, 0, 2, 2)),
    row("Reshape", (), shape=(1, -1)),
    row("Reshape", (2, 3), shape=(4, 2)).refused("shape"),
    row("Reshape", (2, 3), shape=(-1, -1)).fails("-1"),
    row("Reshape", (2, 3), shape=(4, -1)).refused("shape"),
    row("Reshape", (2, 3), shape=(0, 0, 0)).fails("shape"),
    row("Reshape", (2, 3), shape=(0, -3)).fails("shape"),
    row("Reshape", (2, 3), shape=(-4, 3, -1, 0)).fails("shape"),
    row("Reshape", (2, 3), shape=(-5, 6)).refused("-5"),
    row("Reshape", (2, 4), shape=(0, -4, -1, 0)).refused("shape"),
    row("Reshape", (2, 4), shape=(2**40, 2**40, -1)).refused("shape"),
    row("Flatten", (2, 3, 4)).types(NUMBERS).second_order(),
    row("Flatten", (5,)),
    row("Flatten", (0, 3, 2)),
    row("Flatten", ()).refused("data"),
    row("expand_dims", (2, 3), axis=1).types(ALL_TYPES),
    *(row("expand_dims", (2, 3), axis=axis) for axis in (0, 2, -1, -3)),
    row("expand_dims", (), axis=0),
    row("expand_dims", (2, 3), axis=3).fails("axis"),
    row("expand_dims", (2, 3), axis=-4).fails("axis"),
    row("squeeze", (1, 3, 1, 2)).types(NUMBERS),
    *(row("squeeze", (1, 3, 1, 2), axis=axis) for axis in (0, -2, (0, 2))),
    row("squeeze", (1, 1)),
    row("squeeze", (1, 1)).numpy_shapes(),
    row("squeeze", (1, 0, 2)).expect(np.zeros((0, 2), "float32")),
    row("squeeze", (1, 3), axis=1).fails("axis"),
    row("squeeze", (1, 3), axis=2).fails("axis"),
    row("_np_squeeze", (1, 3), axis=(0, 0)),
    row("reshape_like", (2, 6), (3, 4)).types(NUMBERS),
    row("reshape_like", (2, 6), constant((3, 4), "int32")),
    row("reshape_like", (6, 5), (3, 2, 4), lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2),
    row("reshape_like", (5, 6), (4, 3, 2), lhs_begin=-1, rhs_begin=1),
    row("reshape_like", (2, 6), (5,)).fails("shape"),
    row("reshape_like", (2, 6), (12,), lhs_begin=3).fails("lhs_begin"),
    row("shape_array", (2, 3, 4)).types(NUMBERS),
    row("shape_array", (2, 0)),
    row("size_array", (2, 3, 4)).types(NUMBERS),
    row("size_array", (2, 0)),
]
