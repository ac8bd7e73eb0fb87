"""Linear algebra. tests/test_linalg.py has larger and stranger matrices."""

import itertools

import numpy as np

from harness.rows import Input, constant, row, uniform

REALS = ("float32", "float64")
BOTH = (False, True)
SINGULAR = [[1, 2], [2, 4]]
WRONG = "1.9.1's is not the derivative"
SYMMETRIC = "the gradient is spread over both halves, although only one is read"


def regular(shape):
    """Far from singular, and so are its triangles. Eigenvalues are real and apart."""

    def make(random, _):
        return random.uniform(-0.4, 0.4, shape) + np.eye(*shape[-2:]) * (
            2 + 2 * np.arange(shape[-1])
        )

    return Input(make)


def symmetric(shape):
    def make(random, dtype):
        half = regular(shape).make(random, dtype)
        return (half + half.swapaxes(-1, -2)) / 2

    return Input(make)


def square(shape, side):
    return Input(lambda random, dtype: regular((side, side)).make(random, dtype).reshape(shape))


def real(*arguments, **parameters):
    return row(*arguments, **parameters).types(REALS)


def are_eigenpairs(outputs, inputs):
    values, vectors = outputs
    np.testing.assert_allclose(inputs[0] @ vectors, vectors * values[..., None, :], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=-2), 1, 1e-5)


def are_eigenvalues(outputs, inputs):
    np.testing.assert_allclose(np.sort(outputs[0]), np.sort(np.linalg.eigvals(inputs[0])), 1e-5)


def flipped(shape, is_flipped, axis=-2):
    return np.empty(shape).swapaxes(axis, -1).shape if is_flipped else shape


def gemm_rows():
    for a, b in itertools.product(BOTH, BOTH):
        flags = {"transpose_a": a, "transpose_b": b, "alpha": 0.5}
        operands = flipped((2, 3, 4), a), flipped((2, 4, 5), b)
        yield real("_linalg_gemm", *operands, (2, 3, 5), **flags, beta=-2).second_order()
        operands = flipped((2, 3, 2, 4), a, 1), flipped((2, 4, 2, 5), b, 1)
        yield real("_linalg_gemm2", *operands, **flags, axis=-3)


def triangle_rows():
    for name, transpose, right, lower in itertools.product(
        ("_linalg_trmm", "_linalg_trsm"), BOTH, BOTH, BOTH
    ):
        flags = {"transpose": transpose, "rightside": right, "lower": lower, "alpha": -1.5}
        yield row(name, regular((2, 3, 3)), flipped((2, 3, 4), right), **flags)


def norm(shape, **parameters):
    return real("_npi_norm", shape, **parameters)


