"""Matrix products. 1.9.1 has none in float16 on the CPU, so numpy is the reference for that."""

import itertools

import numpy as np

from harness.rows import row

WIDE = ("float32", "float64")
TRANSPOSES = list(itertools.product([False, True], repeat=2))


def product(operator, batch, rows, depth, columns, flip_left=False, flip_right=False):
    left = (depth, rows) if flip_left else (rows, depth)
    right = (columns, depth) if flip_right else (depth, columns)
    return row(operator, batch + left, batch + right, transpose_a=flip_left, transpose_b=flip_right)


def dense(data, hidden, flatten=True, no_bias=False):
    features = int(np.prod(data[1:])) if flatten else data[-1]
    inputs = [data, (hidden, features), (hidden,)][: 2 if no_bias else 3]
    return row("FullyConnected", *inputs, num_hidden=hidden, flatten=flatten, no_bias=no_bias)


def matmul(left, right):
    return (left.astype("float64") @ right.astype("float64")).astype(left.dtype)


ROWS = [
    *(product("dot", (), 3, 4, 5, *flips).types(WIDE).second_order() for flips in TRANSPOSES),
    # Each of these shapes has a method of its own.
    *(
        product("dot", (), *shape, *flips)
        for shape in [(1, 70, 90), (90, 70, 1), (7, 20, 80), (20, 130, 90), (70, 400, 130)]
        for flips in TRANSPOSES
    ),
    row("dot", (5,), (5,)).second_order(),
    row("dot", (5000,), (5000,)),
    row("dot", (2, 3), (3,)),
    row("dot", (3,), (3, 2)),
    row("dot", (3,), (2, 3), transpose_b=True),
    row("dot", (3, 2), (3,), transpose_a=True),
    row("dot", (2, 3, 4), (4, 5, 2)).second_order(),
    row("dot", (3, 2, 4), (5, 6, 3), transpose_a=True, transpose_b=True),
    row("dot", (2, 3), (3, 2), forward_stype="default"),
    row("dot", (3, 40), (40, 5)).types("float16").expect(matmul),
    row("dot", (2, 0), (0, 3)).expect(matmul),
    row("dot", (0, 2), (2, 3)).expect(matmul),
    row("dot", (2, 3), (4, 2)).fails("rhs"),
    row("dot", (3,), (3,), transpose_a=True).fails("vectors"),
    row("dot", (2, 2), (2, 2)).types("int32").fails("int32"),
    row("dot", (), (3,)).refused("axis"),
    *(
        product("batch_dot", (2,), 3, 4, 5, *flips).types(WIDE).second_order()
        for flips in TRANSPOSES
    ),
    product("batch_dot", (2, 3), 3, 4, 2, True),
    product("batch_dot", (5,), 30, 70, 49, False, True),
    product("batch_dot", (2,), 3, 40, 5).types("float16").expect(matmul),
    product("batch_dot", (0,), 3, 4, 5).expect(matmul),
    product("batch_dot", (2,), 3, 0, 5).expect(matmul),
    row("batch_dot", (2, 3), (3, 2)).fails("at least 3"),
    row("batch_dot", (1, 2, 3), (2, 3, 2)).fails("rhs"),
    row("batch_dot", (2, 2, 3), (2, 4, 2)).fails("rhs"),
    dense((4, 3), 5).types(WIDE).second_order(),
    dense((4, 3, 2), 5, no_bias=True).types(WIDE).second_order(),
    dense((4, 3, 2), 5, flatten=False).types(WIDE).second_order(),
    dense((3,), 2),
    dense((3,), 2, flatten=False),
    dense((1, 300), 200),
    dense((16, 200), 100),
    dense((100, 40), 70),
    dense((4, 30), 5).types("float16").expect(lambda x, weight, bias: matmul(x, weight.T) + bias),
    dense((0, 3), 5).expect(lambda x, weight, bias: x @ weight.T + bias),
    dense((2, 0), 5).expect(lambda x, weight, bias: x @ weight.T + bias),
    dense((2, 3), 4).types("int32").fails("int32"),
    row("FullyConnected", (2, 3), (4, 2), (4,), num_hidden=4).fails("weight"),
    row("FullyConnected", (2, 3), (4, 3), (3,), num_hidden=4).fails("bias"),
    row("FullyConnected", (2, 3), (4, 3), num_hidden=4).fails("bias"),
    row("FullyConnected", (2, 3), (4, 3), (4,), num_hidden=-4).fails("num_hidden"),
    row("FullyConnected", (), (4, 1), (4,), num_hidden=4).refused("axis"),
]
