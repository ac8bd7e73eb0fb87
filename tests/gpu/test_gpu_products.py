"""Our own matrix products, which run where cuBLAS is missing."""

import pytest

from harness import gpu
from harness.process import run_snippet

pytestmark = pytest.mark.simulator


def run_without_cublas(code):
    """With the pool off, an overrun of the scratch loses the device."""
    environment = {"MXNET_GPU_MEM_POOL_TYPE": "Unpooled"}
    run_snippet(code, launcher=gpu.simulator("--no-cublas"), environment=environment)


def test_products_are_exact_and_cut_only_where_tiles_are_few():
    code = """
        import itertools
        from harness import gpu
        random = np.random.default_rng(0)

        def check(sizes, launches, dtype, flips):
            batches, m, n, k = sizes
            shapes = (m, k), (k, n), (m, n)
            a, b, c = (random.integers(-1, 2, (batches, *shape)) for shape in shapes)
            stored = [each.swapaxes(1, 2) if flip else each for each, flip in zip([a, b], flips)]
            arrays = [mx.nd.array(each, mx.gpu(), dtype) for each in stored]
            options = {"transpose_a": flips[0], "transpose_b": flips[1]}
            before = gpu.calls("cuLaunchKernel")
            product = mx.nd.batch_dot(*arrays, **options)
            assert gpu.calls("cuLaunchKernel") - before == launches, sizes
            expected = a.astype(float) @ b
            np.testing.assert_array_equal(product.asnumpy(), expected, str(sizes))
            if dtype != "float16":
                addend = mx.nd.array(c, mx.gpu(), dtype)
                scaled = mx.nd.linalg.gemm(*arrays, addend, alpha=0.5, beta=2, **options)
                np.testing.assert_array_equal(scaled.asnumpy(), expected / 2 + 2 * c, str(sizes))

        LAUNCHES = {
            (2, 65, 7, 19): 1,
            (1, 3, 2, 511): 1,
            (2, 3, 66, 1031): 2,
            (1, 1, 1, 5): 1,
            (2, 1, 1, 20_011): 2,
            (2, 1, 37, 50): 1,
            (1, 1, 5, 9001): 2,
            (2, 35, 1, 4099): 2,
        }
        both = list(itertools.product([False, True], repeat=2))
        for (sizes, launches), flips in itertools.product(LAUNCHES.items(), both):
            for dtype in "float16", "float32", "float64":
                check(sizes, launches, dtype, flips)
        # Large tiles, whole and in parts.
        check((32, 131, 129, 9), 1, "float32", (True, False))
        check((64, 65, 66, 515), 2, "float16", (False, True))
    """
    run_without_cublas(code)


def test_float16_parts_are_kept_in_float32():
    """Each part of the sum is far beyond the range of float16."""
    code = """
        a = mx.nd.full((2, 16_384), 32, mx.gpu(), "float16")
        column = np.repeat([32, -32], 8192)
        column[0] += 1
        b = mx.nd.array(np.stack([column, column], 1), mx.gpu(), "float16")
        assert (mx.nd.dot(a, b).asnumpy() == 32).all()
        assert mx.nd.dot(a[0], b[:, 0]).asscalar() == 32
    """
    run_without_cublas(code)


def test_a_product_in_parts_that_fails_leaves_its_target_alone():
    code = """
        import itertools
        import pytest
        from harness import gpu
        a, b = mx.nd.ones((3, 2000), mx.gpu()), mx.nd.ones((2000, 2), mx.gpu())
        target = mx.nd.full((3, 2), 7, mx.gpu())
        mx.nd.dot(a, b).wait_to_read()
        allocated, launches = gpu.allocated_bytes(), set()
        for nth in itertools.count(1):
            before = gpu.calls("cuLaunchKernel")
            gpu.fail_call(nth, 1)
            try:
                mx.nd.dot(a, b, out=target)
            except mx.MXNetError:
                launches.add(gpu.calls("cuLaunchKernel") - before)
                assert (target.asnumpy() == 7).all() and gpu.allocated_bytes() == allocated
            else:
                # A failure to restore the thread's context doesn't fail the call.
                if not gpu.has_failed():
                    break
                assert (target.asnumpy() == 2000).all()
                target[:] = 7
        assert launches == {0, 1, 2}, launches
        assert (target.asnumpy() == 2000).all()

        target[:] = 7
        gpu.take_memory(2**40)
        with pytest.raises(mx.MXNetError, match="out of memory on gpu"):
            mx.nd.dot(a, b, out=target)
        assert (target.asnumpy() == 7).all()
    """
    run_without_cublas(code)
