"""Reductions, and the broadcasts that undo them."""

import numpy as np

from harness.rows import FLOATS, NUMBERS, constant, distinct, positive, row, uniform

NAN, INF = float("nan"), float("inf")
SHAPE = (2, 3, 4, 5)
SOME = (*FLOATS, "int32", "int64")
AXES = [{}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"axis": (0, 2)}, {"axis": (3, 1, 2)}]
EXCLUDED = [{"axis": axis, "exclude": True} for axis in [1, (), (0, 1, 2, 3)]]
LARGE = [((70001,), 0), ((600, 1100), 0), ((600, 1100), 1), ((30000, 3), 0), ((9, 300, 41), (0, 2))]
"""Each needs several tasks or several passes."""


def exact(function, axis):
    """Numpy's answer in float64. 1.9.1 sums in the data's own type."""
    return lambda data: np.atleast_1d(function(data.astype("float64"), axis)).astype(data.dtype)


def one_hot(length, position):
    return constant(np.eye(1, length, position, "float16")[0])


ROWS = [
    *(row(name, (2, 3, 4), axis=1).types(SOME) for name in ["sum", "mean", "nansum"]),
    *(row(name, positive((2, 3, 4)), axis=1).types(SOME) for name in ["prod", "nanprod"]),
    *(row(name, distinct((2, 3, 4)), axis=1).types(NUMBERS) for name in ["max", "min"]),
    *(row(name, SHAPE, **axes) for name in ["sum", "mean", "max"] for axes in AXES + EXCLUDED),
    *(row(name, positive((2, 3)), axis=1).second_order() for name in ["sum", "mean", "prod"]),
    *(
        row(name, constant(shape), axis=axis)
        .types("float32", "float16", "int32")
        .expect(exact(getattr(np, name), axis))
        for name in ["sum", "min"]
        for shape, axis in LARGE
    ),
    row("sum", constant(np.full(3_000_000, 0.1, "float32")))
    .tolerance(float32=1e-7)
    .expect([300000]),
    row("sum", [100, 100]).types("int8").expect([-56]),
    row("sum", [2**62, 1]).types("int64").expect([2**62 + 1]),
    row("sum", (2, 0, 3), axis=1).expect(np.zeros((2, 3), "float32")),
    row("prod", (2, 0), axis=1).expect([1, 1]),
    row("sum", ()).expect(np.atleast_1d),
    row("max", (2, 0), axis=1).refused("empty"),
    row("sum", (2, 3), axis=2).fails("axis 2"),
    row("sum", (2, 3), axis=(0, -2)).refused("twice"),
    *(
        row(name, constant([[1, NAN, 3] * 20, [1, 2, 1] * 20]), axis=axis)
        for name in ["max", "min", "nansum", "nanprod", "argmax", "argmin"]
        for axis in (0, 1)
    ),
    *(
        row(name, [NAN, 2, 3]).without("finite differences", "an input is NaN")
        for name in ["nansum", "nanprod"]
    ),
    row("max", [1, 2, 2]).without("finite differences", "a tie has no derivative"),
    row("prod", [[0, 2, 3], [0, 0, 3]], axis=1).without("reference gradient", "1.9.1 gives NaN"),
    *(row("norm", SHAPE, ord=order, **axes) for order in (1, 2) for axes in AXES),
    row("norm", (3, 4), axis=1).types(FLOATS).second_order(),
    row("norm", constant([3e30, 4e30])),
    row("norm", [3, 4], out_dtype="float64").expect(np.array([5.0])),
    row("norm", (3,), ord=3).fails("ord"),
    *(
        row(name, distinct((2, 3, 4)), **axes).types("float32", "float16", "int32")
        for name in ["argmax", "argmin"]
        for axes in [*AXES[:3], {"keepdims": True}]
    ),
    *(row("argmax", uniform(s, 0, 99), axis=axis).types("int32") for s, axis in LARGE[:4]),
    row("argmax", one_hot(5000, 4100), axis=0).types("float16").expect([4100]),
    row("argmax", one_hot(5000, 4099), axis=0).refused("4099"),
    row("argmax", (2, 0), axis=1).refused("empty"),
    row("argmax_channel", (4, 5)),
    row("argmax_channel", (4,)).fails("axis"),
    *(row("moments", SHAPE, axes=axes, keepdims=True).types(FLOATS) for axes in [(0,), (1, 3)]),
    row("moments", (3, 4), axes=(1,)).second_order(),
    row("moments", [1, 3]).expect(([2], [1])),
    row("broadcast_to", (2, 1, 4, 1), shape=SHAPE).types(NUMBERS),
    row("broadcast_to", (2, 1), shape=(0, 3)).second_order(),
    row("broadcast_to", (2, 1), shape=(4, 3)).fails("broadcast"),
    row("broadcast_to", (2, 1), shape=(1, 2, 3)).fails("axes"),
    row("broadcast_axis", (1, 3, 1), axis=(0, 2), size=(2, 4)).types(SOME),
    row("broadcast_axis", (1, 3), axis=1, size=4).fails("axis 1"),
    row("broadcast_axis", (1, 3), axis=0).refused("size"),
    row("broadcast_like", (1, 3), (4, 3)).types(SOME),
    row("broadcast_like", (1, 3), (2, 5, 4), lhs_axes=(0,), rhs_axes=(-1,)),
    row("broadcast_like", (2, 3), (4, 3)).fails("broadcast"),
    row("broadcast_like", (1, 3), (4, 3), lhs_axes=(0,)),
    *(row("all_finite", constant([1, last])).types(FLOATS) for last in (2, INF, NAN)),
    *(row("multi_all_finite", constant((3,)), constant([x]), num_arrays=2) for x in (2, -INF)),
    row("multi_sum_sq", constant((3, 4)), constant((700,)), num_arrays=2).types(FLOATS),
    row("multi_sum_sq", (3,), num_arrays=0).refused("num_arrays"),
]
