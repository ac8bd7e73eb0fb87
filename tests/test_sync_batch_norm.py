"""SyncBatchNorm over several contexts, and the results that are pending until all have called."""

import functools
import itertools

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

from harness import keel, models, shared_batch
from harness.compare import assert_same
from harness.oracle import oracle
from harness.process import run_snippet

CPUS = [mx.cpu(0), mx.cpu(1)]


def on_one_device(dtype):
    return shared_batch.trained([mx.cpu()], dtype=dtype)


@functools.cache
def expected(dtype="float32"):
    return oracle(on_one_device, dtype)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("style", shared_batch.STYLES)
def test_it_equals_batch_norm_on_the_joined_batch(style, count, hybridize):
    contexts = [mx.cpu(number) for number in range(count)]
    assert_same(shared_batch.trained(contexts, style, hybridize), expected())


def test_float64():
    assert_same(shared_batch.trained(CPUS, dtype="float64"), expected("float64"))


def layer():
    norm = gluon.contrib.nn.SyncBatchNorm(1, 2)
    norm.initialize(ctx=CPUS)
    return norm


@pytest.mark.parametrize(("dtype", "offset"), [("float16", 10), ("float32", 3000)])
def test_data_that_is_far_from_zero(dtype, offset):
    x, norm = (offset + np.arange(16.0)).reshape(4, 1, 4), layer()
    with autograd.train_mode():
        parts = [norm(part) for part in gluon.utils.split_and_load(nd.array(x, dtype=dtype), CPUS)]
    wanted = ((x - x.mean()) / np.sqrt(x.var() + 1e-5)).astype(dtype)
    assert_same(np.concatenate([part.asnumpy() for part in parts]), wanted)


def module_weights(contexts):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="first")
    sync = functools.partial(mx.sym.contrib.SyncBatchNorm, key="norm", ndev=len(contexts))
    net = (sync if len(contexts) > 1 else mx.sym.BatchNorm)(net, fix_gamma=False, name="norm")
    net = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(net, num_hidden=3, name="last"), name="softmax"
    )
    shapes = dict(zip(net.list_arguments(), net.infer_shape(data=(8, 5))[0], strict=True))
    weights = {name: nd.array(value) for name, value in models.named_weights(shapes).items()}
    del weights["data"], weights["softmax_label"]
    module = mx.mod.Module(net, context=contexts)
    batches = mx.io.NDArrayIter(models.random((24, 5)), np.arange(24) % 3, 8)
    module.fit(batches, num_epoch=2, arg_params=weights, optimizer_params={"learning_rate": 0.5})
    return [{name: array.asnumpy() for name, array in own.items()} for own in module.get_params()]


def on_one_module():
    return module_weights([mx.cpu()])


def test_module():
    assert_same(module_weights(CPUS), oracle(on_one_module))


@mx.operator.register("squared_by_numpy")
class SquaredProperty(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Squared()


class Squared(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0].asnumpy() ** 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], 2 * in_data[0].asnumpy() * out_grad[0].asnumpy())


@pytest.mark.parametrize("style", shared_batch.STYLES)
def test_a_custom_operator_waits_its_turn(style):
    def run(contexts, square):
        net, parts = shared_batch.network(contexts), shared_batch.split(contexts)
        outputs = style(lambda x: square(net(square(x))), parts)
        return shared_batch.results(net, parts, outputs)

    assert_same(
        run(CPUS, lambda x: nd.Custom(x, op_type="squared_by_numpy")), run(CPUS[:1], nd.square)
    )


def test_writes_keep_their_order_around_pending_results():
    norm, first, second = layer(), nd.array([[0], [2]]), nd.array([[4], [6]], CPUS[1])
    scale, total = nd.ones((2, 1)), nd.zeros((2, 1))
    with autograd.train_mode():
        y = norm(first)
        scaled = y * scale
        scale += 9
        first += 100
        total += y
        total[1] = 7
        copy = y.copyto(mx.cpu(2))
        y *= scale
        norm(second)
    normal = (np.array([[0], [2]], "f") - 3) / np.sqrt(np.float32(5))
    assert_same([scaled, copy, y], [normal, normal, 10 * normal])
    assert_same(total, np.array([normal[0], [7]], "f"))


def test_a_gradient_uses_the_value_from_before_a_write():
    norm, parts = layer(), [nd.array([[0], [2]], context) for context in CPUS]
    weight = nd.ones((2, 1))
    weight.attach_grad()
    with autograd.record():
        y = norm(parts[0])
        loss = y * weight
        with autograd.pause():
            y[:] = 0
        norm(parts[1])
    loss.backward()
    assert_same(weight.grad, np.array([[-1], [1]], "f"))


