"""The failure contract: panics, and running out of memory."""

import mxnet as mx
import pytest
from mxnet import nd

from harness import keel, library, models
from harness.compare import assert_same
from harness.process import run_snippet
from test_deferred import in_thread

GIB = {"MXKEEL_CPU_MEMORY_LIMIT": "1GiB"}


def test_a_panic_in_an_entry_point_is_an_error():
    x = nd.ones(3)
    with keel.fault("entry_panic"), pytest.raises(mx.error.InternalError, match="injected"):
        x.wait_to_read()
    assert keel.last_kind() == "internal"
    assert x.sum().asscalar() == 3


def test_a_panic_in_a_worker_is_an_error():
    code = """
        from harness import keel
        x = mx.nd.ones((512, 512))
        with keel.fault("worker_panic"):
            try:
                for _ in range(10_000):
                    mx.nd.dot(x, x)
            except mx.error.InternalError as error:
                print("injected in a worker" in str(error))
        print(mx.nd.dot(x, x).min().asscalar())
    """
    assert run_snippet(code, environment={"OMP_NUM_THREADS": "2"}) == "True\n512.0\n"


def test_the_last_error_belongs_to_its_thread():
    with pytest.raises(mx.MXNetError):
        nd.ones(2) + nd.ones(3)
    message = library.c_api().MXGetLastError()
    assert "truncated" in in_thread(lambda: nd.load_frombuffer(b"\x12\x01"))
    assert (library.c_api().MXGetLastError(), keel.last_kind()) == (message, "invalid argument")


def test_an_accidental_broadcast_can_be_caught_again_and_again():
    code = """
        from harness import keel
        n, loss, ones = 100_000, mx.gluon.loss.SoftmaxCELoss(), mx.nd.ones
        for _ in range(5):
            try:
                loss(ones((n, 1)), ones((n,)), ones((n,)))
            except mx.MXNetError as error:
                message = str(error)
            assert keel.last_kind() == "out of memory"
            assert not loss(ones((n, 1)), ones((n,)), ones((n, 1))).asnumpy().any()
        print(message, keel.live_bytes())
    """
    output = run_snippet(code, environment=GIB)
    assert output.startswith(
        "OutOfMemoryError: out of memory on cpu(0): broadcast_mul of (100000,1) and (100000,) "
        "needs 37.3 GiB for its float32 result (100000,100000). Limit 1.0 GiB, live "
    )
    assert output.endswith("Nothing was changed. 0\n")


def test_out_of_memory_is_raised_by_the_call_that_asked():
    code = """
        arrays = []
        try:
            for _ in range(7):
                arrays.append(mx.np.ones((500, 500, 330)))
        except mx.MXNetError as error:
            print(len(arrays), "out of memory" in str(error))
        print([array.as_nd_ndarray().min().asscalar() for array in arrays])
        arrays.clear()
        print(len([mx.np.ones((500, 500, 330)) for _ in range(3)]))
    """
    assert run_snippet(code, environment=GIB) == "3 True\n[1.0, 1.0, 1.0]\n3\n"


def test_without_a_limit_the_machine_is_asked_first():
    with pytest.raises(mx.MXNetError, match=r"out of memory.*64\.0 TiB"):
        nd.empty(1 << 44)


def test_a_failed_call_leaves_its_target_alone():
    target = models.array((1024, 1024))
    before = target.asnumpy()
    with keel.headroom(1 << 20), pytest.raises(mx.MXNetError, match="out of memory"):
        nd.dot(target, target, out=target)
    assert_same(target, before, tolerance=0)


def test_the_cache_can_be_emptied():
    nd.ones(1 << 22)
    assert keel.statistic("cached_bytes") >= 1 << 24
    mx.cpu().empty_cache()
    assert keel.statistic("cached_bytes") < 1 << 22


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MXKEEL_CPU_MEMORY_LIMIT", "lots"),
        ("MXKEEL_CPU_ISA", "mmx"),
        ("MXNET_ENGINE_TYPE", "Naive"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(AssertionError, match=f"MXNetError: .*{name}.*{value}"):
        run_snippet("mx.nd.ones(1)", environment={name: value})


def test_convolving_many_sizes_keeps_little_memory():
    code = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        weight, before = mx.nd.ones((16, 3, 3, 3)), resident()
        for size in range(2000):
            image = mx.nd.ones((1, 3, 20 + size // 50, 20 + size % 50))
            mx.nd.Convolution(image, weight, kernel=(3, 3), num_filter=16, no_bias=True).asnumpy()
        print(resident() - before)
    """
    assert int(run_snippet(code)) < 40 << 20
