"""Operators that make an array from parameters or from another's shape."""

from harness.rows import ALL_TYPES, NUMBERS, TYPE, row

ROWS = [
    *(
        row(name, shape=(2, 3), dtype=TYPE).types(ALL_TYPES)
        for name in ["_zeros", "_ones", "_npi_zeros", "_npi_ones"]
    ),
    row("_npi_ones", shape=()),
    row("_npi_zeros", shape=(2, 0)),
    row("_zeros", shape=(2, -3)).refused("negative"),
    row("_ones", shape=(65536,) * 4).refused("too large"),
    row("_full", shape=(2, 3), value=2.5, dtype=TYPE).types(ALL_TYPES),
    row("_arange", start=5, dtype=TYPE).types(NUMBERS),
    row("_arange", start=1, stop=4, step=0.5, repeat=2, dtype=TYPE).types("float32", "int32"),
    row("_arange", start=3, stop=-4, step=-2),
    row("_arange", start=0, stop=100000),
    row("_arange", start=2, stop=0).fails("range"),
    row("_arange", start=0, stop=2, step=0).fails("step"),
    row("_arange", start=2, repeat=0).fails("repeat"),
    row("_arange", start=0, stop=1e300).refused("too large"),
    row("_arange", start=0, stop=float("nan")).refused("range"),
    row("_linspace", start=1, stop=9, num=5, dtype=TYPE).types(NUMBERS),
    row("_linspace", start=1, stop=-2, num=7, endpoint=False),
    row("_linspace", start=1, stop=2, num=1),
    row("_linspace", start=1, stop=2, num=-1).fails("num"),
    row("_eye", N=3, dtype=TYPE).types(NUMBERS),
    *(row("_eye", N=3, M=5, k=k) for k in (-4, -1, 3, 7)),
    row("_eye", N=-1).refused("N is -1"),
    *(row(name, (2, 3)).types(NUMBERS) for name in ["zeros_like", "ones_like"]),
    row("_contrib_arange_like", (2, 3), start=1, step=2, repeat=2).types(NUMBERS),
    row("_contrib_arange_like", (2, 3), axis=-1, step=0.5),
    row("_contrib_arange_like", (2, 3), axis=2).fails("axis"),
]
