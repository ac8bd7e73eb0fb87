"""Whole training runs, beside MXNet 1.9.1 and under a memory limit."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from harness import keel, models
from harness.compare import assert_same
from harness.oracle import assert_agrees, oracle

INPUTS = {"mlp": (16, 20), "lenet": (16, 1, 20, 20), "resnet18": (16, 3, 32, 32), "lstm": (16, 7)}
SETTINGS = {"sgd": {"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4}, "adam": {}}


def batch(model, step, size=None, dtype="float32"):
    random, shape = np.random.default_rng(step % 4), (size or INPUTS[model][0], *INPUTS[model][1:])
    data = random.integers(0, 20, shape) if model == "lstm" else random.standard_normal(shape)
    labels = random.integers(0, 10, shape[0])
    return nd.array(data, dtype=dtype), nd.array(labels, dtype=dtype)


def step(net, trainer, data, labels):
    with autograd.record():
        loss = gluon.loss.SoftmaxCELoss()(net(data), labels).mean()
    loss.backward()
    trainer.step(1)
    return loss.asscalar()


def losses(model, optimizer, hybridize, **settings):
    net = models.initialize(getattr(models, model)(), batch(model, 0)[0])
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), optimizer, SETTINGS[optimizer] | settings)
    return np.array([step(net, trainer, *batch(model, each)) for each in range(20)])


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("optimizer", SETTINGS)
@pytest.mark.parametrize("model", ["mlp", "lenet", "lstm"])
def test_twenty_steps_follow_the_reference(model, optimizer, hybridize):
    ours = assert_agrees(
        losses, model, optimizer, hybridize, tolerance=1e-4, onednn=model == "lstm"
    )
    assert ours[-4:].mean() < ours[:4].mean()


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 1e-5), ("adam", 1e-6)])
def test_twenty_steps_of_resnet_follow_the_reference(optimizer, rate, hybridize):
    """At usual rates, rounding alone parts the losses of 1.9.1's own two back ends by 0.1 to 1."""
    ours = assert_agrees(
        losses, "resnet18", optimizer, hybridize, learning_rate=rate, tolerance=1e-3
    )
    assert ours[-4:].mean() < 0.95 * ours[:4].mean()


OPTIMIZERS = [
    *((name, {}) for name in sorted(mx.optimizer.Optimizer.opt_registry) if name != "sgld"),
    *((name, {"momentum": 0.9}) for name in ("sgd", "nag", "lars", "lbsgd")),
    ("signum", {"momentum": 0}),
    ("rmsprop", {"centered": True, "clip_weights": 1}),
]


def optimized(name, settings, dtype="float32"):
    extra = {} if name in ("test", "groupadagrad") else {"wd": 0.01, "clip_gradient": 1}
    optimizer = mx.optimizer.create(name, rescale_grad=0.5, **extra, **settings)
    update = mx.optimizer.get_updater(optimizer)
    weights = [models.array((4, 3), seed, dtype) for seed in range(5)]
    for seed in range(3):
        gradients = [models.array((4, 3), 10 * seed + index, dtype) for index in range(5)]
        update(list(range(5)), gradients, weights)
    return weights


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_every_optimizer(name, settings):
    assert_agrees(optimized, name, settings)


@pytest.mark.parametrize("name", ["sgd", "nag", "adam", "lamb", "lars"])
def test_optimizers_keep_float16_weights_in_float32(name):
    assert_agrees(optimized, name, {"multi_precision": True}, "float16")


def test_sgld_adds_noise():
    weight = nd.zeros(10_000)
    mx.optimizer.get_updater(mx.optimizer.SGLD(learning_rate=0.04))(0, nd.zeros(10_000), weight)
    assert weight.asnumpy().std() == pytest.approx(0.2, rel=0.05)


def on_two_devices(kvstore, update_on_kvstore):
    contexts = [mx.cpu(0), mx.cpu(1)]
    net = models.initialize(models.mlp(), batch("mlp", 0)[0], ctx=contexts)
    options = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
    trainer = gluon.Trainer(net.collect_params(), "adam", **options)
    for each in range(3):
        parts = [gluon.utils.split_and_load(array, contexts) for array in batch("mlp", each)]
        with autograd.record():
            heads = [gluon.loss.SoftmaxCELoss()(net(x), y) for x, y in zip(*parts, strict=True)]
        autograd.backward(heads)
        gluon.utils.clip_global_norm(
            [p.grad(contexts[0]) for p in net.collect_params().values()], 1
        )
        trainer.step(16)
    return [parameter.list_data() for parameter in net.collect_params().values()]


