"""The failure contract: panics, deferred failures, and running out of memory."""

import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from harness import keel, library, models
from harness.compare import assert_same
from harness.process import run_snippet

GIB = {"MXKEEL_CPU_MEMORY_LIMIT": "1GiB"}


def failed(shape=(3,)):
    return nd.random.normal(0, -1, shape)


def raises(array):
    with pytest.raises(mx.MXNetError, match="scale"):
        array.wait_to_read()


def in_thread(work):
    """What `work` raises on another thread, if anything."""
    errors = [None]

    def run():
        try:
            work()
        except mx.MXNetError as error:
            errors[0] = str(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return errors[0]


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


def test_a_failed_array_raises_once_for_each_thread_then_reads_as_nan():
    bad = failed((2, 3))
    raises(bad[1])
    assert np.isnan(bad.asnumpy()).all()
    assert "scale" in in_thread(bad.asnumpy)
    integers = bad.astype("int32")
    raises(integers)
    assert not integers.asnumpy().any()


def test_a_failure_reaches_all_that_is_computed_from_it_and_nothing_else():
    good, bad = nd.ones(3), failed()
    results = [bad + 1, bad * good, bad.copy(), nd.CachedOp(mx.sym.var("x") * 2)(bad)]
    uniform = nd.random.uniform(2, 3, 100).asnumpy()
    assert ((uniform >= 2) & (uniform <= 3)).all()
    assert good.sum().asscalar() == 3
    for result in results:
        raises(result)


def test_a_bad_index_fails_only_its_result():
    data = nd.ones(3)
    bad = nd.take(data, nd.array([7]), mode="raise")
    assert data.sum().asscalar() == 3
    with pytest.raises(mx.MXNetError, match="indices has the value 7"):
        bad.asnumpy()


def test_only_overwriting_all_of_an_array_clears_its_failure():
    whole, part = failed(), failed()
    whole[:] = 1
    part[:2] = 1
    assert whole.asnumpy().tolist() == [1, 1, 1]
    raises(part)


def test_wait_all_raises_an_unreported_failure_of_this_thread_once():
    nd.waitall()
    failed()
    nd.waitall()
    first, second = failed(), failed()
    derived = first + 1
    assert in_thread(nd.waitall) is None
    with pytest.raises(mx.MXNetError, match="scale"):
        nd.waitall()
    nd.waitall()
    assert all(np.isnan(array.asnumpy()).all() for array in (first, second, derived))
    read = failed()
    raises(read)
    nd.waitall()


def add_in_place(target, bad):
    target += bad


def assign_a_part(target, bad):
    target[1:] = bad[1:]


def optimize(target, bad):
    state = nd.ones(3), nd.ones(3)
    nd.adam_update(target, bad, *state, lr=1, out=target)
    return state


@pytest.mark.parametrize("update", [add_in_place, assign_a_part, optimize])
def test_an_update_from_a_failed_array_is_skipped(update):
    target, bad = nd.ones(3), failed()
    states = update(target, bad) or ()
    raises(target + 1)
    for array in target, *states:
        assert array.asnumpy().tolist() == [1, 1, 1]
    assert (target + 1).sum().asscalar() == 6


def test_replacing_a_whole_array_with_a_failed_one_loses_it():
    target = nd.ones(3)
    target[:] = failed()
    raises(target)
    assert np.isnan(target.asnumpy()).all()


def test_a_bad_index_in_an_assignment_changes_nothing():
    table = nd.zeros((2, 4))
    row = table[0]
    row[[1, 6]] = 9
    with pytest.raises((IndexError, mx.MXNetError), match="6"):
        row.asnumpy()
    assert not table.asnumpy().any()


def test_saving_a_failed_array_raises(tmp_path):
    with pytest.raises(mx.MXNetError, match="scale"):
        nd.save(str(tmp_path / "file"), [failed()])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("contexts", [[mx.cpu()], [mx.cpu(0), mx.cpu(1)]])
@pytest.mark.parametrize("hybridize", [False, True])
def test_a_bad_batch_never_costs_the_weights(hybridize, contexts):
    def train(batches):
        net = models.initialize(models.lenet(), nd.ones((1, 1, 16, 16)), ctx=contexts)
        net.hybridize(hybridize)
        trainer = gluon.Trainer(
            net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9}
        )
        for batch in batches:
            data = failed((4, 1, 16, 16)) if batch is None else models.array((4, 1, 16, 16), batch)
            with autograd.record():
                losses = [
                    net(part).square().mean() for part in gluon.utils.split_and_load(data, contexts)
                ]
            autograd.backward(losses)
            trainer.step(1)
            if batch is None:
                raises(losses[0])
        return models.weights_of(net)

    assert_same(train([0, None, 1]), train([0, 1]), tolerance=0)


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
