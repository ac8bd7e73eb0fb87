"""The reductions and statistics of `mx.np`."""

import numpy as np

from harness.rows import ALL_TYPES, FLOATS, NUMBERS, constant, distinct, positive, row

WIDE = ("float32", "float64")
AXES = [{}, {"axis": -1}, {"axis": (0, 2), "keepdims": True}, {"axis": ()}]

ROWS = [
    *(
        row(name, distinct((2, 3, 2)), **axes).types(WIDE)
        for name in ["_np_sum", "_npi_mean", "_np_prod", "_np_max", "_np_min"]
        for axes in AXES
    ),
    *(
        row(name, (2, 3), axis=0).types(ALL_TYPES)
        for name in ["_np_sum", "_npi_mean", "_np_prod", "_np_all", "_np_any"]
    ),
    *(row(name, distinct((2, 3)), axis=1).types(ALL_TYPES) for name in ["_np_max", "_np_min"]),
    *(row(name, (), axis=0) for name in ["_np_sum", "_npi_argmax"]),
    row("_np_max", (), axis=0).expect(lambda x: x),
    row("_np_sum", (0, 2), axis=0),
    row("_np_prod", (0, 2), axis=0).expect([1, 1]),
    row("_np_all", (0, 2), axis=0).expect(lambda x: x.all(0)),
    row("_np_any", (0, 2), axis=0).expect(lambda x: x.any(0)),
    row("_np_any", [[1, -1], [0, 0]], axis=1, keepdims=True),
    row("_np_all", [1e-30, 1e-30]),
    row("_npi_mean", (0, 2), axis=0)
    .expect([np.nan, np.nan])
    .without("finite differences", "it is NaN"),
    row("_np_sum", (2, 3), dtype="float64").types("float32", "int8", "bool"),
    row("_np_sum", [1.6, 2.6], dtype="int32")
    .expect(np.int32(3))
    .without("gradient", "the result is whole"),
    row("_npi_mean", [1, 2, 4], dtype="int32").types("int32"),
    row("_np_sum", (2, 3), axis=2).fails("axis 2"),
    row("_np_sum", (2, 3), initial=1).fails("initial"),
    row("_np_max", (0, 2), axis=0).fails("empty"),
    *(
        row(name, distinct((3, 4)), **axes).types(NUMBERS)
        for name in ["_npi_argmax", "_npi_argmin"]
        for axes in [{}, {"axis": -1}, {"axis": 0, "keepdims": True}]
    ),
    row("_npi_argmax", np.arange(3000) == 2999).expect(np.int64(2999)),
    row("_npi_argmax", (0, 2), axis=0).fails("empty"),
    row("_np_cumsum", (2, 3)).types(ALL_TYPES).second_order(),
    row("_np_cumsum", (2, 3, 4), axis=-2).expect(lambda x: x.cumsum(-2)),
    row("_np_cumsum", (2, 3), axis=0, dtype="float64").types("float32", "int8"),
    row("_np_cumsum", [1.6, 2.6], dtype="int32").without("gradient", "the result is whole"),
    row("_np_cumsum", (2, 1100, 3), axis=1).types("float64", "int32"),
    row("_np_cumsum", ()),
    row("_np_cumsum", (0, 2), axis=1),
    row("_np_cumsum", (2, 3), axis=2).fails("axis 2"),
    *(
        row(name, (2, 3, 4), **options)
        .types(FLOATS)
        .without("reference gradient", "1.9.1 gives zeros")
        .second_order()
        for name in ["_npi_var", "_npi_std"]
        for options in [{}, {"axis": -1, "ddof": 1}, {"axis": (0, 2), "keepdims": True}]
    ),
    row("_npi_var", [1, 2, 4], dtype="float64").types("int32").expect(np.var),
    row("_npi_var", [3, 6, 9, 12]).types("int32"),
    row("_npi_var", [1, 2], ddof=3).expect(np.inf).without("gradient", "it is infinite"),
    row("_npi_average", (2, 3), weighted=False).types(FLOATS),
    row("_npi_average", (2, 3), axis=1, weighted=False, returned=True),
    row("_npi_average", (2, 3), positive((2, 3)), axis=0).types(FLOATS),
    row("_npi_average", (2, 3, 2), positive((3,)), axis=-2).second_order(),
    *(
        row("_npi_average", (2, 3), positive(shape), axis=1, returned=True).without(
            "reference gradient", "1.9.1 drops the gradient of the sum of the weights"
        )
        for shape in [(2, 3), (3,)]
    ),
    row("_npi_average", (2, 3), (3,)).fails("weights"),
    row("_npi_percentile", (3, 4), q_scalar=30).types("float32", "int32"),
    row("_npi_percentile", (3, 4), q_scalar=30)
    .types("float64")
    .expect(lambda x: np.percentile(x, 30)),
    *(
        row("_npi_percentile", (2, 5, 3), constant([0, 40, 100]), axis=(0, 1), interpolation=mode)
        for mode in ["linear", "lower", "higher", "midpoint", "nearest"]
    ),
    row("_npi_percentile", (2, 5), constant(np.array(70.0)), axis=1, keepdims=True),
    row("_npi_percentile", [1, np.nan, 2], q_scalar=0).expect(np.nan),
    row("_npi_percentile", (3,), q_scalar=101).fails("from 0 to 100"),
]