@pytest.mark.parametrize("update_on_kvstore", [False, True])
@pytest.mark.parametrize("kvstore", ["local", "device"])
def test_trainer_on_two_devices(kvstore, update_on_kvstore):
    assert_agrees(on_two_devices, kvstore, update_on_kvstore)


def resume(source, target):
    """Trains for three steps from a checkpoint, if there is one, and writes another."""
    # The states go by the order of the parameters' names, so those must not depend on other tests.
    with mx.name.NameManager():
        net = models.initialize(models.lenet(), batch("lenet", 0)[0])
    trainer = gluon.Trainer(net.collect_params(), "adam")
    if source:
        net.load_parameters(f"{source}.params")
        trainer.load_states(f"{source}.states")
    history = [step(net, trainer, *batch("lenet", each)) for each in range(3)]
    net.save_parameters(f"{target}.params")
    trainer.save_states(f"{target}.states")
    return history


def test_checkpoints_cross_both_ways(tmp_path):
    ours, theirs, spare = (str(tmp_path / name) for name in ("ours", "theirs", "spare"))
    resume(None, ours)
    oracle(resume, None, theirs)
    for source in ours, theirs:
        assert_agrees(resume, source, spare)


def halving(optimizer, flags, size):
    """Trains with the largest batch that fits, and returns that and the weights."""
    net = models.initialize(models.lenet(batch_norm=False), batch("lenet", 0)[0])
    net.hybridize(**flags)
    trainer = gluon.Trainer(net.collect_params(), optimizer, SETTINGS[optimizer])
    done = 0
    while done < 4:
        try:
            step(net, trainer, *batch("lenet", done, size))
            done += 1
        except mx.MXNetError as error:
            assert "out of memory" in str(error)
            assert size > 1
            size //= 2
    return size, models.weights_of(net)


FLAGS = [{"active": False}, {}, {"static_alloc": True, "static_shape": True}]


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("optimizer", SETTINGS)
def test_halving_the_batch_ends_as_a_run_that_started_small(optimizer, flags):
    with keel.headroom(24 << 20):
        size, weights = halving(optimizer, flags, 8192)
    assert size < 4096
    assert_same(weights, halving(optimizer, flags, size)[1], tolerance=0)


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("optimizer", SETTINGS)
def test_a_step_may_run_out_of_memory_anywhere(optimizer, flags):
    def run(nth):
        net = models.initialize(models.lenet(batch_norm=False), batch("lenet", 0)[0])
        net.hybridize(**flags)
        trainer = gluon.Trainer(net.collect_params(), optimizer, SETTINGS[optimizer])
        size, failures = 8 if nth else 4, 0
        if nth:
            data = batch("lenet", 0, size)
            keel.inject("pool_allocation", nth)
            try:
                step(net, trainer, *data)
            except mx.MXNetError:
                size //= 2
            failures = keel.inject("pool_allocation", 0)
        for each in range(2):
            step(net, trainer, *batch("lenet", each, size))
        return failures, models.weights_of(net)

    _, expected = run(0)
    for nth in range(1, 1000):
        failures, weights = run(nth)
        if not failures:
            break
        assert_same(weights, expected, tolerance=0, where=f"failing allocation {nth}")
    assert 20 < nth < 999


@pytest.mark.parametrize("optimizer", SETTINGS)
def test_fused_updates_need_no_memory(optimizer):
    net = models.initialize(models.mlp(), batch("mlp", 0)[0])
    trainer = gluon.Trainer(net.collect_params(), optimizer, SETTINGS[optimizer])
    step(net, trainer, *batch("mlp", 0))
    with autograd.record():
        loss = net(batch("mlp", 1)[0])
    loss.backward()
    allocations = keel.statistic("allocations")
    trainer.step(1)
    assert keel.statistic("allocations") == allocations
