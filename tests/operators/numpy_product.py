"""`dot`, `matmul`, `tensordot` and `einsum` of `mx.np`."""

import numpy as np

from harness.rows import NUMBERS, WRONG_GRADIENT, row

WIDE = ("float32", "float64")


def einsum(subscripts, *shapes):
    return row("_npi_einsum", *shapes, subscripts=subscripts)


ROWS = [
    *(
        row("_np_dot", *shapes).types(WIDE).second_order()
        for shapes in [
            ((3,), (3,)),
            ((2, 3), (3, 4)),
            ((2, 3), (3,)),
            ((3,), (2, 3, 4)),
            ((2, 4, 3), (5, 3, 2)),
            ((), (2, 3)),
        ]
    ),
    row("_np_dot", (2, 0), (0, 3)).expect(np.dot),
    row("_np_dot", (2, 3), (3, 2)).types("float16").expect(np.dot),
    row("_np_dot", (2, 3), (2, 3)).fails("axis 0 of operand 1"),
    row("_np_dot", (2, 1), (2, 3)).fails("axis 0 of operand 1"),
    row("_np_dot", (2,), (2,)).types("int32").fails("floating-point"),
    *(
        row("_npi_matmul", *shapes).types(WIDE).second_order()
        for shapes in [
            ((3,), (3,)),
            ((2, 3), (3, 4)),
            ((3,), (2, 3, 4)),
            ((2, 4, 3), (3,)),
            ((2, 4, 3), (2, 3, 5)),
            ((4, 1), (2, 1, 3)),
        ]
    ),
    row("_npi_matmul", (2, 1, 4, 3), (5, 3, 2)).without(*WRONG_GRADIENT).second_order(),
    row("_npi_matmul", (0, 2, 3), (3, 2)).expect(np.matmul),
    row("_npi_matmul", (), (2, 3)).fails("no axes"),
    row("_npi_matmul", (2, 2, 3), (3, 3, 2)).fails("axis 0 of operand 1"),
    row("_npi_tensordot", (2, 3, 4), (4, 5, 2), a_axes_summed=(0, -1), b_axes_summed=(2, 0))
    .types(WIDE)
    .second_order(),
    row("_npi_tensordot", (3, 2), (4, 3), a_axes_summed=(0,), b_axes_summed=(1,)),
    row("_npi_tensordot", (2,), (3,), a_axes_summed=(), b_axes_summed=()),
    row("_npi_tensordot", (2, 2), (2, 2), a_axes_summed=(0, 0), b_axes_summed=(0, 1)).refused(
        "twice"
    ),
    *(row("_npi_tensordot_int_axes", (2, 3, 3), (3, 3, 4), axes=axes) for axes in [0, 1, 2]),
    row("_npi_tensordot_int_axes", (), (2, 3), axes=1),
    row("_npi_tensordot_int_axes", (2,), (2,), axes=2).refused("axes is 2"),
    einsum("ij,jk", (2, 3), (3, 4)).types(NUMBERS).second_order(),
    einsum("ii", (3, 3)),
    einsum("ii->i", (3, 3)),
    einsum("iji->ji", (3, 2, 3)),
    einsum("ba", (2, 3)),
    einsum("ij->", (2, 3)),
    einsum("i,j", (2,), (3,)),
    einsum("ij,ij->i", (2, 3), (2, 3)),
    einsum("bqd, bkd -> bqk", (2, 3, 4), (2, 5, 4)),
    einsum("...ij,...jk->...ki", (5, 2, 3), (5, 3, 4)),
    einsum("i...,i...", (2, 3), (2, 3)),
    einsum("ij,jk,kl,l->i", (2, 3), (3, 4), (4, 5), (5,)),
    einsum(",ij", (), (2, 3)),
    einsum("ij,jk", (2, 1), (2, 3)).expect(lambda a, b: a * b.sum(0)),
    einsum("ij,jk", (2, 3), (2, 3)).fails("axis 0 of operand 1"),
    einsum("ij->k", (2, 3)).fails("subscript k"),
    einsum("i->ii", (2,)).fails("twice"),
    einsum("i", (2, 3)).fails("2 axes"),
    einsum("i,j", (2,)).fails("2 terms"),
    einsum("i1", (2, 3)).fails("letter"),
]
