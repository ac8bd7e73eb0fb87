"""Operators whose output is their input."""

from harness.rows import ALL_TYPES, NUMBERS, row

ROWS = [
    row("_copy", (2, 3)).types(ALL_TYPES).second_order(),
    row("_copy", (0, 3)),
    row("_copy", ()),
    row("_copyto", (2, 3))
    .types(ALL_TYPES)
    .without("symbol", "it takes only arrays")
    .expect(lambda data: data),
    row("BlockGrad", (2, 3)).types(NUMBERS),
]
