"""What waits for what: other libraries' work, uploads, peers and the PTX compiler."""

import ctypes
import threading
import time

import mxnet as mx
import numpy as np
import pytest

from harness import gpu, keel, library
from harness.process import run_snippet

LEGACY_STREAM = ctypes.c_void_p(1)


class Neighbour:
    """Another library in the process. Like PyTorch, it works on stream 0 of the primary context."""

    def __init__(self):
        self.driver, self.context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        mx.nd.ones(1, mx.gpu())
        assert self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), 0) == 0

    def __call__(self, function, *arguments):
        self.driver.cuCtxSetCurrent(self.context)
        assert getattr(self.driver, function)(*arguments, LEGACY_STREAM) == 0
        self.driver.cuCtxSetCurrent(None)

    def current_context(self):
        context = ctypes.c_void_p()
        assert self.driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
        return context.value


@pytest.fixture
def shared():
    """An array that has been exported, and its address."""
    array, tensor = mx.nd.zeros(1000, mx.gpu(), "int32"), ctypes.c_void_p()
    library.call("MXNDArrayToDLPack", array.handle, ctypes.byref(tensor))
    yield array, ctypes.c_uint64.from_address(tensor.value)
    library.call("MXNDArrayCallDLPackDeleter", tensor)


def test_our_work_follows_stream_0(shared):
    array, address = shared
    Neighbour()("cuMemsetD32Async", address, 7, ctypes.c_size_t(array.size))
    assert (array + 1).asnumpy().tolist() == [8] * array.size


def test_stream_0_follows_our_work(shared):
    (array, address), neighbour = shared, Neighbour()
    array += 5
    seen = np.zeros(array.size, "int32")
    target, size = ctypes.c_void_p(seen.ctypes.data), ctypes.c_size_t(seen.nbytes)
    neighbour("cuMemcpyDtoHAsync_v2", target, address, size)
    neighbour("cuStreamSynchronize")
    assert (seen == 5).all()


def test_a_thread_keeps_its_context_or_its_lack_of_one():
    neighbour, seen = Neighbour(), []

    def work():
        for context in None, neighbour.context:
            neighbour.driver.cuCtxSetCurrent(context)
            x = mx.nd.ones((2, 2), mx.gpu(mx.context.num_gpus() - 1))
            mx.nd.dot(x, x).copyto(mx.gpu(0)).asnumpy()
            seen.append(neighbour.current_context())

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [None, neighbour.context.value]


def feed(place, size, steps=7):
    """Uploads batches and labels from buffers that it then reuses, and gives each step's result."""
    batch, labels, results = mx.nd.zeros(size, place), mx.nd.zeros(9, place), []
    for step in range(steps):
        batch[:], labels[:] = step, 10 * step
        data, label = (each.as_in_context(mx.gpu()) for each in (batch, labels))
        results.append(data[:9] + data[-9:] + label)
        yield results
    assert [each.asnumpy().tolist() for each in results] == [[12 * n] * 9 for n in range(steps)]


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("place", "size"), [(mx.cpu_pinned(), 1 << 21), (mx.cpu_pinned(), 100), (mx.cpu(), 1 << 21)]
)
def test_an_upload_leaves_the_last_step_running(place, size):
    mx.nd.ones(1, mx.gpu()).wait_to_read()
    mx.gpu().empty_cache()
    behind, queued = gpu.calls("cuLaunchKernel") - gpu.computed(), []
    for _ in feed(place, size):
        queued.append(gpu.calls("cuLaunchKernel") - gpu.computed() - behind)
    # Each step launches two kernels, and those of the step before have not been waited for.
    assert min(queued[1:]) >= 4, queued


def test_uploads_need_no_room_for_staging_and_hold_none():
    mx.nd.ones(1, mx.gpu()).wait_to_read()
    live = keel.live_bytes(mx.gpu())
    assert len([*feed(mx.cpu_pinned(), 1 << 21)]) == 7
    assert keel.live_bytes(mx.gpu()) == live
    with keel.headroom(20 << 20, mx.gpu()):
        assert len([*feed(mx.cpu_pinned(), 1 << 21)]) == 7


def test_pinned_pages_stay_the_gpus_after_a_fork():
    code = """
        from harness import gpu, sweeps
        device = mx.nd.zeros(5000, mx.gpu())
        host = mx.nd.ones(5000, mx.cpu_pinned())
        for value in 2, 3:
            assert sweeps.in_child(lambda: int(host[0].asscalar())) == 2 * value - 3
            host[:] = value
            (host.copyto(device) * 2 - 1).copyto(host)
            assert (host.asnumpy() == 2 * value - 1).all()
    """
    run_snippet(code, environment={"PYTHONWARNINGS": "ignore::DeprecationWarning"})


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("options", "setting", "requests"), [([], "1", 2), (["--no-peer-links"], "1", 2), ([], "0", 0)]
)
def test_peer_access_is_asked_for_once_each_way(options, setting, requests):
    code = """
        from harness import gpu
        x = mx.nd.ones(3, mx.gpu(0))
        for _ in range(3):
            x = (x.copyto(mx.gpu(1)) + 1).copyto(mx.gpu(0))
        print(x.sum().asscalar(), gpu.calls("cuCtxEnablePeerAccess"))
    """
    launcher = gpu.simulator("--devices", "2", *options)
    printed = run_snippet(code, launcher=launcher, environment={"MXNET_ENABLE_GPU_P2P": setting})
    assert printed == f"12.0 {requests}\n"


def launch_beside_a_compilation():
    x = mx.nd.ones(4, mx.gpu()) + 1
    gpu.stall_compiler(True)
    compiling = threading.Thread(target=lambda: mx.nd.softmax(x))
    compiling.start()
    while not gpu.stall_compiler(True):
        time.sleep(0.01)
    launching = threading.Thread(target=lambda: (x + 1).asnumpy())
    launching.start()
    launching.join(60)
    was_held_up = launching.is_alive()
    gpu.stall_compiler(False)
    assert not was_held_up


@pytest.mark.simulator
def test_compiling_one_file_holds_up_no_other_kernel():
    run_snippet("from gpu.test_gpu_streams import *; launch_beside_a_compilation()")