def test_the_call_that_asks_takes_the_memory():
    norm, parts = layer(), [nd.ones((256, 1, 1024), context) for context in CPUS]
    with autograd.train_mode():
        y = norm(parts[0])
        with keel.peak() as rise:
            doubled = y + y
            assert rise() == 1 << 20
        with keel.headroom((1 << 20) + (1 << 19)):
            other = norm(parts[1])
    assert_same([doubled.sum(), other.sum()], [np.zeros(1, "f")] * 2)


def test_one_backward_pass_holds_few_gradients_at_a_time():
    net = models.sequence(*(gluon.contrib.nn.SyncBatchNorm(1, 2) for _ in range(20)))
    net.initialize(ctx=CPUS)
    with autograd.record():
        outputs = [net(nd.ones((256, 1, 1024), context)) for context in CPUS]
    with keel.peak() as rise:
        autograd.backward(outputs)
        assert rise() < 8 << 20


def assert_the_next_step_is_right(net):
    parts = shared_batch.split(CPUS)
    found = shared_batch.results(net, parts, shared_batch.passes_in_turn(net, parts))
    assert_same({**found, "statistics": None}, {**expected(), "statistics": None})


@pytest.mark.parametrize(
    "read", [nd.NDArray.asnumpy, nd.NDArray.wait_to_read, lambda _: nd.waitall()]
)
def test_reading_too_early_is_an_error_and_the_next_step_works(read):
    net = shared_batch.network(CPUS)
    assert_the_next_step_is_right(net)
    y = shared_batch.whole_pass(net, shared_batch.split(CPUS, seed=1)[0])
    with pytest.raises(
        mx.MXNetError, match=r"SyncBatchNorm.*2 different contexts.*only on cpu\(0\)"
    ):
        read(y)
    assert_the_next_step_is_right(net)


def test_a_thread_waits_for_a_slow_partner_but_not_for_ever():
    code = """
        import time
        from harness.shared_batch import in_threads
        contexts = [mx.cpu(0), mx.cpu(1)]
        norm = mx.gluon.contrib.nn.SyncBatchNorm(1, 2)
        norm.initialize(ctx=contexts)

        def work(number):
            time.sleep(0.3 * number)
            with mx.autograd.train_mode():
                return round(norm(mx.nd.full((1, 1), number, contexts[number])).asnumpy().item())

        try:
            in_threads(work, [0])
        except mx.MXNetError as error:
            print("MXKEEL_PARTNER_TIMEOUT" in str(error), in_threads(work, [0, 1]))
    """
    assert run_snippet(code, environment={"MXKEEL_PARTNER_TIMEOUT": "2"}) == "True [-1, 1]\n"


def test_an_exception_between_the_devices_costs_one_step():
    code = """
        import contextlib, mxkeel
        from harness import shared_batch
        from harness.compare import assert_same
        mxkeel.activate()
        contexts = [mx.cpu(0), mx.cpu(1)]
        net, parts = shared_batch.network(contexts), shared_batch.split(contexts)
        with contextlib.suppress(KeyError), mx.autograd.record():
            stale = net(2 * parts[0] + 1)
            raise KeyError
        found = shared_batch.results(net, parts, shared_batch.passes_in_threads(net, parts))
        assert_same(found, shared_batch.trained([mx.cpu()]))
    """
    run_snippet(code)


@pytest.mark.parametrize("style", shared_batch.STYLES[:3])
@pytest.mark.parametrize("place", ["pool_allocation", "heap_allocation"])
def test_a_shortage_anywhere_costs_one_step_and_leaks_nothing(place, style, thorough):
    net, parts = shared_batch.network(CPUS), shared_batch.split(CPUS, seed=1)
    assert_the_next_step_is_right(net)
    before, stride = keel.live_bytes(), 1 if thorough else 11 if place == "pool_allocation" else 307
    for nth in itertools.count(1, stride):
        keel.inject(place, nth)
        try:
            style(net, parts)
        except mx.MXNetError as error:
            assert "out of memory" in str(error)
        if not keel.inject(place, 0):
            break
        assert_the_next_step_is_right(net)
    assert nth > 100
    assert keel.live_bytes() == before


def test_a_bad_batch_on_one_device_fails_the_step_on_all():
    net, parts = shared_batch.network(CPUS), shared_batch.split(CPUS)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    before = models.weights_of(net)
    parts[0] = parts[0] + nd.random.normal(0, -1, parts[0].shape)
    outputs = shared_batch.passes_in_turn(net, parts)
    trainer.step(7)
    with pytest.raises(mx.MXNetError, match="scale"):
        outputs[1].asnumpy()
    assert_the_next_step_is_right(net)
    learnt = [parameter.grad_req != "null" for parameter in net.collect_params().values()]
    assert_same(
        *(list(itertools.compress(own, learnt)) for own in (models.weights_of(net), before))
    )
