"""Kernels that really fault, forked workers, and exit. Each test has a process of its own."""

import textwrap

import pytest

from harness.process import run_snippet

FORKS = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}

# Linux maps nothing at the address 4096, so no GPU can reach it.
FAULTS = {
    "our kernel reads a bad DLPack tensor": """
        import ctypes
        from mxnet.ndarray.ndarray import DLManagedTensor
        shape, handle = (ctypes.c_int64 * 1)(64), ctypes.c_void_p()
        tensor = DLManagedTensor((4096, (2, 0), 1, (2, 32, 1), shape))
        library.call("MXNDArrayFromDLPack", ctypes.byref(tensor), ctypes.byref(handle))
        def meet_fault():
            (mx.nd.NDArray(handle) + 1).asnumpy()
    """,
    "another library's kernel faults": """
        from harness import driver
        ptx = '''
            .version 8.0
            .target sm_70
            .address_size 64
            .visible .entry store(.param .u64 target) {
                .reg .b64 %rd<2>;
                ld.param.u64 %rd1, [target];
                st.global.u64 [%rd1], %rd1;
                ret;
            }
        '''
        with driver.primary_context():
            assert driver.run_kernel(driver.compile_kernel(ptx, "store"), 4096) == 700
        def meet_fault():
            (kept + 1).asnumpy()
    """,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_after_error_700_the_cpu_trains_and_exit_keeps_its_status(fault):
    before = """
        import pytest
        from harness import sweeps
        from harness.compare import assert_same
        training = sweeps.Training()
        training.place(mx.gpu())
        training.step()
        kept, pinned = mx.nd.ones(1000, mx.gpu()), mx.nd.ones(1000, mx.cpu_pinned())
        mx.nd.waitall()
    """
    after = """
        with pytest.raises(mx.MXNetError, match="device lost.*700"):
            meet_fault()
        sweeps.assert_lost(kept)
        assert pinned.sum().asscalar() == 1000
        del kept, pinned
        training.place(mx.cpu())
        training.step()
        assert_same(training.weights(), training.expected)
        raise SystemExit(7)
    """
    # The simulator describes the fault on standard error.
    code = "".join(map(textwrap.dedent, [before, FAULTS[fault], after]))
    run_snippet(code, status=7, quiet=False)
    run_snippet("assert mx.nd.ones(3, mx.gpu()).sum().asscalar() == 3")


def test_workers_forked_during_training_feed_the_gpu():
    code = """
        values = np.arange(64 * 1024, dtype="float32").reshape(64, 1024)
        total = mx.nd.zeros(1024, mx.gpu())
        for _ in range(2):
            loader = mx.gluon.data.DataLoader(values, 8, num_workers=2, pin_memory=True)
            for batch in loader:
                total += batch.as_in_context(mx.gpu()).sum(axis=0)
        assert np.array_equal(total.asnumpy(), 2 * values.sum(axis=0))
    """
    run_snippet(code, environment=FORKS)


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("raise SystemExit(7)", 7)])
def test_exit_while_threads_use_the_gpu_keeps_its_status(ending, status):
    code = f"""
        import threading
        started = threading.Barrier(3)
        def work():
            x = mx.nd.ones((32, 32), mx.gpu())
            mx.nd.dot(x, x).copyto(mx.cpu_pinned()).asnumpy()
            started.wait()
            while True:
                mx.nd.dot(x, x).copyto(mx.cpu_pinned()).asnumpy()
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
        {ending}
    """
    run_snippet(code, status=status)
