"""Gradients that pass through integer or boolean types are those of 1.9.1."""

import pytest

from harness import cases
from harness.oracle import assert_agrees
from harness.rows import constant, positive, row, uniform

WHOLE = positive((3, 8)).astype("int32")
COLUMN = uniform((3, 1), 1, 3).astype("int32")
SMALL = uniform((3, 8), 1, 4).astype("int32")
REAL = positive((3, 8))
TRUTH = uniform((3, 8)).astype("bool")

UNARY = "log log2 log1p cbrt sqrt exp arctan arcsinh square negative sinh degrees reciprocal"

ROWS = [
    *(row(prefix + name, SMALL) for name in UNARY.split() for prefix in ("", "_npi_")),
    *(row(name, WHOLE, SMALL) for name in ("_mod", "_power", "_hypot", "elemwise_div")),
    *(
        row(name, WHOLE, COLUMN)
        for name in (
            *("broadcast_mod", "broadcast_div", "broadcast_power", "broadcast_mul"),
            *("_npi_mod", "_npi_power", "_npi_ldexp", "_npi_subtract"),
        )
    ),
    *(
        row(f"{prefix}_{name}_scalar", SMALL, scalar=3)
        for name in ("mod", "rmod", "power", "rpower")
        for prefix in ("", "_npi")
    ),
    *(
        row(f"_npi_{name}", *operands)
        for name in ("add", "subtract", "multiply", "power", "true_divide")
        for operands in [(REAL, COLUMN), (WHOLE, REAL)]
    ),
    row("_npi_multiply", TRUTH, REAL),
    *(
        row(name, values, dtype=dtype, axis=1)
        for name, values in [("_npi_mean", REAL), ("_np_sum", REAL), ("_np_cumsum", REAL)]
        for dtype in ("int32", "int64")
    ),
    row("_npi_mean", REAL, dtype="bool"),
    row("_np_prod", [[1, 2, 3], [4, 2, 2]], dtype="int32", axis=1),
    row("moments", WHOLE, axes=(1,)),
    row("Cast", REAL, dtype="int32"),
    row("tile", TRUTH, reps=(2, 2)),
    row("repeat", TRUTH, repeats=2, axis=1),
    row("take", WHOLE, constant([0, 2, 2])),
]


@pytest.mark.parametrize("each", ROWS, ids=lambda each: each.operator)
def test_gradient(each):
    case = each.case("float32")
    assert_agrees(cases.gradient, case.but(variables=list(range(len(case.inputs)))))
