"""DataLoader workers, shared memory, fork and exit."""

import os

import pytest

from harness.process import can_mount, run_snippet, with_mounts

# Runs a command with a /dev/shm of its own, which the rest of the machine doesn't see.
WITH_SMALL_SHM = with_mounts("mount -t tmpfs -o size=1m tmpfs /dev/shm")


def test_workers_deliver_batches_and_leave_nothing_behind():
    code = """
        import os
        from mxnet.gluon.data import ArrayDataset, DataLoader
        from mxnet.gluon.data.vision.transforms import Compose, Normalize, ToTensor

        def descriptors():
            return len(os.listdir("/proc/self/fd"))

        images = np.random.default_rng(0).integers(0, 256, (50, 8, 8, 3), dtype="uint8")
        expected = (images.transpose(0, 3, 1, 2) / 255 - 0.5) / 2
        dataset = ArrayDataset(mx.nd.array(images, dtype="uint8"), np.arange(50))
        dataset = dataset.transform_first(Compose([ToTensor(), Normalize(0.5, 2)]))
        mx.nd.dot(mx.nd.ones((300, 300)), mx.nd.ones((300, 300)))
        loader, counts = DataLoader(dataset, 8, num_workers=2, pin_memory=True), []
        for _ in range(3):
            batches = [(data.asnumpy(), labels.asnumpy()) for data, labels in loader]
            data, labels = map(np.concatenate, zip(*batches))
            np.testing.assert_allclose(data, expected, atol=1e-6)
            assert labels.tolist() == list(range(50))
            counts.append(descriptors())
        assert counts[1] == counts[2], counts
    """
    before = set(os.listdir("/dev/shm"))
    run_snippet(code)
    assert set(os.listdir("/dev/shm")) <= before


def test_shared_memory_is_shared_and_has_no_name():
    code = """
        import os
        before = set(os.listdir("/dev/shm"))
        shared = mx.nd.zeros(3, mx.Context("cpu_shared"))
        print(set(os.listdir("/dev/shm")) - before, (shared + 1).context)
        if os.fork() == 0:
            mx.nd.sort(mx.nd.array([3, 1, 2]), out=shared)
            os._exit(0)
        os.wait()
        print(shared.asnumpy())
    """
    assert run_snippet(code) == "set() cpu(0)\n[1. 2. 3.]\n"


def test_shared_memory_that_cannot_be_had_is_an_error():
    """A limit on file sizes makes the same call fail as a full /dev/shm does."""
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            mx.nd.ones(1 << 20, mx.Context("cpu_shared"))
        except mx.MXNetError as error:
            print("shared memory" in str(error))
        print(mx.nd.ones(100, mx.Context("cpu_shared")).sum().asscalar())
    """
    assert run_snippet(code) == "True\n100.0\n"


@pytest.mark.skipif(not can_mount(), reason="mounting a small /dev/shm needs a mount namespace")
def test_a_full_dev_shm_is_an_error():
    code = """
        try:
            mx.nd.ones(1 << 20, mx.Context("cpu_shared"))
        except mx.MXNetError as error:
            print("out of memory" in str(error), "/dev/shm is full" in str(error))
        print(mx.nd.ones(100, mx.Context("cpu_shared")).sum().asscalar())
    """
    assert run_snippet(code, launcher=WITH_SMALL_SHM) == "True True\n100.0\n"


def test_fork_with_an_unread_failure():
    code = """
        import os
        bad = mx.nd.random.normal(0, -1, 3)
        child = os.fork()
        total = mx.nd.dot(mx.nd.ones((300, 300)), mx.nd.ones((300, 300))).max().asscalar()
        if child == 0:
            os._exit(int(total) - 293)
        print(total, os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_snippet(code) == "300.0 7\n"


def test_calls_work_after_shutdown():
    code = """
        library.call("MXNotifyShutdown")
        print(mx.nd.ones(3).sum().asscalar())
    """
    assert run_snippet(code) == "3.0\n"
