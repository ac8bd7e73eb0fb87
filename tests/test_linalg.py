"""mx.np.linalg against NumPy on seeded random matrices, and on matrices that are hard to bear."""

import mxnet as mx
import numpy as np
import pytest

from harness.process import run_snippet

TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


@pytest.fixture(autouse=True)
def numpy_shapes():
    with mx.np_shape(True):
        yield


def call(name, *arguments):
    """A function of mx.np.linalg, or else of mx.nd.linalg, on numpy arrays."""
    module, make = (mx.np, mx.np.array) if hasattr(mx.np.linalg, name) else (mx.nd, mx.nd.array)
    arguments = [make(a, dtype=a.dtype) if isinstance(a, np.ndarray) else a for a in arguments]
    result = getattr(module.linalg, name)(*arguments)
    return [x.asnumpy() for x in result] if isinstance(result, list | tuple) else result.asnumpy()


def transposed(matrices):
    return matrices.swapaxes(-1, -2)


@pytest.fixture(params=range(24))
def trial(request):
    """Makes random matrices in one batch shape and type, and compares with a tolerance to suit."""

    class Trial:
        random = np.random.default_rng(request.param)
        dtype = ("float32", "float64")[request.param % 2]
        # The largest are beyond the sizes at which faer changes its methods.
        side = (1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 70, 140)[request.param // 2]
        batch = tuple(random.integers(1, 4, random.integers(3 if side < 100 else 1)))
        other = side + random.integers(2 * side)

        def matrices(self, rows, columns):
            return self.random.normal(size=(*self.batch, rows, columns)).astype(self.dtype)

        def same(self, actual, expected):
            assert actual.dtype == self.dtype and actual.shape == np.shape(expected)
            allowed = TOLERANCES[self.dtype] * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, atol=allowed)

    return Trial()


def test_systems(trial):
    a, b = trial.matrices(trial.side, trial.side), trial.matrices(trial.side, trial.other)
    exact = a.astype("float64")
    trial.same(call("inv", a), np.linalg.inv(exact))
    trial.same(call("solve", a, b), np.linalg.solve(exact, b))
    trial.same(call("solve", a, b[..., 0]), np.linalg.solve(exact, b[..., 0]))
    for actual, expected in zip(call("slogdet", a), np.linalg.slogdet(exact), strict=True):
        trial.same(actual, expected)
    if trial.side < 20:
        trial.same(call("det", a), np.linalg.det(exact))


def test_symmetric_matrices(trial):
    root = trial.matrices(trial.side, trial.other + 5)
    a = root @ transposed(root)
    trial.same(call("cholesky", a), np.linalg.cholesky(a.astype("float64")))
    values, vectors = call("eigh", np.triu(a), "U")
    trial.same(values, np.linalg.eigvalsh(a))
    trial.same(call("eigvalsh", np.tril(a)), values)
    trial.same(vectors * values[..., None, :] @ transposed(vectors), a)


def test_real_eigenvalues(trial):
    basis = trial.matrices(trial.side, trial.side) + 4 * trial.side**0.5 * np.eye(trial.side)
    expected = np.broadcast_to(np.arange(trial.side) - 1.5, basis.shape[:-1])
    a = (basis * expected[..., None, :] @ np.linalg.inv(basis)).astype(trial.dtype)
    values, vectors = call("eig", a)
    trial.same(np.sort(values), expected)
    trial.same(np.sort(call("eigvals", a)), expected)
    trial.same(a @ vectors, vectors * values[..., None, :])
    trial.same(np.linalg.norm(vectors, axis=-2), np.ones(values.shape))


@pytest.mark.parametrize("has_full_rank", [True, False])
def test_wide_matrices(trial, has_full_rank):
    a = trial.matrices(trial.side, trial.other)
    if not has_full_rank:
        a[..., 1::2, :] = a[..., :1, :]
    identity = np.broadcast_to(np.eye(trial.side), (*trial.batch, trial.side, trial.side))
    left, values, right = call("svd", a)
    trial.same(values, np.linalg.svd(a, compute_uv=False))
    trial.same(left * values[..., None, :] @ right, a)
    q, lower = call("gelqf", a)
    trial.same(np.tril(lower) @ q, a)
    for rows in (left, right, q):
        trial.same(rows @ transposed(rows), identity)
    for each in (a, transposed(a)):
        trial.same(call("pinv", each, 1e-5), np.linalg.pinv(each.astype("float64"), 1e-5))


def test_norms(trial):
    data = trial.matrices(3, 4)
    axes = tuple(int(axis) for axis in trial.random.permutation(data.ndim)[:2] - data.ndim)
    keepdims = bool(trial.random.integers(2))
    for axis, orders in [
        (axes[0], (None, 0, 1, 2, -1.5, np.inf)),
        (axes, ("fro", "nuc", 2, -2, -np.inf)),
    ]:
        for order in orders:
            trial.same(
                call("norm", data, order, axis, keepdims),
                np.linalg.norm(data, order, axis, keepdims),
            )


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales(scale):
    a = np.random.default_rng(0).normal(size=(20, 20))
    np.testing.assert_allclose(call("svd", a * scale)[1] / scale, np.linalg.svd(a)[1])
    np.testing.assert_allclose(call("eigvalsh", a * scale) / scale, np.linalg.eigvalsh(a))
    np.testing.assert_allclose(call("slogdet", a * scale), np.linalg.slogdet(a * scale))
    np.testing.assert_allclose(call("norm", a * scale) / scale, np.linalg.norm(a))


