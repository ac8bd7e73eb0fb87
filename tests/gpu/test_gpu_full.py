"""A GPU that is really full, with no limit set. On hardware, nothing may run beside these tests."""

import pytest

from harness.process import run_snippet

RESERVES = pytest.mark.parametrize("reserve", ["5", "0"])


def run(code, reserve):
    """With no reserve, it is the driver that refuses, and not the pool."""
    settings = {"MXNET_GPU_MEM_POOL_RESERVE": reserve, "MXKEEL_GPU_MEMORY_LIMIT": ""}
    return run_snippet(code, environment=settings)


@RESERVES
def test_a_program_fills_the_gpu_frees_it_and_goes_on(reserve):
    code = """
        import pytest
        from harness import keel, sweeps
        from harness.compare import assert_same
        training, kept = sweeps.Training(), mx.nd.arange(5, ctx=mx.gpu())
        free, total = mx.context.gpu_memory_info()
        arrays = []
        for size in total // 16, total // 256, 2 << 20:
            with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\\(0\\)"):
                while sum(array.size for array in arrays) <= total:
                    arrays.append(mx.nd.empty(size, mx.gpu(), "uint8"))
                    arrays[-1][:1] = 1
            assert keel.last_kind() == "out of memory"
        assert mx.context.gpu_memory_info()[0] < total // 16
        assert kept.asnumpy().tolist() == [0, 1, 2, 3, 4]
        arrays.clear()
        # All that memory is now in the pool's cache, and kernels have yet to be loaded.
        training.place(mx.gpu())
        training.step()
        assert_same(training.weights(), training.expected)
        mx.gpu().empty_cache()
        assert mx.context.gpu_memory_info()[0] > free // 2
    """
    run(code, reserve)


@RESERVES
def test_a_first_step_beside_a_process_that_gives_memory_back_bit_by_bit(reserve):
    """On hardware the context, the kernels and NVIDIA's libraries each run short in turn."""
    code = """
        from harness import driver, keel, sweeps
        from harness.compare import assert_same
        training = sweeps.Training()
        def attempt():
            try:
                training.place(mx.gpu())
                training.step()
                assert_same(training.weights(), training.expected)
            except mx.MXNetError as error:
                assert keel.last_kind() == "out of memory", error
                return "short"
            return "done"
        with driver.Neighbour() as neighbour:
            for mebibytes in 0, 4, 16, 64, 128, *range(256, 1024, 32), 2048:
                neighbour.leave(mebibytes << 20)
                print(attempt())
        print(attempt())
    """
    outcomes = run(code, reserve).split()
    assert (outcomes[0], outcomes[-1]) == ("short", "done"), outcomes


@RESERVES
def test_a_process_that_takes_the_memory_midway_costs_no_arrays(reserve):
    code = """
        import pytest
        from harness import driver
        weight = mx.nd.ones(1 << 21, mx.gpu())
        weight += weight * 1
        mx.gpu().empty_cache()
        with driver.Neighbour() as neighbour:
            neighbour.leave(0)
            for _ in range(3):
                with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\\(0\\)"):
                    weight += weight * 1
            assert mx.nd.ones(3).sum().asscalar() == 3
        assert (weight.asnumpy() == 2).all()
        weight += weight * 1
        assert (weight.asnumpy() == 4).all()
    """
    run(code, reserve)
