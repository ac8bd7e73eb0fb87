"""Operators that move elements to or from positions that another array holds."""

import numpy as np

from harness.rows import ALL_TYPES, FLOATS, NUMBERS, TYPE, constant, distinct, indices, row

SEQUENCES = (4, 3, 2)
CRASHES = "reference gradient", "it crashes 1.9.1"


def at(positions, dtype="float32"):
    return constant(np.array(positions, dtype))


def set_at(target, source, positions):
    result = target.copy()
    result[tuple(positions.astype(int))] = source
    return result


ROWS = [
    row("take", (5, 3), indices((2, 4), 5)).types(ALL_TYPES).second_order(),
    *(row("take", (5, 3), indices((4,), 5, dtype=dtype)) for dtype in NUMBERS),
    *(
        row("take", (3, 4, 5), indices((2, 3), 12, -12), axis=axis, mode=mode)
        for axis in (0, 1, -1)
        for mode in ("clip", "wrap")
    ),
    row("take", (5, 3), indices((4,), 5), mode="raise"),
    row("take", (5, 3), at([0.9, 3.5])),
    row("take", (500, 70), indices((3000,), 500)),
    row("take", (70, 500), indices((3000,), 500), axis=1),
    row("take", (5, 3), indices((0,), 5)),
    row("take", (5, 3), indices((), 5)),
    row("take", [1, 2, 3], at([np.nan, np.inf, -1e30])).expect([1, 3, 1]),
    row("take", (5, 3), at([1, 5]), mode="raise").fails("5"),
    row("take", (5, 3), at([1, -1]), mode="raise").fails("-1"),
    row("take", (5, 3), at([1]), axis=2).fails("axis"),
    row("take", (0, 3), at([0]), mode="wrap").refused("empty"),
    row("Embedding", indices((2, 6), 5), (5, 3), input_dim=5, output_dim=3, dtype=TYPE).types(
        NUMBERS
    ),
    row("Embedding", indices((9,), 8, -3, "int32"), (5, 3), input_dim=5, output_dim=3),
    row("Embedding", indices((40, 50), 300), (300, 100), input_dim=300, output_dim=100),
    row("Embedding", indices((2,), 5), (5, 4), input_dim=5, output_dim=3).fails("weight"),
    row("Embedding", indices((2,), 5), (5, 3), input_dim=0, output_dim=3).fails("input_dim"),
    row("pick", (4, 5), indices((4,), 5)).types(NUMBERS).second_order(),
    row("pick", (3, 4, 5), indices((4, 5), 3, dtype="int32"), axis=0),
    row("pick", (3, 4, 5), indices((3, 5), 9, -9), axis=1, keepdims=True),
    row("pick", (3, 4, 5), indices((3, 1, 5), 9, -9), axis=1, mode="wrap"),
    row("pick", (4, 5), indices((4, 1), 5), keepdims=True),
    row("pick", (5,), indices((1,), 5)),
    row("pick", (4, 5), indices((4,), 5), axis=None).fails("axis"),
    row("pick", (4, 5), indices((4,), 5), axis=2).fails("axis"),
    row("pick", (4, 5), indices((3,), 5)).refused("index"),
    row("pick", (3, 2), indices((0,), 2)).refused("index"),
    row("batch_take", (4, 5), indices((4,), 7, -2, "int32"))
    .types(NUMBERS)
    .without("reference gradient", "1.9.1 has none"),
    row("batch_take", (4, 5), indices((3,), 5, dtype="int32")).fails("indices"),
    row("batch_take", (4, 5), indices((4,), 5)).fails("int32"),
    row("one_hot", indices((2, 3), 6, -2), depth=4, dtype=TYPE).types(NUMBERS),
    row("one_hot", indices((5,), 3, dtype="int64"), depth=3, on_value=2.5, off_value=-1),
    row("one_hot", indices((2,), 3), depth=0).numpy_shapes(),
    row("one_hot", indices((2,), 3), depth=-1).fails("depth"),
    row("gather_nd", (4, 5, 3), indices((2, 6), 4)).types(ALL_TYPES).second_order(),
    row("gather_nd", (4, 5), indices((2, 3, 2), 4, -4, "int32")).without(*CRASHES),
    row("gather_nd", (4, 5), indices((1, 3), 4, dtype="int64")),
    row("gather_nd", (4, 5), at([[0, 4]])).fails("4"),
    row("gather_nd", (4, 5), indices((3, 2), 4)).fails("indices"),
    row("gather_nd", (4, 5), indices((2,), 4)).fails("indices"),
    row("scatter_nd", (3, 2), at([[0, 3, 1], [2, 0, 2]]), shape=(4, 3, 2)).types(NUMBERS),
    row("scatter_nd", (2, 2), at([[[4, 0], [1, 2]]], "int32"), shape=(5,)),
    row("scatter_nd", [1, 2, 3], at([[1, 0, 1]]), shape=(3,))
    .expect([2, 3, 0])
    .without("finite differences", "as in 1.9.1, an overwritten element gets a gradient too"),
    row("scatter_nd", [1], at([[-1]]), shape=(3,)).expect([0, 0, 1]),
    row("scatter_nd", (1,), at([[500000000]]), shape=(3,)).refused("500000000"),
    row("scatter_nd", (3,), at([[0, 1]]), shape=(3,)).fails("data"),
    row("_scatter_set_nd", (4, 3), (2, 3), at([[3, -4]]), shape=(4, 3))
    .types(ALL_TYPES)
    .expect(set_at),
    row("_scatter_set_nd", (4, 3), (2,), at([[3, 0], [1, 2]], "int32"), shape=(4, 3)).expect(
        set_at
    ),
    row("_scatter_set_nd", (4,), (1,), at([[6]]), shape=(4,)).refused("6"),
    row("_scatter_set_nd", (4,), (1,), at([[0]]), shape=(5,)).fails("lhs"),
    row("_ravel_multi_index", indices((3, 5), 3, dtype=None), shape=(3, 4, 5)).types(NUMBERS),
    row("_ravel_multi_index", indices((2, 5), 4), shape=(-1, 4)),
    row("_ravel_multi_index", indices((2, 5), 3), shape=(3, 4, 5)).fails("data"),
    row("_ravel_multi_index", at([[1], [4]]), shape=(3, 4)).refused("4"),
    row("_ravel_multi_index", at([[99], [1]], "uint8"), shape=(100, 4)).refused("397"),
    row("_unravel_index", indices((5,), 24, dtype=None), shape=(2, 3, 4)).types(NUMBERS),
    row("_unravel_index", indices((2, 3), 24), shape=(6, 4)).expect(
        lambda flat: np.float32(np.unravel_index(flat.astype(int), (6, 4)))
    ),
    row("_unravel_index", indices((5,), 24), shape=(-1, 4)),
    *(row("_unravel_index", at([3, 24, 99]), shape=(rows, 4)) for rows in (0, 6, 2**63 - 1)),
    row("_unravel_index", at([-1]), shape=(6, 4)).refused("-1"),
    row("_unravel_index", at([1]), shape=(6, 0)).refused("shape"),
    row("_unravel_index", at([1])).fails("shape"),
    *(
        each
        for operator in ("SequenceMask", "SequenceLast", "SequenceReverse")
        for each in [
            row(operator, SEQUENCES, at([1, 4, 2]), use_sequence_length=True).types(FLOATS),
            row(operator, SEQUENCES, at([3, 1, 4], "int32"), use_sequence_length=True),
            row(operator, (4, 3, 2, 2), at([2, 2, 3]), use_sequence_length=True).types("int32"),
            row(operator, SEQUENCES, at([1, 2]), use_sequence_length=True).refused("length"),
            row(operator, SEQUENCES, axis=2).fails("axis"),
            row(operator, (4,)).fails("data"),
        ]
    ),
    row("SequenceMask", SEQUENCES, at([1, 3, 0, 2]), use_sequence_length=True, axis=1, value=-2),
    row("SequenceMask", (4, 3), at([1, 9, 0]), use_sequence_length=True, value=7),
    row("SequenceMask", (0, 2, 2), at([0, 0]), use_sequence_length=True).expect(lambda x, _: x),
    row("SequenceLast", SEQUENCES, at([1, 3, 1, 2]), use_sequence_length=True, axis=1),
    row("SequenceLast", (4, 3), at([1, 3, 4]), use_sequence_length=True),
    *(row("SequenceLast", SEQUENCES, axis=axis).without(*CRASHES) for axis in (0, 1)),
    row("SequenceMask", SEQUENCES),
    row("SequenceReverse", SEQUENCES),
    row("SequenceLast", SEQUENCES, at([1, 5, 1]), use_sequence_length=True).refused("5"),
    row("SequenceLast", SEQUENCES, at([1, 0, 1]), use_sequence_length=True).refused("0"),
    row("SequenceReverse", SEQUENCES, at([1, 5, 1]), use_sequence_length=True).refused("5"),
    row("SequenceReverse", [[[1], [2]], [[3], [4]]], at([0, 2]), use_sequence_length=True).expect(
        [[[1], [4]], [[3], [2]]]
    ),
    row("sort", distinct((3, 7))).types(NUMBERS).expect(np.sort).second_order(),
    *(row("sort", distinct((3, 4, 5)), axis=axis, is_ascend=False) for axis in (0, 1, None)),
    row("sort", distinct((300, 200)), axis=1),
    row("sort", [2, np.nan, -np.inf, 1])
    .expect([-np.inf, 1, 2, np.nan])
    .without("finite differences", "the values are not finite"),
    row("sort", (2, 0)).expect(lambda data: data),
    row("sort", (2, 3), axis=2).fails("axis"),
    row("argsort", distinct((3, 7))).types(NUMBERS).expect(lambda data: np.float32(data.argsort())),
    *(row("argsort", distinct((4, 5)), axis=0, dtype=dtype) for dtype in ("int32", "float16")),
    row("argsort", distinct((4, 5)), axis=None, is_ascend=False),
    row("argsort", constant([1, 0, 1, -0.0])).expect([1, 3, 0, 2]),
    row("argsort", constant([1, 0, 1, 0]), is_ascend=False).expect([0, 2, 1, 3]),
    row("argsort", (300,), dtype="uint8").refused("dtype"),
    *(
        row("topk", distinct((3, 6, 4)), axis=axis, k=2, ret_typ=kind, is_ascend=axis == 0)
        for kind in ("value", "indices", "both", "mask")
        for axis in (0, 1, -1, None)
    ),
    row("topk", distinct((3, 7)), k=3, ret_typ="both", dtype="int32").types(NUMBERS),
    row("topk", distinct((3, 7))).second_order(),
    row("topk", distinct((3, 7)), k=0, ret_typ="value"),
    row("topk", distinct((40, 3000)), k=5, ret_typ="both"),
    row("topk", (3, 7), k=8).fails("k"),
]
