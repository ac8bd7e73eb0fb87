"""The products of attention on interleaved projections."""

import numpy as np

from harness.rows import row

SELF, CROSS = "_contrib_interleaved_matmul_selfatt", "_contrib_interleaved_matmul_encdec"
HALF = "float16", "float64"

ROWS = [
    row(f"{SELF}_qk", (5, 2, 36), heads=3).second_order(),
    row(f"{SELF}_qk", (40, 1, 48), heads=1),
    row(f"{SELF}_valatt", (5, 2, 36), (6, 5, 5), heads=3).second_order(),
    row(f"{CROSS}_qk", (4, 2, 12), (5, 2, 24), heads=3).second_order(),
    row(f"{CROSS}_valatt", (5, 2, 24), (6, 4, 5), heads=3).second_order(),
    # On a CPU, 1.9.1 has only float32.
    row(f"{SELF}_qk", [[[2, 3, 9]], [[1, 4, 9]]], heads=1).types(HALF).expect([[[6, 8], [3, 4]]]),
    row(f"{CROSS}_valatt", [[[9, 2]], [[9, 3]]], [[[1, 2]]], heads=1).types(HALF).expect([[[8]]]),
    row(f"{CROSS}_valatt", (0, 1, 4), (1, 3, 0), heads=1).expect(np.zeros((3, 1, 2), "float32")),
    row(f"{SELF}_qk", (5, 0, 6), heads=2).expect(np.zeros((0, 5, 5), "float32")),
    row(f"{SELF}_qk", (5, 6), heads=1).fails("queries_keys_values"),
    row(f"{SELF}_qk", (5, 2, 9), heads=2).refused("multiple"),
    row(f"{SELF}_qk", (5, 2, 9), heads=0).refused("heads"),
    row(f"{SELF}_valatt", (5, 2, 36), (6, 4, 5), heads=3).fails("attention"),
    row(f"{CROSS}_qk", (4, 2, 12), (5, 2, 12), heads=3).fails("queries"),
]