@pytest.mark.parametrize("side", [1, 3, 40, 150])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1.7e308, 5e-324, 0, 1])
def test_strange_elements_give_a_result_or_a_plain_error(side, value):
    for step in (1, 7):
        a = np.eye(side)
        a.ravel()[::step] = value
        for name in ("inv", "det", "cholesky", "potri", "gelqf", "svd", "pinv", "eig", "eigh"):
            try:
                call(name, a)
            except mx.MXNetError as error:
                assert "the input matrix" in str(error), "it must not panic"
            else:
                assert np.isfinite(value) or name in ("inv", "det", "cholesky", "potri", "gelqf")


def test_the_first_failure_of_a_batch_is_raised_when_it_is_read():
    a = np.tile(np.eye(8), (999, 1, 1))
    a[[500, 900], 0] = 0
    inverse = mx.np.linalg.inv(mx.np.array(a))
    with pytest.raises(mx.MXNetError, match="matrix 500 of the input is singular"):
        inverse.asnumpy()


def test_a_small_stack_and_a_forked_child_give_the_same_results():
    run_snippet("""
        import os, threading
        mx.npx.set_np()
        a = np.random.default_rng(0).normal(size=(200, 200))
        a = mx.np.array(a @ a.T + np.eye(200), dtype="float64")
        names = ["inv", "cholesky", "pinv", "eigvalsh", "eigvals"]
        def compute():
            return [getattr(mx.np.linalg, name)(a).asnumpy().tobytes() for name in names]
        def on_thread():
            with mx.np_shape(True):
                results.append(compute())
        results = [compute()]
        threading.stack_size(256 << 10)
        thread = threading.Thread(target=on_thread)
        thread.start()
        if not (child := os.fork()):
            os._exit(compute() != results[0])
        thread.join()
        assert os.waitpid(child, 0)[1] == 0 and results[0] == results[1]
    """)


def test_a_large_factorization_asks_no_more_of_the_heap_than_a_small_one():
    """A request from within one could not fail cleanly."""
    run_snippet(
        """
        from harness import keel
        mx.set_np_shape(True)
        linalg, internal = mx.nd.linalg, mx.nd.numpy._internal

        def requests(function, side):
            a = np.random.default_rng(0).normal(size=(2, side, side))
            a = mx.nd.array(a @ a.transpose(0, 2, 1) + np.eye(side), dtype="float64")
            a = a.as_np_ndarray() if function in (internal.svd, internal.eig) else a
            function(a), function(a)
            for nth in range(1, 1000):
                keel.inject("heap_allocation", nth)
                try:
                    function(a)
                except mx.MXNetError as error:
                    assert "out of memory" in str(error)
                if not keel.inject("heap_allocation", 0):
                    return nth

        classic = linalg.inverse, linalg.potrf, linalg.gelqf, linalg.syevd
        for each in *classic, internal.svd, internal.eig:
            assert 1 < requests(each, 140) == requests(each, 4), each
        """,
        environment={"OMP_NUM_THREADS": "1"},
    )


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_large_cholesky_factor_reads_one_half_and_knows_a_bad_matrix(dtype):
    roots = np.random.default_rng(0).normal(size=(2, 401, 401))
    a = (roots @ transposed(roots) + 401 * np.eye(401)).astype(dtype)
    lower = np.where(np.tri(401, dtype=bool), a, np.nan).astype(dtype)
    expected = np.linalg.cholesky(a.astype("float64"))
    np.testing.assert_allclose(call("potrf", lower), expected, atol=TOLERANCES[dtype])
    a[1, 300, 300] = -1
    with pytest.raises(mx.MXNetError, match="matrix 1 of the input is not positive definite"):
        call("potrf", a)


@pytest.mark.parametrize("kind", range(8))
def test_large_float32_triangles(kind):
    transpose, rightside, lower = (bool(kind & bit) for bit in (1, 2, 4))
    random = np.random.default_rng(kind)
    a, x = random.normal(size=(2, 130, 130)) + 30 * np.eye(130), random.normal(size=(2, 130, 141))
    triangle = np.tril(a) if lower else np.triu(a)
    triangle = transposed(triangle) if transpose else triangle
    x = transposed(x) if rightside else x
    b = x @ triangle if rightside else triangle @ x
    options = {"transpose": transpose, "rightside": rightside, "lower": lower, "alpha": 2}
    found = mx.nd.linalg.trsm(mx.nd.array(a), mx.nd.array(b), **options)
    np.testing.assert_allclose(found.asnumpy(), 2 * x, atol=2e-5)
