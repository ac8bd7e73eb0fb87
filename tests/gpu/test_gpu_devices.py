"""Copies in every direction, pinned memory, files, and training on two GPUs."""

import itertools
import pickle
import threading

import mxnet as mx
import numpy as np
import pytest

from harness import gpu, keel, models
from harness.compare import assert_same
from harness.process import run_snippet

GPUS = [mx.gpu(number) for number in range(min(mx.context.num_gpus(), 2))]
PLACES = [mx.cpu(), mx.cpu_pinned(), mx.Context("cpu_shared", 0), *GPUS]
two_gpus = pytest.mark.skipif(len(GPUS) < 2, reason="it needs two GPUs")


@pytest.mark.parametrize(("source", "target"), [*itertools.product(PLACES, PLACES)], ids=str)
def test_a_copy_sees_earlier_writes_and_not_later_ones(source, target):
    values = models.random((5, 7))
    array = mx.nd.array(values, source)
    array += 1
    whole, rows = array.copyto(target), mx.nd.zeros((4, 7), target)
    rows[1:3] = array[2:4]
    narrow = array.copyto(mx.nd.empty((5, 7), target, "float16"))
    array[:] = 0
    assert whole.context == target
    assert_same(whole, values + 1, 0)
    assert_same(rows, np.pad(values[2:4] + 1, [(1, 1), (0, 0)]), 0)
    assert_same(narrow, (values + 1).astype("float16"), 0)


def test_a_gradient_flows_back_through_copies():
    start = x = mx.nd.array([1, 2])
    start.attach_grad()
    with mx.autograd.record():
        for context in [*GPUS, mx.cpu()]:
            x = x.copyto(context) * 2
    x.backward()
    assert start.grad.asnumpy().tolist() == [2 ** (len(GPUS) + 1)] * 2


@pytest.mark.parametrize("other", [mx.cpu(), *GPUS[1:]], ids=str)
def test_an_operator_refuses_arrays_on_two_devices(other):
    with pytest.raises(mx.MXNetError, match="copy them to one device"):
        mx.nd.ones(3, mx.gpu()) + mx.nd.ones(3, other)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64"])
def test_views_that_are_not_aligned_for_vectors(dtype):
    def compute(context):
        array = mx.nd.arange(40, ctx=context, dtype=dtype)
        array[1:14] += array[19:32]
        total = mx.nd.add_n(*(array[start : start + 5] for start in range(33)))
        return array, total, array[3:].max(), array[1:].reshape(13, 3).max(axis=0)

    assert_same(compute(mx.gpu()), compute(mx.cpu()))


def test_threads_share_a_gpu():
    results = {}

    def count(step):
        x = mx.nd.zeros(100, mx.gpu())
        for _ in range(30):
            x = x + step
        results[step] = x.sum().asscalar()

    threads = [threading.Thread(target=count, args=(step,)) for step in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1: 3000, 2: 6000, 3: 9000}


@pytest.mark.simulator
def test_only_reads_wait_for_the_device():
    weight, mean, square = (mx.nd.ones(8, mx.gpu()) for _ in range(3))
    waits = gpu.calls("cuStreamSynchronize")
    gradient = mx.nd.random.normal(shape=8, ctx=mx.gpu()) * weight.sum() + weight.argmax(0)
    scale = mx.nd.all_finite(gradient)
    mx.nd.contrib.adamw_update(weight, gradient, mean, square, scale, lr=1, eta=1, out=weight)
    assert gpu.calls("cuStreamSynchronize") == waits
    assert (weight.asnumpy() != 1).all()
    assert gpu.calls("cuStreamSynchronize") == waits + 1


@pytest.mark.simulator
def test_pinned_memory_is_registered_and_given_back():
    mx.nd.ones(1, mx.gpu()).wait_to_read()
    mx.cpu_pinned().empty_cache()
    before = gpu.pinned_bytes()
    array = mx.nd.ones(1 << 22, mx.cpu_pinned())
    assert gpu.pinned_bytes() >= before + (1 << 24)
    del array
    mx.cpu_pinned().empty_cache()
    assert gpu.pinned_bytes() == before


def test_a_data_loader_pins_its_batches():
    values = models.random((6, 3))
    batches = [*mx.gluon.data.DataLoader(values, batch_size=3, pin_memory=True)]
    assert [batch.context for batch in batches] == [mx.cpu_pinned()] * 2
    assert_same(mx.nd.concat(*(each.as_in_context(mx.gpu()) for each in batches), dim=0), values)


