"""The operators of `mx.np` that make, reshape, move and find elements, and the classic `diag`."""

import numpy as np

from harness.rows import ALL_TYPES, INTEGERS, NUMBERS, TYPE, WRONG_GRADIENT, constant, distinct, row

WIDE = ("float32", "float64")
NO_GRADIENT = "reference gradient", "1.9.1 has none"
GUESSES = "reference symbol", "1.9.1 gives an output a shape before it knows all the inputs"


def whole(data):
    return constant(np.array(data, "int64"))


def mask(data):
    return constant(np.array(data, bool))


def padded(shape, widths, mode):
    return row("_npi_pad", distinct(shape), pad_width=widths, mode=mode).expect(
        lambda x: np.pad(x, widths, mode)
    )


def assigned(marks, *value, start_axis=0, **scalar):
    """1.9.1 runs these only in place, so test_numpy.py compares them with it."""

    def expected(data, marks, value=scalar.get("value")):  # noqa: B008
        result = data.copy()
        result[(slice(None),) * start_axis + (marks,)] = value
        return result

    name = "_npi_boolean_mask_assign_" + ("scalar" if scalar else "tensor")
    return row(name, (2, 3, 2), mask(marks), *value, start_axis=start_axis, **scalar).expect(
        expected
    )


ROWS = [
    # Creation
    row("_npi_arange", start=1, stop=7, step=2, dtype=TYPE).types(NUMBERS),
    row("_npi_arange", start=3, stop=1),
    row("_npi_eye", N=3, M=None, dtype=TYPE).types(NUMBERS),
    row("_npi_eye", N=2, M=4, k=1),
    row("_npi_eye", N=2, M=0),
    row("_npi_eye", N=-1, M=None).fails("negative"),
    row("_npi_identity", shape=(3, 3), dtype=TYPE).types(NUMBERS),
    row("_npi_full_like", (2, 3), fill_value=2).types(ALL_TYPES),
    row("_npi_full_like", (2, 3), fill_value=2.5, dtype="int32"),
    *(
        row(f"_npi_{name}", M=length, dtype=TYPE).types(WIDE).tolerance(float64=1e-6)
        for name in ["hanning", "hamming", "blackman"]
        for length in [-1, 1, 6]
    ),
    row("_npi_logspace", start=0, stop=2, num=4, dtype=TYPE).types(WIDE, "int32"),
    row("_npi_logspace", start=1, stop=-1, num=3, endpoint=False, base=2),
    row("_npi_indices", dimensions=(2, 1, 3), dtype=TYPE).types(NUMBERS),
    row("_npi_indices", dimensions=(0, 2)),
    row("_npi_diag_indices_from", (2, 2, 2)),
    row("_npi_diag_indices_from", (2, 3)).fails("one length"),
    # Shapes
    row("_np_copy", (2, 3)).types(ALL_TYPES),
    row("_np_reshape", (2, 3), newshape=(3, -1)).types(ALL_TYPES),
    row("_np_reshape", (1, 1), newshape=()),
    row("_np_reshape", (0, 3), newshape=(3, 0)),
    row("_np_reshape", (2, 3), newshape=(4,)).fails("elements"),
    row("_np_reshape", (2, 3), newshape=(6,), order="F").refused("order"),
    *(
        row("_npx_reshape", (1, 3, 4), newshape=shape)
        for shape in [(-2, -5), (-3, -1, -2), (-2, -6, 1, -1, -4), -1]
    ),
    row("_npx_reshape", (2, 3, 4), newshape=(-4, 2, -1, -6), reverse=True),
    row("_npx_reshape", (2, 3), newshape=(-3, -1)).fails("does not fit"),
    row("_np_squeeze", (1, 1)),
    row("_np_squeeze", (1, 2, 1), axis=-1),
    row("_np_squeeze", (), axis=0),
    row("_np_squeeze", (2,), axis=0).fails("length"),
    *(
        row(f"_np_atleast_{rank}d", (), (2,), (2, 3), (1, 2, 3))
        .without(*NO_GRADIENT)
        .without(*GUESSES)
        for rank in [1, 2, 3]
    ),
    row("_npi_broadcast_to", (2, 1), shape=(3, -2, 4)).types(ALL_TYPES).second_order(),
    row("_npi_broadcast_to", (), shape=(2, 0)),
    row("_npi_broadcast_to", (2, 1), shape=(3, 3)).fails("broadcast"),
    # Order
    row("_np_transpose", (2, 3, 4)).types(NUMBERS),
    row("_np_transpose", (2, 3, 4), axes=(1, -1, 0)),
    row("_np_transpose", ()),
    row("_np_transpose", (2, 2), axes=(0, 0)).fails("once"),
    row("_np_moveaxis", (2, 3, 4), source=(0, 1), destination=(-1, 0)),
    row("_np_moveaxis", (2, 3), source=(0, 1), destination=(0,)).fails("entries"),
    row("_npi_flip", (2, 3, 4), axis=(0, 2)).types(NUMBERS),
    row("_npi_flip", (2, 3), axis=None),
    row("_npi_flip", (2, 3), axis=-1).expect(np.fliplr),
    *(row("_npi_rot90", (2, 3, 4), k=k, axes=(2, 0)) for k in [0, 2]),
    *(row("_npi_rot90", (2, 3, 4), k=k, axes=(2, 0)).without(*WRONG_GRADIENT) for k in [-1, 1]),
    row("_npi_rot90", (2, 3), axes=(0, 0)).fails("twice"),
    row("_np_roll", (2, 3), shift=4).types(NUMBERS),
    row("_np_roll", (2, 3, 4), shift=(1, -5), axis=(0, -1)).second_order(),
    row("_np_roll", (2, 3), shift=1, axis=(0, 1)),
    row("_np_roll", (0, 3), shift=1, axis=0).expect(lambda x: x),
    row("_np_roll", (2, 3), shift=(1, 2)).fails("shift"),
    # Joining and splitting
    row("_npi_concatenate", (2, 3), (1, 3), (0, 3)).types(ALL_TYPES),
    row("_npi_concatenate", (2, 3), (2, 1), axis=-1),
    row("_npi_concatenate", (2, 3), (4,), axis=None),
    row("_npi_concatenate", (2, 3), (3, 2)).fails("shape"),
    row("_npi_stack", (2, 3), (2, 3), axis=-1).types(NUMBERS),
    row("_npi_stack", (), ()),
    row("_npi_vstack", (3,), (2, 3)).types(NUMBERS),
    row("_npi_hstack", (2,), (3,)),
    row("_npi_hstack", (2, 1), (2, 3)),
    row("_npi_column_stack", (2,), (2, 3)),
    row("_npi_dstack", (2, 3), (2, 3, 2)),
    row("_npi_dstack", (2,), (2,)),
    row("_npi_hsplit", (2, 4), indices=(0, 1, 3)),
    row("_npi_hsplit", (4,), indices=(), sections=2),
    row("_npi_dsplit", (2, 1, 4), indices=(), axis=2, sections=2),
    row("_npi_dstack", (2, 3), (2, 3), dim=0),
    row("_npi_hstack", (2, 1), (2, 3), dim=0),
    # Diagonals
    *(
        row(name, shape, k=k).types(NUMBERS if k == 0 else "float32")
        for name in ["diag", "_np_diag", "_np_diagflat", "_npi_tril"]
        for shape in [(3,), (3, 4)]
        for k in [-1, 0, 2]
    ),
    row("diag", (2, 3, 4), k=1, axis1=2, axis2=0).second_order(),
    row("diag", (2, 3), k=3).numpy_shapes(),
    row("_np_diag", (2, 3), k=5),
    row("_np_diag", (2, 2, 2)).fails("3 axes"),
    row("_npi_tril", (2, 3, 3), k=-1),
    *(
        each
        for name in ["_np_diagonal", "_np_trace"]
        for each in [
            row(name, (3, 4)).types(NUMBERS),
            row(name, (3, 2, 4), offset=-1, axis1=-1, axis2=0),
            row(name, (3,)).fails("too few"),
        ]
    ),
    # Borders
    row("_npi_pad", (2, 3), pad_width=((1, 0), (2, 1)), constant_value=3).types(NUMBERS),
    *(
        padded(shape, widths, mode)
        for mode in ["edge", "reflect", "symmetric", "maximum", "minimum"]
        for shape, widths in [((3,), (7, 1)), ((2, 1, 3), ((1, 0), (2, 2), (0, 4)))]
    ),
    row("_npi_pad", (2,), pad_width=(-1, 1)).refused("negative"),
    row("_npi_pad", (0,), pad_width=(1, 1), mode="edge").refused("empty"),
    # Differences and polynomials
    row("_npi_diff", (2, 4)).types(NUMBERS),
    row("_npi_diff", (4, 2), n=2, axis=0).second_order(),
    row("_npi_diff", (3,), n=0),
    row("_npi_diff", (3,), n=5).without("reference gradient", "1.9.1 leaves it unwritten"),
    row("_npi_diff", (3,), n=-1).fails("negative"),
    row("_npi_ediff1d", (2, 3)).types(NUMBERS),
    row("_npi_ediff1d", (4,), (2, 2), to_end_arr_given=True, to_begin_scalar=3),
    row("_npi_ediff1d", (4,), (1,), (2,), to_begin_arr_given=True, to_end_arr_given=True),
    row("_npi_polyval", (4,), (2, 3)).types(WIDE, "int32").second_order(),
    row("_npi_polyval", (0,), (2,)).expect([0, 0]),
    row("_npi_polyval", (2, 2), (2,)).fails("vector"),
    # Editing
    row("_npi_delete", (2, 3), int_ind=-2).types(NUMBERS).without(*NO_GRADIENT),
    row("_npi_delete", (2, 6), start=5, step=-2, axis=1).without(*NO_GRADIENT),
    row("_npi_delete", (4, 2), whole([0, 2, 0]), axis=0).data_dependent().without(*NO_GRADIENT),
    row("_npi_delete", (4,), whole([-1])).data_dependent().expect(lambda x, _: x[:-1]),
    row("_npi_delete", (3,), mask([1, 0, 1])).data_dependent().expect(np.delete),
    row("_npi_delete", (3,), int_ind=3).fails("index 3"),
    row("_npi_delete", (3,), whole([7, 1, 3])).data_dependent().without(*NO_GRADIENT),
    row("_npi_insert_scalar", (2, 3), val=5, int_ind=-1).types(NUMBERS).without(*NO_GRADIENT),
    row("_npi_insert_scalar", (2, 3), (2,), int_ind=1, axis=1)
    .without(*NO_GRADIENT)
    .without(*GUESSES),
    row("_npi_insert_scalar", (3,), val=1, int_ind=4).fails("position 4"),
    row("_npi_insert_slice", (2, 4), (2, 1), start=3, step=-2, axis=1)
    .without(*NO_GRADIENT)
    .without(*GUESSES),
    row("_npi_insert_tensor", (3, 2), (3, 2), whole([3, 0, 0]), axis=0).without(*NO_GRADIENT),
    row("_npi_insert_tensor", (2, 2), (2,), whole(1), axis=1).expect(
        lambda x, values, at: np.insert(x, at, values, 1)
    ),
    row("_npi_insert_tensor", (3,), whole([9, 0]), val=1).refused("position 9"),
    assigned([1, 0], value=7).types(ALL_TYPES),
    assigned([1, 0, 1], value=7, start_axis=1),
    assigned([[1, 0, 1], [0, 0, 1]], (3, 2)).types(ALL_TYPES).second_order(),
    assigned([[1, 0, 1], [0, 0, 1]], (2,)),
    assigned([1, 0, 1], (2, 2, 1), start_axis=1),
    assigned([0, 0], (0, 3, 2)),
    row("_npi_boolean_mask_assign_tensor", (3,), mask([1, 1, 1]), (2,), start_axis=0).refused(
        "3 marks"
    ),
    row("_npi_boolean_mask_assign_scalar", (3,), mask([1, 1]), value=1, start_axis=0).fails("mask"),
    # Searching
    row("_npx_nonzero", [[0, 1, 1], [1, 0, 1]]).types(ALL_TYPES).data_dependent(),
    row("_npx_nonzero", ()).data_dependent(),
    row("_npx_nonzero", [0, 0]).data_dependent(),
    row("_npi_unique", [[3, 1], [0, 3]]).types(NUMBERS).data_dependent(),
    *(
        row(
            "_npi_unique",
            [[3, -1, 3], [1, 3, 1], [3, -1, 3]],
            return_index=True,
            return_inverse=True,
            return_counts=True,
            axis=axis,
        ).data_dependent()
        for axis in [None, 0, -1]
    ),
    row("_npi_unique", (0,), return_counts=True).data_dependent(),
    row("_npi_unique", [np.nan, 1, -0.0, np.nan, 0]).data_dependent().expect(np.unique),
    row("_npi_bincount", [3, 0, 3], minlength=2).types(INTEGERS).data_dependent(),
    row("_npi_bincount", whole([3, 0, 3]), constant((3,)), minlength=6, has_weights=True)
    .types(WIDE, "int32")
    .data_dependent(),
    row("_npi_bincount", [1, -1]).types("int32").fails("negative"),
    row("_npi_share_memory", (2,), (2,)),
    row("_npx_constraint_check", mask([1, 1])),
    row("_npx_constraint_check", mask([1, 0]), msg="too low").fails("too low"),
]