ROWS = [
    row("_linalg_trsm", [[0, 0], [1, 0]], (2, 3), alpha=0).without("gradient", "it is singular"),
    *gemm_rows(),
    real("_linalg_gemm", (3, 2, 4), (4, 2, 5), (3, 2, 5), axis=0),
    real("_linalg_gemm2", (3, 4), (4, 5)),
    row("_linalg_gemm2", (3, 4), (4, 5)).types("float16").expect(np.matmul),
    row("_linalg_gemm", (3, 0), (0, 5), (3, 5)).expect(lambda a, b, c: c),
    row("_linalg_gemm2", (0, 3, 4), (0, 4, 5)).expect(np.matmul),
    row("_linalg_gemm2", (3, 4), (5, 3)).fails("B has shape"),
    row("_linalg_gemm2", (3, 3), (3, 3), axis=-1).fails("axis is -1"),
    row("_linalg_gemm2", (3, 3), (3, 3)).types("int32").fails("floating"),
    *(real("_linalg_syrk", (2, 3, 4), transpose=each, alpha=2).second_order() for each in BOTH),
    *triangle_rows(),
    *(
        real(name, regular((3, 3)), (3, 2)).second_order()
        for name in ("_linalg_trmm", "_linalg_trsm")
    ),
    row("_linalg_trsm", [[2, 0], [1, 0]], [[2], [3]]).without("gradient", "it is infinite"),
    row("_linalg_trsm", (3, 3), (2, 3)).fails("B has shape"),
    *(
        each
        for name in ("_linalg_potrf", "_npi_cholesky")
        for each in [
            real(name, symmetric((2, 4, 4))).without("finite differences", SYMMETRIC),
            real(name, regular((2, 4, 4)), lower=False).without("finite differences", SYMMETRIC),
            row(name, [[1, 2], [2, 1]]).fails("not positive definite"),
            row(name, [[1, 2], [0, 1]], lower=False).fails("not positive definite"),
            row(name, (2, 3)).fails("square"),
            row(name, (2, 0, 0)).expect(lambda a: a),
        ]
    ),
    real("_linalg_potri", regular((2, 4, 4))).second_order(),
    real("_linalg_potri", regular((2, 4, 4)), lower=False).second_order(),
    row("_linalg_potri", [[0, 0], [1, 2]]).fails("singular"),
    *(real("_linalg_gelqf", shape) for shape in [(2, 3, 5), (4, 4), (1, 1)]),
    row("_linalg_gelqf", (3, 2)).fails("no more rows"),
    real("_linalg_syevd", symmetric((2, 4, 4))).without("finite differences", SYMMETRIC),
    *(real("_linalg_sumlogdiag", regular(shape)) for shape in [(3, 3), (2, 1, 3, 3)]),
    *(real("_linalg_extractdiag", (2, 4, 4), offset=offset) for offset in (0, 1, -3)),
    *(real("_linalg_makediag", (2, 3), offset=offset) for offset in (0, 1, -2)),
    *(
        real(name, shape, offset=offset, lower=lower)
        for name, shape in [("_linalg_extracttrian", (2, 4, 4)), ("_linalg_maketrian", (2, 6))]
        for offset, lower in [(0, True), (0, False), (1, True), (-2, False)]
    ),
    row("_linalg_extractdiag", (3, 3), offset=3).fails("offset is 3"),
    row("_linalg_maketrian", (5,)).fails("triangle"),
    real("_linalg_inverse", regular((2, 3, 3))).second_order(),
    real("_linalg_inverse", [[0, 2], [1, 0]]),
    row("_linalg_inverse", [[[1, 0], [0, 1]], SINGULAR]).fails("matrix 1 of the input is singular"),
    row("_linalg_inverse", (0, 0)),
    *(
        each
        for name in ("_linalg_det", "_linalg_slogdet")
        for each in [
            real(name, (3, 4, 4)).second_order(),
            real(name, regular((3, 3))),
            real(name, regular((3, 3))).numpy_shapes(),
            row(name, SINGULAR).without("finite differences", "it is zero, as in 1.9.1"),
        ]
    ),
    row("_linalg_det", (2, 0, 0)).expect([1, 1]),
    real("_npi_solve", regular((2, 3, 3)), (2, 3, 4)).second_order(),
    real("_npi_solve", regular((3, 3)), (3,)).without("reference gradient", "1.9.1 fails"),
    real("_npi_solve", regular((2, 3, 3)), (2, 3)).without("reference gradient", "1.9.1 fails"),
    row("_npi_solve", constant(regular((3, 3))), constant((3,), "float64")).types(
        "float32", "int32"
    ),
    row("_npi_solve", SINGULAR, (2,)).fails("singular"),
    row("_npi_solve", (3, 3), (2, 3, 1)).fails("B has shape"),
    real("_npi_tensorinv", square((2, 3, 6), 6)),
    real("_npi_tensorinv", square((6, 3, 2), 6), ind=1),
    row("_npi_tensorinv", (2, 3, 5)).fails("square"),
    real("_npi_tensorsolve", square((2, 3, 3, 2), 6), (2, 3)),
    real("_npi_tensorsolve", square((3, 2, 6), 6), (6,), a_axes=(0, 1)),
    real("_npi_tensorsolve", uniform((), 1, 2), ()),
    row("_npi_tensorsolve", (2, 3, 5), (2, 3)).fails("square"),
    *(real("_npi_svd", regular(shape)) for shape in [(2, 3, 5), (4, 4)]),
    row("_npi_svd", (3, 2)).fails("no more rows"),
    row("_npi_svd", [[1, np.nan]]).refused("NaN"),
    real("_npi_eig", regular((2, 4, 4))).check(are_eigenpairs),
    real("_npi_eigh", symmetric((2, 4, 4))).check(are_eigenpairs),
    real("_npi_eigvals", regular((2, 4, 4))).check(are_eigenvalues),
    *(row("_npi_eigvalsh", (2, 4, 4), UPLO=half).types(REALS, "int32") for half in "LU"),
    *(row(name, [[0, 1], [-1, 0]]).fails("complex") for name in ("_npi_eig", "_npi_eigvals")),
    *(real("_npi_pinv_scalar_rcond", regular(shape)) for shape in [(2, 3, 5), (5, 3)]),
    real("_npi_pinv_scalar_rcond", regular((4, 4)), rcond=0.6),
    row("_npi_pinv_scalar_rcond", (0, 2)),
    row("_npi_pinv_scalar_rcond", regular((3, 3)), hermitian=True).expect(
        lambda a: np.linalg.pinv(a, hermitian=True)
    ),
    *(real("_npi_pinv", regular((2, 4, 3)), rcond) for rcond in [[0.01, 0.8], [0.5]]),
    row("_npi_pinv", (3, 2), [0.1, 0.2]).fails("rcond"),
    norm((2, 3, 4), flag=-2),
    norm((2, 3), flag=-2, keepdims=True),
    *(
        norm((2, 3, 4), ord=order, axis=axis)
        for order, axis in [(0, 0), (1, 1), (2, -1), (3, 0), (-1, 2)]
    ),
    *(norm((3, 2, 4), flag=1, axis=(2, 0), keepdims=each) for each in BOTH),
    *(
        norm(regular((3, 4)), ord=order).without("reference gradient", WRONG)
        for order in (1, -1, 2, -2)
    ),
    *(norm((4, 2, 3), axis=axis, flag=2) for axis in [(1, 2), (2, 0)]),
    norm((4, 2, 3), axis=(2, 0), flag=0).without("reference gradient", WRONG),
    norm((4, 3), ord=1, axis=0, flag=1),
    norm((4, 3), ord=1, axis=(0, 1), flag=2).without("reference gradient", WRONG),
    norm((4, 3), flag=2).expect(lambda x: np.linalg.norm(x, "nuc")),
    *(
        norm((2, 3, 4), ord=order, axis=axis).expect(
            lambda x, order=order, axis=axis: np.linalg.norm(x, order, axis)
        )
        for order in (np.inf, -np.inf)
        for axis in (1, (2, 0))
    ),
    row("_npi_norm", (0, 2), axis=0),
    row("_npi_norm", [3, -4], flag=-2).types("int32").expect(np.int32(5)),
    row("_npi_norm", (2, 2, 2)).refused("3 axes"),
    row("_npi_norm", (2, 2), axis=(0, 0)).refused("twice"),
]
