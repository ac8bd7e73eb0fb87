"""Element-wise operators."""

import numpy as np

from harness.rows import (
    ALL_TYPES,
    FLOATS,
    NUMBERS,
    TYPE,
    constant,
    indices,
    positive,
    row,
    uniform,
    values,
)

NAN, INF = float("nan"), float("inf")
SHAPE = (3, 13)
LARGE = (3, 170, 131)
"""Several tasks, none of which starts on a row."""
SOME = (*FLOATS, "int32")
SPECIAL = constant([NAN, INF, -INF, 0, -0.0, 1, -1])
INSIDE = uniform(SHAPE, -0.9, 0.9)

SMOOTH = {
    **dict.fromkeys(
        ["exp", "expm1", "sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh", "arcsinh"], SHAPE
    ),
    **dict.fromkeys(["degrees", "radians", "erf", "sigmoid", "softsign"], SHAPE),
    **dict.fromkeys(["reciprocal", "sqrt", "rsqrt", "cbrt", "rcbrt"], positive(SHAPE)),
    **dict.fromkeys(["log", "log2", "log10", "log1p"], positive(SHAPE)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh", "erfinv"], INSIDE),
    "arccosh": uniform(SHAPE, 1.2, 4),
}
ROUNDING = ["ceil", "floor", "trunc", "fix", "round", "rint", "sign"]
COMPARISONS = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
COMPARISONS += ["logical_and", "logical_or", "logical_xor"]
WITH_SCALAR = ["plus", "minus", "rminus", "mul", "div", "rdiv", "mod", "rmod"]
WITH_SCALAR += ["maximum", "minimum", "hypot", "power", "rpower"]
TIES = indices(SHAPE, 3, dtype=None)
PAIRS = [
    ((2, 3, 4), (3, 1)),
    ((2, 1, 4, 1), (1, 3, 1, 5)),
    ((1,), (2, 3)),
    ((), (2, 3)),
    ((2, 1, 3, 1, 2, 1), (2, 1, 2, 1, 2)),
    ((2, 0, 3), (1, 3)),
]
LARGE_PAIRS = [
    (LARGE, (170, 1)),
    (LARGE, (3, 1, 131)),
    ((3, 1, 1), LARGE),
    ((30000, 3), (3,)),
    ((40, 1), (1, 2500)),
]


def against_float32(made):
    """For float64 too, 1.9.1 computes some functions with constants of float32 precision."""
    coarse = {"degrees", "radians", "erf", "erfinv", "gamma", "gammaln", "LeakyReLU"}
    return made.tolerance(float64=5e-6) if made.operator in coarse else made


def leaky(data, slopes):
    return np.where(data > 0, data, data * slopes)


def has_random_slopes(outputs, inputs):
    output, slopes = outputs
    assert 0.125 <= slopes.min() < 0.14 and 0.32 < slopes.max() <= 0.334
    np.testing.assert_allclose(output, leaky(inputs[0], slopes), 1e-6)


ROWS = [
    *(
        against_float32(row(name, data).types(FLOATS)).second_order()
        for name, data in SMOOTH.items()
    ),
    *(row(name, SPECIAL) for name in [*SMOOTH, "abs", "relu", "logical_not"] if name != "erfinv"),
    *(row(name, [1, 2, 7]).types("int32", "int64") for name in ["exp", "sqrt", "log", "gamma"]),
    *(row(name, SHAPE).types(NUMBERS) for name in ["abs", "negative", "square", "relu"]),
    *(row(name, SHAPE).second_order() for name in ["square", "relu"]),
    *(row(name, uniform(SHAPE, -5, 5)).types(SOME) for name in ROUNDING),
    *(row(name, constant([0.5, 1.5, 2.5, -0.5, -1.5, NAN, INF])) for name in ROUNDING),
    *(against_float32(row(name, positive(SHAPE)).types(FLOATS)) for name in ["gamma", "gammaln"]),
    *(row(name, [-0.5, -2.3, 20]) for name in ["gamma", "gammaln"]),
    row("erfinv", constant([-1, 1, 2, 0])),
    row("logical_not", TIES).types(NUMBERS),
    row("exp", LARGE).types(FLOATS),
    row("exp", (0, 3)),
    row("exp", ()),
    row("hard_sigmoid", uniform(SHAPE, -4, 4)).types(FLOATS),
    row("hard_sigmoid", SHAPE, alpha=0.9, beta=0.3),
    row("hard_sigmoid", SHAPE).types("int32").fails("int32"),
    row("_contrib_div_sqrt_dim", (2, 3, 5)).types(FLOATS),
    # Two operands
    *(
        row(name, SHAPE, positive(SHAPE)).types(NUMBERS)
        for name in ["elemwise_add", "elemwise_sub", "elemwise_mul", "elemwise_div", "_maximum"]
    ),
    *(row(name, SHAPE, positive(SHAPE)).types(SOME) for name in ["_minimum", "_mod", "_hypot"]),
    row("_grad_add", SHAPE, SHAPE).without("reference gradient", "1.9.1 has none"),
    row("_power", positive(SHAPE), SHAPE).types(FLOATS).second_order(),
    row("_power", [3, -2, 7], [4, 3, 0]).types("int32", "int64"),
    *(row(f"_{name}", TIES, TIES).types(SOME) for name in COMPARISONS),
    *(row(f"broadcast_{name}", TIES, indices((13,), 3)) for name in COMPARISONS),
    *(row(f"_{name}_scalar", TIES, scalar=1).types(SOME) for name in COMPARISONS),
    *(
        row(f"broadcast_{name}", positive((2, 1, 4)), positive((3, 1))).types(SOME[::3])
        for name in ["add", "sub", "mod", "maximum", "minimum"]
    ),
    *(
        row(f"broadcast_{name}", positive((2, 1, 4)), positive((3, 1))).second_order()
        for name in ["mul", "div", "power", "hypot"]
    ),
    *(row("broadcast_mul", *pair) for pair in PAIRS[:-2]),
    *(row("broadcast_mul", *pair).expect(np.multiply) for pair in PAIRS[-2:]),
    *(
        row("broadcast_sub", *map(constant, pair)).types("float32", "float16", "int8")
        for pair in LARGE_PAIRS
    ),
    row("broadcast_add", (2, 3), (2,)).fails(r"\(2,3\) and \(2,\)"),
    row("broadcast_add", (2,), constant((2,), "float64")).fails("float64"),
    row("elemwise_add", (2, 3), (1, 3)).fails("rhs"),
    row("elemwise_div", [8, 9], [2, 0]).types("int32", "uint8").expect([4, 0]),
    row("elemwise_div", [-(2**63)], [-1]).types("int64").expect([-(2**63)]),
    row("elemwise_add", [2**62 + 1], [2]).types("int64"),
    row("_mod", constant([5, -5, 5, -5, 4, 3]), constant([3, 3, -3, -3, -2, 0])).types(SOME),
    *(row(name, constant([NAN, 1]), constant([1, NAN])) for name in ["_maximum", "_minimum"]),
    *(
        row(name, [1, 2], [1, 2]).without("finite differences", "a tie has no derivative")
        for name in ["_maximum", "_minimum"]
    ),
    # A scalar operand
    *(
        row(f"_{name}_scalar", positive(SHAPE), scalar=1.25 + (name[0] == "r")).types(SOME)
        for name in WITH_SCALAR
    ),
    row("_power_scalar", SHAPE, scalar=2).second_order(),
    row("_rdiv_scalar", positive(SHAPE), scalar=2).second_order(),
    row("_mul_scalar", LARGE, scalar=3).types("float32", "int64"),
    row("_mul_scalar", SHAPE, scalar=2.5, is_int=False).types("int32", "bool"),
    row("_plus_scalar", SHAPE, scalar=2).types("bool"),
    row("_equal_scalar", [0.1, 0.2], scalar=0.1).types(FLOATS),
    row("_div_scalar", [8], scalar=0).types("int32").expect([0]),
    row("clip", SHAPE, a_min=-0.5, a_max=2.5).types(NUMBERS),
    row("clip", SHAPE, a_min=-0.5, a_max=0.5).second_order(),
    row("clip", SPECIAL, a_min=3, a_max=1),
    row("smooth_l1", uniform(SHAPE, -2, 2), scalar=1.5).types(FLOATS),
    row("smooth_l1", uniform(SHAPE, -2, 2), scalar=1.5, is_int=True),
    # Other numbers of inputs
    *(row("add_n", *[SHAPE] * count).types(SOME) for count in (1, 2, 5)),
    row("add_n", LARGE, LARGE, LARGE),
    row("add_n", (2,), (2,), (3,)).fails("shape"),
    row("where", TIES, SHAPE, SHAPE).types(NUMBERS),
    row("where", indices((3,), 2, dtype="int32"), (3, 2, 4), (3, 2, 4)).second_order(),
    row("where", indices(LARGE[:1], 2), LARGE, LARGE),
    row("where", constant([0.5, 0], "float32"), [2**62 + 1, 1], [2, 3]).types("int64"),
    row("where", np.array([True, False]), [1, 2], [3, 4]).expect([1, 4]),
    row("where", TIES, (3, 2), (3, 2)).fails("shape"),
    # Types
    *(
        row("Cast", uniform(SHAPE, 0, 9), dtype=dtype)
        .types(ALL_TYPES)
        .without("finite differences", "a step is lost in the rounding")
        for dtype in ["float32", "float16"]
    ),
    row("Cast", uniform(SHAPE, 0, 9), dtype="float64").types(ALL_TYPES),
    *(row("Cast", constant(uniform(SHAPE, 0, 9)), dtype=d).types(ALL_TYPES) for d in ALL_TYPES[3:]),
    row("Cast", constant(uniform(LARGE, -99, 99)), dtype="int32"),
    row("Cast", [0.25, 0, -3], dtype="bool").without("gradient", "the result is boolean"),
    row("Cast", SHAPE, dtype=TYPE).second_order(),
    row("amp_cast", SHAPE, dtype="float64").types(SOME),
    row("amp_multicast", SHAPE, (2,), num_outputs=2).without(
        "reference symbol", "1.9.1 picks the common type before it knows all the inputs'"
    ),
    row(
        "amp_multicast", SHAPE, constant((2,), "float16"), values([1], "int32"), num_outputs=3
    ).expect(lambda wide, narrow, whole: (wide, narrow.astype(wide.dtype), whole)),
    row(
        "amp_multicast", constant(SHAPE), constant((2,), "float16"), num_outputs=2, cast_narrow=True
    ).expect(lambda wide, narrow: (wide.astype("float16"), narrow)),
    # Activations
    *(
        row("Activation", uniform(SHAPE, -4, 4), act_type=kind).types(FLOATS).second_order()
        for kind in ["relu", "sigmoid", "tanh", "softrelu", "softsign"]
    ),
    row("Activation", constant([NAN, -1, 2]), act_type="relu").expect([NAN, 0, 2]),
    row("Activation", [-200, 200], act_type="softrelu").expect([0, 200]),
    row("Activation", SHAPE, act_type="relu").types("int32").fails("int32"),
    *(
        against_float32(row("LeakyReLU", uniform(SHAPE, -3, 3), act_type=kind, slope=0.5))
        .types(FLOATS)
        .second_order()
        for kind in ["leaky", "elu", "gelu"]
    ),
    against_float32(row("LeakyReLU", uniform(SHAPE, -3, 3), act_type="selu"))
    .types(FLOATS)
    .second_order()
    .without("reference gradient", "for negative inputs, 1.9.1's is not the derivative"),
    *(
        row("LeakyReLU", data, gamma, act_type="prelu").second_order()
        for data, gamma in [((2, 3, 4), (3,)), ((2, 3), (1,)), ((5,), (5,))]
    ),
    row("LeakyReLU", (2, 3, 4), (2, 3, 4), act_type="prelu").expect(leaky),
    row("LeakyReLU", (2, 3), (4,), act_type="prelu").refused("gamma"),
    row("LeakyReLU", SHAPE, act_type="rrelu").expect(
        lambda data: (leaky(data, np.float32(0.2295)), np.full_like(data, 0.2295))
    ),
    row("LeakyReLU", (20, 50), act_type="rrelu")
    .train()
    .check(has_random_slopes)
    .expect(lambda data: (data, data)),
]
