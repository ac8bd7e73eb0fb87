"""The element-wise operators of `mx.np`."""

import numpy as np

from harness.rows import (
    ALL_TYPES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WRONG_GRADIENT,
    constant,
    positive,
    row,
    uniform,
)

WIDE = ("float32", "float64")
WHOLE = (*INTEGERS, "bool")
SPECIAL = [0.0, -1.5, np.nan, np.inf, -np.inf]
MASK = constant(np.array([[True], [False]]))


def special(operator, **parameters):
    return row(operator, SPECIAL, **parameters).without("finite differences", "NaN has none")


ROWS = [
    *(
        row(f"_npi_{name}", (2, 3)).types(FLOATS).second_order()
        for name in ["negative", "square", "exp", "expm1", "sin", "cos", "tan", "arctan"]
    ),
    *(
        row(f"_npi_{name}", (2, 3)).types(FLOATS)
        for name in ["absolute", "sinh", "cosh", "tanh", "arcsinh", "radians"]
    ),
    row("_npi_degrees", (2, 3)).types("float32", "float16"),
    # 1.9.1 has pi and log(2) only in float32.
    row("_npi_degrees", (2, 3)).types("float64").expect(np.degrees),
    row("_npi_ldexp", (2, 3), (3,)).types("float64").expect(lambda a, b: a * 2**b),
    *(
        row(f"_npi_{name}", positive((2, 3))).types(FLOATS)
        for name in ["reciprocal", "sqrt", "cbrt", "log", "log2", "log10", "log1p"]
    ),
    *(
        row(f"_npi_{name}", uniform((2, 3), -0.8, 0.8)).types(FLOATS)
        for name in ["arcsin", "arccos", "arctanh"]
    ),
    row("_npi_arccosh", uniform((2, 3), 1.5, 4)).types(FLOATS),
    *(
        row(f"_npi_{name}", uniform((2, 3), -5, 5)).types(NUMBERS)
        for name in ["sign", "ceil", "floor", "trunc", "fix", "rint"]
    ),
    *(row(f"_npi_{name}", (5,)).types(INTEGERS) for name in ["absolute", "negative", "square"]),
    row("_npi_sqrt", [1, 2, 9]).types("int32"),
    row("_npi_exp", ()),
    row("_npi_exp", (0, 2)),
    row("_npi_exp", (2,)).types("bool").fails("bool"),
    row("_npi_floor", [2**62 + 1]).types("int64").expect([2**62 + 1]),
    row("_npi_rint", [0.5, 1.5, 2.5, -0.5, -1.5]).types(FLOATS).expect(np.rint),
    special("_npi_sign").expect(np.sign),
    row("_npx_relu", (2, 3)).types(NUMBERS),
    row("_npx_sigmoid", (2, 3)).types(FLOATS),
    row("_npi_bitwise_not", (7,)).types(WHOLE),
    row("_npi_bitwise_not", (7,)).fails("integer type"),
    *(
        each
        for name in ["logical_not", "isnan", "isinf", "isfinite", "isposinf", "isneginf"]
        for each in [special(f"_npi_{name}").types(FLOATS), row(f"_npi_{name}", (5,)).types(WHOLE)]
    ),
    row("_npi_around", [0.5, 1.5, -2.5, 2.6]).types(WIDE),
    row("_npi_around", uniform((6,), -50, 50), decimals=1).types(WIDE, "int32"),
    row("_npi_around", uniform((6,), -500, 500), decimals=-2).types(WIDE),
    row("_npi_around", [15, 25, 14], decimals=-1).types("int32").expect([20, 20, 10]),
    special("_npi_nan_to_num").types(WIDE),
    special("_npi_nan_to_num").types("float16").expect(np.nan_to_num),
    special("_npi_nan_to_num", nan=1, posinf=2, neginf=3).types(FLOATS),
    row("_npi_nan_to_num", (3,)).types("float32", "int32"),
    # Two arrays
    *(
        row(f"_npi_{name}", *shapes).types(NUMBERS).second_order()
        for name in ["add", "subtract", "multiply"]
        for shapes in [((2, 3), (2, 3)), ((2, 1, 3), (4, 1))]
    ),
    *(row(f"_npi_{name}", (6,), (6,)).types("bool") for name in ["add", "multiply"]),
    row("_npi_add", (), ()),
    row("_npi_add", (0, 3), (1,)),
    row("_npi_add", (2, 3), (3, 2)).fails("broadcast"),
    row("_npi_subtract", (2,), (2,)).types("bool").fails("bool"),
    *(
        row("_npi_multiply", (2, 3), uniform((3,)).astype(other))
        .types("float16", "float64", "int32", "bool")
        .without("reference gradient", "1.9.1 has none for some mixed types")
        for other in ["float32", "int64", "bool"]
    ),
    row("_npi_true_divide", (2, 3), positive((3,))).types(NUMBERS).second_order(),
    row("_npi_true_divide", positive((3,)).astype("int32"), positive((2, 3)))
    .types(FLOATS)
    .without("reference gradient", "1.9.1 has none for mixed types"),
    row("_npi_mod", uniform((2, 3), -9, 9), positive((3,))).types(WIDE, INTEGERS),
    row("_npi_mod", [1, -3], [0, 0]).expect(np.mod).without("gradient", "it is NaN"),
    row("_npi_power", positive((2, 3)), uniform((3,), 0, 2)).types(NUMBERS),
    row("_npi_power", [3, -1, 2], [39, -3, -1]).types("int64").expect([3**39, -1, 0]),
    row("_npi_arctan2", (2, 3), (3,)).types(FLOATS),
    row("_npi_arctan2", (2,), (2,)).types("int32").fails("floating-point"),
    row("_npi_hypot", (2, 3), (2, 1)).types(FLOATS),
    row("_npi_copysign", (2, 3), (3,)).types(FLOATS, "int32"),
    row("_npi_ldexp", (2, 3), uniform((3,), 0, 3)).types("float32", "float16", "int32"),
    row("_npi_lcm", (4, 3), (3,)).types(INTEGERS),
    *(
        row(f"_npi_bitwise_{name}", (4, 3), shape).types(types)
        for name in ["and", "or", "xor"]
        for shape, types in [((3,), INTEGERS), ((4, 3), "bool")]
    ),
    *(
        each
        for name in ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]
        for each in [
            row(f"_npi_{name}", [[0], [1], [2]], [1, 0]).types(ALL_TYPES),
            row(f"_npi_{name}_scalar", [0, 1, 2], scalar=1).types(ALL_TYPES),
            row(f"_npi_{name}_scalar", [0, 1, 2], scalar=1.5)
            .types("int32")
            .expect(lambda x, name=name: getattr(np, name)(x, 1.5)),
        ]
    ),
    row("_npi_equal_scalar", [0.1, 0.2], scalar=0.1).types(FLOATS),
    row("_npi_greater_scalar", [0, 255], scalar=-1).types("uint8").expect(lambda x: x >= 0),
    row("_npi_equal", [2**62, 2**62 + 1], [2**62]).types("int64"),
    row("_npi_less", [1, 2], np.array([1.5], "float32")).types("int32", "float64").expect(np.less),
    # An array and a scalar
    *(
        row(f"_npi_{name}_scalar", positive((2, 3)), scalar=3).types(ALL_TYPES)
        for name in ["add", "subtract", "rsubtract", "multiply", "true_divide", "rtrue_divide"]
    ),
    *(
        row(f"_npi_{name}_scalar", uniform((2, 3), 1, 3), scalar=3).types(WIDE, "int32")
        for name in ["mod", "rmod", "power", "rpower", "ldexp"]
    ),
    row("_npi_rldexp_scalar", uniform((2, 3), 1, 3), scalar=3).types("float32", "int32"),
    *(
        row(f"_npi_{name}_scalar", (2, 3), scalar=-3)
        .types(WIDE, "int32")
        .without("reference gradient", "1.9.1 fails")
        for name in ["copysign", "rcopysign"]
    ),
    row("_npi_arctan2_scalar", (2, 3), scalar=0.5).types(FLOATS),
    row("_npi_rarctan2_scalar", (2, 3), scalar=0.5).types(FLOATS).without(*WRONG_GRADIENT),
    row("_npi_power_scalar", (2, 3), scalar=2).types(NUMBERS),
    row("_npi_multiply_scalar", (4,), scalar=2.5).types("int32"),
    row("_npi_multiply_scalar", (4,), scalar=2.5, is_int=False).types("int32", "bool", "float32"),
    row("_npi_true_divide_scalar", (4,), scalar=2.5).types("int32"),
    row("_npi_lcm_scalar", (6,), scalar=6).types(INTEGERS),
    *(
        row(f"_npi_bitwise_{name}_scalar", (6,), scalar=5).types(INTEGERS)
        for name in ["and", "or", "xor"]
    ),
    # where
    row("_npi_where", MASK, (2, 3), (3,)).types(ALL_TYPES).second_order(),
    row("_npi_where", constant([0, 1e-60, -2], "float64"), (2, 3), ()),
    row("_npi_where", MASK, (3, 3), (3,)).fails("broadcast"),
    row("_npi_where_lscalar", MASK, (2, 3), scalar=2).types(NUMBERS).without(*WRONG_GRADIENT),
    row("_npi_where_rscalar", MASK, (3,), scalar=2).types(NUMBERS),
    row("_npi_where_scalar2", constant([0, 1, 2]), x=2, y=-1).types("float64", "bool"),
]
