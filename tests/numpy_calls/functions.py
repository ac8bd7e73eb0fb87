"""Calls of each function of mx.np that the library computes."""

import io

from numpy_calls import CUBE, FLAGS, MATRIX, SPECIAL, SQUARE, VECTOR, WHOLE, sample, table

UNARY = """abs absolute fabs sign negative reciprocal square sqrt cbrt exp expm1 log log2 log10
    log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh degrees
    radians ceil floor trunc fix rint around round round_"""
BINARY = """add subtract multiply divide true_divide mod remainder power arctan2 hypot copysign
    ldexp maximum minimum equal not_equal greater greater_equal less less_equal"""
BITWISE = "lcm bitwise_and bitwise_or bitwise_xor"
REDUCTIONS = "sum prod product mean max amax min amin std var all any sometrue"


def joined(name, **keywords):
    return [lambda np: getattr(np, name)([sample(np, 2, 3), sample(np, 2, 3) + 1], **keywords)]


def layout(array):
    return array.shape, array.dtype.name


def overlaps(name):
    def calls(np):
        data, function = sample(np, 4, 2), getattr(np, name)
        return function(data, data[1:]), function(data[:2], data[2:]), function(data, data.copy())

    return [calls]


CALLS = table(
    (UNARY, MATRIX),
    ("arccosh", [1.5, 3.0]),
    ("around round round_", MATRIX, 1),
    ("isnan isinf isposinf isneginf isfinite logical_not nan_to_num", SPECIAL),
    ("invert bitwise_not", WHOLE),
    ("invert bitwise_not logical_not", FLAGS),
    (BINARY, MATRIX, [0.7, 0.15, 0.5]),
    (BINARY, MATRIX, 0.3),
    (BINARY, 2, MATRIX),
    ("add multiply true_divide", WHOLE, VECTOR),
    ("add multiply", FLAGS, WHOLE),
    (BITWISE, WHOLE, [[2], [5]]),
    (BITWISE, WHOLE, 4),
    (f"{REDUCTIONS} argmax argmin cumsum average", CUBE),
    (f"{REDUCTIONS} argmax argmin cumsum average", CUBE, {"axis": 1}),
    (REDUCTIONS, CUBE, {"axis": (0, 2), "keepdims": True}),
    ("sum mean max all cumsum", FLAGS),
    ("average", MATRIX, 1, [1.0, 2.0, 4.0], True),
    ("percentile", MATRIX, [10.0, 75.0], 1),
    ("percentile quantile", MATRIX, 0.4),
    ("dot matmul", SQUARE, CUBE),
    ("inner vdot outer", MATRIX, MATRIX),
    ("tensordot", CUBE, MATRIX),
    ("tensordot", CUBE, MATRIX, ((1, 2), (0, 1))),
    ("tensordot", CUBE, MATRIX, (0, 0)),
    ("einsum", "bij,kj->bki", CUBE, MATRIX),
    ("einsum", "ij,jk,kl", SQUARE, SQUARE, MATRIX, {"optimize": True}),
    ("polyval", VECTOR, MATRIX),
    ("zeros ones", (2, 3)),
    ("zeros ones", (), "int8"),
    ("zeros ones", 0, "bool"),
    ("full", (2, 1), 7),
    ("full", (2, 4), VECTOR),
    ("zeros_like ones_like copy ravel shape transpose squeeze flip flipud fliplr rot90", MATRIX),
    ("full_like", WHOLE, 2.5, "float64"),
    ("array", MATRIX),
    ("array", 3),
    ("arange identity eye hanning hamming blackman", 5),
    ("arange linspace logspace eye", 2, 4, 3),
    ("indices", (2, 3)),
    ("diag_indices_from trace diagonal tril", SQUARE),
    ("diag diagflat tril", VECTOR, -1),
    ("reshape broadcast_to", VECTOR, (1, 4)),
    ("resize", VECTOR, (3, 2)),
    ("expand_dims repeat tile roll", MATRIX, 2),
    ("swapaxes moveaxis", CUBE, 0, 2),
    ("atleast_1d atleast_2d atleast_3d", VECTOR, MATRIX),
    ("broadcast_arrays", [[1.0], [2.0]], VECTOR),
    ("meshgrid", VECTOR, VECTOR),
    ("split array_split hsplit vsplit", CUBE, 2),
    ("array_split", VECTOR, 3),
    ("dsplit hsplit", CUBE, (1,)),
    ("append", MATRIX, VECTOR),
    ("pad", MATRIX, ((1, 2), (0, 1))),
    *(
        ("pad", MATRIX, ((1, 2), (2, 1)), mode)
        for mode in ["edge", "reflect", "symmetric", "maximum", "minimum"]
    ),
    ("diff ediff1d sort argsort", MATRIX),
    ("ediff1d", VECTOR, [1.0, 2.0], 5),
    ("clip", MATRIX, 0.2, None),
    ("take", MATRIX, [2, 0], 1),
    ("take", MATRIX, [[5, 1]]),
    ("delete", MATRIX, 1),
    ("delete", MATRIX, slice(0, None, 2), 1),
    ("delete", VECTOR, [3, 0]),
    ("insert", MATRIX, 1, [9.0], 0),
    ("insert", VECTOR, 1, 9.0),
    ("insert", VECTOR, slice(1, 3), [7.0, 8.0]),
    ("insert", VECTOR, [4, 0], [7.0, 8.0]),
    ("where", FLAGS, VECTOR, [[0.0], [1.0]]),
    ("where", FLAGS, 1, VECTOR),
    ("where", FLAGS, VECTOR, 2),
    ("where", FLAGS, 1, 2),
    ("where nonzero unique bincount", WHOLE),
    ("unique", WHOLE, True, True, True),
    ("bincount", WHOLE, VECTOR, 9),
    ("histogram", VECTOR, 3, (0, 1)),
    ("unravel_index", WHOLE, (3, 3)),
) | {
    **{name: joined(name) for name in ["vstack", "row_stack", "hstack", "dstack", "column_stack"]},
    "concatenate": joined("concatenate") + joined("concatenate", axis=None),
    "stack": joined("stack", axis=-1),
    "empty": [lambda np: layout(np.empty((2, 0), "int8"))],
    "empty_like": [lambda np: layout(np.empty_like(sample(np, 2, 3)))],
    "genfromtxt": [lambda np: np.genfromtxt(io.StringIO("1 2\n3 4"))],
    "set_printoptions": [lambda np: (np.set_printoptions(precision=8), str(sample(np, 2)))],
    "shares_memory": overlaps("shares_memory"),
    "may_share_memory": overlaps("may_share_memory"),
}
