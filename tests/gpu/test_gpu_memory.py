"""Running out of memory on a GPU, and failures that must stay with their own data."""

import ctypes

import mxnet as mx
import pytest

from harness import gpu, keel, library
from harness.process import run_snippet

MIB = 1 << 20


def small_gpus(size):
    """The ways to have only `size`: as arguments of `run_snippet`."""
    limit = pytest.param({"environment": {"MXKEEL_GPU_MEMORY_LIMIT": size}}, id="limit")
    device = pytest.param(
        {"launcher": gpu.simulator("--memory", size)}, id="device", marks=pytest.mark.simulator
    )
    return pytest.mark.parametrize("small_gpu", [limit, device])


@small_gpus("1GiB")
def test_an_accidental_broadcast_raises_and_the_corrected_call_works(small_gpu):
    code = """
        import pytest
        from harness import keel
        ones = mx.nd.ones((100000, 1), mx.gpu())
        def loss(labels):
            return mx.nd.broadcast_sub(ones, labels).square().mean(axis=1)
        live = keel.live_bytes(mx.gpu())
        for _ in range(3):
            with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\\(0\\).*37.3 GiB"):
                loss(ones.reshape(-1))
            assert keel.last_kind() == "out of memory"
            assert np.array_equal(loss(ones).asnumpy(), np.zeros(100000))
            assert keel.live_bytes(mx.gpu()) == live
    """
    run_snippet(code, **small_gpu)


@small_gpus("1GiB")
def test_the_unread_array_that_does_not_fit_raises_on_its_own_line(small_gpu):
    code = """
        arrays = []
        for line in range(1, 8):
            try:
                arrays.append(mx.np.ones((500, 500, 330), ctx=mx.gpu()))
            except mx.MXNetError as error:
                assert "out of memory on gpu(0)" in str(error)
                print(line)
    """
    assert run_snippet(code, **small_gpu).split() == ["4", "5", "6", "7"]


@small_gpus("16MiB")
def test_a_long_recorded_chain_fits_where_eight_arrays_do(small_gpu):
    code = """
        start = x = mx.nd.zeros((16 << 20) // 8 // 4, mx.gpu())
        start.attach_grad()
        with mx.autograd.record():
            for _ in range(200):
                x = x + 1
        x.backward()
        assert (x.asnumpy() == 200).all() and (start.grad.asnumpy() == 1).all()
    """
    run_snippet(code, **small_gpu)


@pytest.mark.parametrize("spaces", ["1", "4"])
def test_an_unread_bad_draw_fails_only_its_own_result(spaces):
    code = """
        import pytest
        from harness.compare import assert_same
        def later(context):
            mx.random.seed(3)
            bad = mx.nd.random.normal(0, -1, (2, 2), ctx=context)
            results = []
            for _ in range(5):
                data = mx.nd.random.normal(0, 1, (2, 3, 6, 6), ctx=context)
                weight = mx.nd.random.uniform(0, 1, (4, 3, 3, 3), ctx=context)
                maps = mx.nd.Convolution(data, weight, kernel=(3, 3), num_filter=4, no_bias=True)
                results += [data.asnumpy(), maps.asnumpy(), maps.sum(axis=(0, 2)).asnumpy()]
            with pytest.raises(mx.MXNetError, match="scale is -1"):
                bad.asnumpy()
            assert np.isnan(bad.asnumpy()).all()
            return results
        assert_same(later(mx.gpu()), later(mx.cpu()))
    """
    run_snippet(code, environment={"MXNET_GPU_TEMP_SPACE": spaces})


def test_a_failed_update_leaves_its_target():
    weight = mx.nd.ones(1 << 20, mx.gpu())
    states = [mx.nd.zeros_like(weight) for _ in range(2)]
    settings = {"learning_rates": [1], "wds": [0], "step_count": [1], "out": weight}
    gradient = mx.nd.ones_like(weight)
    with keel.headroom(0, mx.gpu()), pytest.raises(mx.MXNetError, match="out of memory on gpu"):
        mx.nd._internal._multi_lamb_update(weight, gradient, *states, **settings)
    assert (weight.asnumpy() == 1).all()
    assert not any(state.asnumpy().any() for state in states)


def test_memory_information_is_the_same_in_both_widths():
    free, total = mx.context.gpu_memory_info(0)
    assert 0 < free <= total
    free_mib, total_mib = ctypes.c_int(), ctypes.c_int()
    library.call("MXGetGPUMemoryInformation", 0, ctypes.byref(free_mib), ctypes.byref(total_mib))
    assert 0 < free_mib.value <= total_mib.value == total // MIB
    with pytest.raises(mx.MXNetError, match="out of range"):
        mx.context.gpu_memory_info(mx.context.num_gpus())


@pytest.mark.simulator
def test_cached_memory_is_not_free_until_the_cache_is_emptied():
    mx.gpu().empty_cache()
    free = mx.context.gpu_memory_info()[0]
    mx.nd.zeros(16 * MIB, mx.gpu(), "float32").wait_to_read()
    assert mx.context.gpu_memory_info()[0] == free - 64 * MIB
    mx.gpu().empty_cache()
    assert mx.context.gpu_memory_info()[0] == free


@pytest.mark.simulator
def test_memory_that_another_process_takes_and_returns():
    mx.gpu().empty_cache()
    gpu.take_memory(mx.context.gpu_memory_info()[0] - 8 * MIB)
    try:
        with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\(0\).*free of"):
            mx.nd.ones(4 * MIB, mx.gpu())
    finally:
        gpu.take_memory(0)
    assert mx.nd.ones(4 * MIB, mx.gpu()).asnumpy().all()