def test_arrays_saved_on_a_gpu_load_with_or_without_one(tmp_path):
    path, values = str(tmp_path / "saved.params"), models.random((2, 3))
    array = mx.nd.array(values, GPUS[-1]) * 2
    mx.nd.save(path, {"weight": array})
    for loaded in (mx.nd.load(path)["weight"], pickle.loads(pickle.dumps(array))):
        assert loaded.context.device_type == "gpu"
        assert_same(loaded, values * 2)
    code = f"array = mx.nd.load({path!r})['weight']; print(array.context, array.asnumpy().tolist())"
    hidden = {"CUDA_VISIBLE_DEVICES": "", "SIMULATED_GPU_DEVICES": "0"}
    assert run_snippet(code, environment=hidden) == f"cpu(0) {(values * 2).tolist()}\n"


@two_gpus
def test_gpus_draw_apart_unless_seeded_alike():
    def draws():
        return [mx.nd.random.uniform(shape=9, ctx=context).asnumpy().tolist() for context in GPUS]

    mx.random.seed(5)
    first, second = draws()
    assert first != second
    for context in GPUS:
        mx.random.seed(5, context)
    assert draws() == [first, first]


@two_gpus
def test_one_gpu_running_out_leaves_the_other():
    with keel.headroom(1, GPUS[1]):
        with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\(1\)"):
            mx.nd.ones(1 << 22, GPUS[0]).copyto(GPUS[1])
        assert mx.nd.ones(1 << 22, GPUS[0]).asnumpy().all()


@pytest.mark.simulator
def test_a_fatal_error_loses_every_gpu_and_leaves_the_cpu():
    code = """
        import pytest
        from harness import gpu, sweeps
        first, second = mx.nd.ones(3, mx.gpu(0)), mx.nd.ones(3, mx.gpu(1))
        gpu.fail_call(2, gpu.ILLEGAL_ADDRESS)
        with pytest.raises(mx.MXNetError, match=r"device lost: gpu\\(0\\) failed, and no GPU"):
            first + 1
        mx.nd.waitall()
        sweeps.assert_lost(first, second)
    """
    run_snippet(code, launcher=gpu.simulator("--devices", "2"))


@two_gpus
@pytest.mark.parametrize("kind", ["local", "device"])
def test_a_store_sums_what_two_gpus_push(kind):
    store = mx.kv.create(kind)
    store.init("weight", mx.nd.zeros(5, GPUS[1]))
    store.push("weight", [mx.nd.full(5, 1 + context.device_id, context) for context in GPUS])
    pulled = [mx.nd.zeros(5, context) for context in [*GPUS, mx.cpu()]]
    store.pull("weight", pulled)
    assert_same(pulled, [np.full(5, 3, "float32")] * 3)


@two_gpus
@pytest.mark.parametrize("on_store", [False, True])
@pytest.mark.parametrize("kind", ["local", "device"])
def test_a_trainer_on_two_gpus_matches_one_cpu(kind, on_store):
    def train(contexts, on_store=False):
        data, labels = models.array((8, 6)), mx.nd.arange(8)
        net = models.initialize(models.mlp(), data.as_in_context(contexts[0]), ctx=contexts)
        net.hybridize()
        trainer = mx.gluon.Trainer(
            net.collect_params(), "sgd", {"momentum": 0.9}, kind, update_on_kvstore=on_store
        )
        shares = [mx.gluon.utils.split_and_load(each, contexts) for each in (data, labels)]
        for _ in range(3):
            with mx.autograd.record():
                losses = [*map(mx.gluon.loss.SoftmaxCELoss(), map(net, shares[0]), shares[1])]
            mx.autograd.backward(losses)
            trainer.step(8)
        return [[each.data(place) for each in net.collect_params().values()] for place in contexts]

    assert_same(train(GPUS, on_store), train([mx.cpu()]) * 2)


@two_gpus
def test_a_module_on_two_gpus_matches_one_cpu():
    def train(contexts):
        scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="dense")
        module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), context=contexts)
        batches = mx.io.NDArrayIter(models.random((8, 6)), np.arange(8) % 4, batch_size=4)
        module.fit(batches, num_epoch=2, initializer=mx.init.Constant(0.1), kvstore="device")
        return module.get_params()[0]

    assert_same(train(GPUS), train([mx.cpu()]))


def test_a_lookup_fails_only_with_the_rows_that_it_reads():
    with mx.gpu():
        table = mx.nd.ones((4, 3))
        mx.nd.random.normal(0, -1, 3).copyto(table[2])
        assert table.take(mx.nd.array([1, 3])).sum().asscalar() == 6
        with pytest.raises(mx.MXNetError, match="scale"):
            table[mx.nd.array([2])].wait_to_read()
