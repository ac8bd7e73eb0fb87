"""Module, BucketingModule and the key-value store."""

import mxnet as mx
import numpy as np
import pytest

from harness import keel, models
from harness.compare import assert_same
from harness.oracle import assert_agrees, oracle

sym = mx.sym


class Repeatable(mx.init.Initializer):
    def __call__(self, name, array):
        array[:] = models.named_weights({name: array.shape})[name]


def classifier():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    x = sym.Activation(sym.BatchNorm(x, fix_gamma=False, name="bn"), act_type="relu")
    x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2))
    return sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=3, name="fc"), name="softmax")


def batches(size=8):
    return mx.io.NDArrayIter(models.random((36, 1, 8, 8)), np.arange(36) % 3, size)


def fit(devices, kvstore, prefix=None):
    module = mx.mod.Module(classifier(), context=[mx.cpu(index) for index in range(devices)])
    options = {"optimizer_params": {"learning_rate": 0.1, "momentum": 0.9}, "kvstore": kvstore}
    monitor = mx.mon.Monitor(3, pattern="fc.*")
    module.fit(
        batches(), batches(), num_epoch=3, initializer=Repeatable(), monitor=monitor, **options
    )
    if prefix:
        module.save_checkpoint(prefix, 3, save_optimizer_states=True)
    return (
        module.get_params(),
        np.float32(module.score(batches(), "ce")[0][1]),
        module.predict(batches(6)),
    )


@pytest.mark.parametrize(
    ("devices", "kvstore"), [(1, "local"), (2, "local"), (2, "device"), (2, None)]
)
def test_fit(devices, kvstore):
    assert_agrees(fit, devices, kvstore)


def resume(prefix):
    module = mx.mod.Module.load(prefix, 3, load_optimizer_states=True)
    module.fit(batches(), num_epoch=1, optimizer_params={"learning_rate": 0.1, "momentum": 0.9})
    return module.get_params()


@pytest.mark.filterwarnings("ignore:Parameters already initialized")
def test_checkpoints_cross_both_ways(tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    fit(1, "local", ours)
    oracle(fit, 1, "local", theirs)
    assert_same(resume(theirs), oracle(resume, ours))


def input_gradients():
    module = mx.mod.Module(classifier())
    module.bind(batches().provide_data, batches().provide_label, inputs_need_grad=True)
    module.init_params(Repeatable())
    module.forward_backward(batches().next())
    return module.get_input_grads(), module.get_outputs()


def test_input_gradients():
    assert_agrees(input_gradients)


def bucketing(fused):
    cell = mx.rnn.FusedRNNCell(6, prefix="r_") if fused else mx.rnn.LSTMCell(6, prefix="r_")

    def unroll(length):
        x = sym.Embedding(sym.var("data"), input_dim=9, output_dim=4, name="embed")
        cell.reset()
        x, _ = cell.unroll(length, x, merge_outputs=True)
        x = sym.FullyConnected(sym.reshape(x, shape=(-1, 6)), num_hidden=9, name="fc")
        labels = sym.reshape(sym.var("softmax_label"), shape=-1)
        return sym.SoftmaxOutput(x, labels, name="softmax"), ("data",), ("softmax_label",)

    def batch(length):
        words = mx.nd.array(np.random.default_rng(length).integers(0, 9, (4, length)))
        shapes = [[mx.io.DataDesc(name, words.shape)] for name in ("data", "softmax_label")]
        return mx.io.DataBatch([words], [8 - words], 0, None, length, *shapes)

    module = mx.mod.BucketingModule(unroll, default_bucket_key=7)
    module.bind(batch(7).provide_data, batch(7).provide_label)
    module.init_params(Repeatable())
    module.init_optimizer(optimizer="adam")
    outputs = []
    for length in 3, 7, 5, 3:
        module.forward_backward(batch(length))
        module.update()
        outputs.append(module.get_outputs()[0].asnumpy())
    return outputs, module.get_params()


@pytest.mark.filterwarnings("ignore:NTC layout")
@pytest.mark.parametrize("fused", [False, True])
def test_bucketing(fused):
    assert_agrees(bucketing, fused, onednn=fused)


def store(kind, keys):
    kvstore, contexts = mx.kv.create(kind), [mx.cpu(index) for index in range(3)]
    values = [
        [models.array(4, seed).copyto(ctx) for seed, ctx in enumerate(contexts)] for _ in keys
    ]
    results, calls = [], []

    def targets():
        results.append([[mx.nd.zeros(4, ctx) for ctx in contexts] for _ in keys])
        return results[-1]

    def update(key, pushed, stored):
        calls.append(key)
        stored += 2 * pushed

    kvstore.init(keys, [mx.nd.ones(4) for _ in keys])
    kvstore.pull(keys, targets())
    kvstore.push(keys, values)
    kvstore.pull(keys, targets())
    kvstore._set_updater(update)
    kvstore.pushpull(keys, values, targets())
    kvstore.broadcast(keys[0] * 9, values[0][1], targets()[0])
    return results, sorted(calls), kvstore.type, kvstore.rank, kvstore.num_workers


@pytest.mark.parametrize("keys", [[3, 1], ["b", "a"]])
@pytest.mark.parametrize("kind", ["local", "device", "Any_Other"])
def test_store(kind, keys):
    assert_agrees(store, kind, keys)


def test_the_store_nccl_is_device():
    ours, expected = store("nccl", [3, 1]), oracle(store, "device", [3, 1])
    assert_same(ours[:2], expected[:2])


def test_store_explains_mistakes():
    with pytest.raises(NotImplementedError, match="mpiexec"):
        mx.kv.create("dist_sync")
    kvstore = mx.kv.create()
    kvstore.init(1, mx.nd.ones(2))
    with pytest.raises(mx.MXNetError, match="key 1 has already"):
        kvstore.init(1, mx.nd.ones(2))
    with pytest.raises(mx.MXNetError, match="key 2 has not"):
        kvstore.push([1, 2], [mx.nd.zeros(2), mx.nd.zeros(2)])
    with pytest.raises(mx.MXNetError, match=r"key 1 has shape \(2,\)"):
        kvstore.push(1, mx.nd.zeros(3))
    kept = mx.nd.zeros(2)
    kvstore.pull(1, kept)
    assert kept.asnumpy().all()


def test_a_key_can_be_initialized_again_from_the_same_array_until_it_is_pushed():
    kvstore, value = mx.kv.create(), mx.nd.ones(2)
    for _ in range(2):
        kvstore.init(1, value)
    kvstore.push(1, value)
    with pytest.raises(mx.MXNetError, match="already"):
        kvstore.init(1, value)


def test_the_sums_that_an_updater_keeps_stay_right_and_small():
    kvstore, kept, sizes = mx.kv.create(), [], [1 << 20] + [4] * 20
    kvstore.init(list(range(21)), [mx.nd.zeros(size) for size in sizes])
    kvstore._set_updater(lambda key, total, stored: kept.append(total))
    before = keel.live_bytes()
    for key, size in enumerate(sizes):
        kvstore.push(key, [mx.nd.ones(size), mx.nd.ones(size) * key])
    assert [total[0].asscalar() for total in kept] == list(range(1, 22))
    assert keel.live_bytes() - before < 5 << 20
