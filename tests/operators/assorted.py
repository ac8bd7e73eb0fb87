"""Small operators of `contrib`, and legacy ones."""

import numpy as np

from harness.rows import FLOATS, NUMBERS, constant, indices, positive, row, uniform

WIDE = "float32", "float64"
SURROGATE = "finite differences", "the gradient is not the derivative"
EDGES = constant([-0.75, -0.5, 0, 0, 0.25, 0.875])


def close(a, b, **parameters):
    return row("_contrib_allclose", constant(a), constant(b), **parameters).numpy_shapes()


def hawkes(marks=None, lengths=(5, 0, 3)):
    rates = positive((3, 2)), uniform((2,), 0.1, 0.9), positive((2,)), positive((3, 2))
    events = positive((3, 5)), marks or indices((3, 5), 2, dtype="int32"), constant(list(lengths))
    return row("_contrib_hawkesll", *rates, *events, uniform((3,), 10, 12)).without(
        "reference gradient", "1.9.1 leaves out the state and the times"
    )


def sparseness(data, average):
    return row("IdentityAttachKLSparseReg", data, constant(average), momentum=0.5, penalty=0.1)


ROWS = [
    row("_contrib_quadratic", (3, 4), a=2, b=-1.5, c=0.25).types(FLOATS).second_order(),
    row("_contrib_quadratic", (3, 4), a=2, b=-1, c=3).types("int32", "int64"),
    row("_contrib_quadratic", (0, 4), a=2).expect(lambda data: data),
    row("_contrib_round_ste", uniform((3, 4), -3, 3)).types(NUMBERS).without(*SURROGATE),
    row("_contrib_sign_ste", (3, 4)).types(NUMBERS).without(*SURROGATE),
    row("_contrib_gradientmultiplier", (3, 4), scalar=-2.5).types(NUMBERS).without(*SURROGATE),
    row("_contrib_index_array", (2, 3, 4)).types("float32", "int8"),
    row("_contrib_index_array", (2, 3, 4), axes=(-1, 0, 0)),
    row("_contrib_index_array", (2, 0)).expect(np.zeros((2, 0, 2), "int64")),
    row("_contrib_index_array", (2, 3), axes=(2,)).refused("axis"),
    row("_contrib_index_copy", (5, 3), constant([4, 0], "int32"), (2, 3))
    .types(NUMBERS)
    .second_order(),
    row("_contrib_index_copy", (4,), constant([2]), (1,)),
    row("_contrib_index_copy", [1, 2], constant([0, 0]), constant([5, 6])).expect([6, 2]),
    row("_contrib_index_copy", (5, 3), constant([5]), (1, 3)).refused("index_vector"),
    row("_contrib_index_copy", (5, 3), constant([1]), (2, 3)).fails("new_tensor"),
    row("fill_element_0index", (3, 4), (3,), indices((3,), 4)).without("symbol", "it has none"),
    row("fill_element_0index", (1, 4), (1,), constant([4])).refused("rhs"),
    row("_onehot_encode", indices((3,), 4), constant((3, 4))).without("symbol", "it has none"),
    row("_onehot_encode", indices((3,), 4), (2, 4)).fails("rhs"),
    close([1, 2, np.inf, np.nan], [1, 2.00001, np.inf, np.nan]).types(FLOATS),
    close([1, np.nan], [1, np.nan], equal_nan=False),
    *(close([10, 0], [8, 0], rtol=0.125, atol=atol).types("float32", "int32") for atol in (0.5, 1)),
    close([1], [np.inf]).expect(np.uint8(0)),
    close([1], [1, 2]).fails("shape"),
    row("_histogram", constant((20, 30)), bin_cnt=7, range=(-0.5, 0.75)).types(WIDE),
    row("_histogram", constant((50,)), bin_cnt=4, range=(0, 8)).types("int32", "uint8"),
    row("_histogram", constant([1, 2, 2]), bin_cnt=3, range=(2, 2)),
    row("_histogram", constant((50,)), EDGES).types(FLOATS),
    row("_histogram", constant([0, 0.875, np.nan]), EDGES).expect(
        lambda _, edges: (np.int64([0, 0, 0, 1, 1]), edges)
    ),
    row("_histogram", (5,), [1, 0]).refused("decrease"),
    row("_histogram", (5,), bin_cnt=3).fails("range"),
    row("_histogram", (5,), bin_cnt=3, range=(1, 0)).fails("range"),
    *(
        row("khatri_rao", *shapes).types(WIDE).without("reference gradient", "1.9.1 has none")
        for shapes in ([(3, 2)], [(3, 4), (2, 4)], [(2, 3), (1, 3), (4, 3)])
    ),
    row("khatri_rao", (3, 2), (2, 3)).fails("shape"),
    *(
        row("SVMOutput", (4, 5), indices((4,), 5, dtype=None), **parameters)
        .types(WIDE)
        .without(*SURROGATE)
        for parameters in ({}, {"use_linear": True, "margin": 0.5, "regularization_coefficient": 3})
    ),
    row("SVMOutput", (4, 5), constant((3,))).fails("label"),
    hawkes().types(WIDE),
    hawkes(constant(np.full((3, 5), 2, "int32"))).refused("marks"),
    hawkes(lengths=(6, 0, 0)).refused("valid_length"),
    sparseness(uniform((4, 3), 0.1, 0.9), uniform((3,), 0.1, 0.9)).train().without(*SURROGATE),
    sparseness((4, 3, 2), (3,)).refused("data"),
]
