"""The tape. Each operator's own gradient is checked in test_operators.py."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd
from mxnet.gluon import nn

from harness import keel, models
from harness.compare import assert_same
from harness.oracle import assert_agrees
from harness.process import run_snippet


def variable(shape, seed=0, grad_req="write"):
    array = models.array(shape, seed)
    array.attach_grad(grad_req)
    return array


def requests():
    arrays = [variable(3, seed, req) for seed, req in enumerate(["write", "add", "null", "write"])]
    a, b, c, blocked = arrays
    blocked.grad[:] = 5
    for seed in range(2):
        with autograd.record():
            y = a * b * c + a + nd.BlockGrad(blocked)
        y.backward(models.array(3, seed))
    return a.grad, b.grad, blocked.grad, [array._fresh_grad for array in arrays]


def modes():
    x, seen = variable(100), []
    with autograd.record():
        seen.append((autograd.is_recording(), autograd.is_training()))
        with autograd.pause():
            seen.append((autograd.is_recording(), autograd.is_training()))
            constant = x * 2
        with autograd.predict_mode():
            y = nd.Dropout(x * constant, p=0.9) * x.detach()
    y.backward(train_mode=False)
    return seen, x.grad


def several_heads():
    x = variable((4, 2))
    with autograd.record():
        top, _ = nd.split(x, 2, axis=0)
        heads = [top * top, x, x[1:3].reshape(-1), x[3], top]
    autograd.backward(heads, [models.array(head.shape, 2) for head in heads])
    return x.grad


def retained():
    x = variable(3, grad_req="add")
    with autograd.record():
        trunk = nd.exp(x)
        first, second = trunk * 2, trunk * trunk
    first.backward(retain_graph=True)
    second.backward()
    with autograd.record():
        third = trunk * x
    third.backward()
    return x.grad


def second_order():
    x = variable(4)
    with autograd.record():
        first = autograd.grad(nd.sin(x), [x], create_graph=True)[0]
    untouched = x.grad.copy()
    first.backward()
    return first, untouched, x.grad


@pytest.mark.parametrize("function", [nd.make_loss, nd.topk, nd.sign])
def test_a_constant_gradient_has_a_derivative_of_zero(function):
    x = variable(4)
    x.grad[:] = 7
    with autograd.record():
        slope = autograd.grad(function(x), [x], create_graph=True)[0]
    slope.backward()
    assert not x.grad.asnumpy().any()


def test_third_order():
    x = variable(4)
    with autograd.record():
        first = autograd.grad(nd.sin(x) * x, [x], create_graph=True)[0]
        second = autograd.grad(first, x, create_graph=True)[0]
    second.backward()
    assert_same(x.grad, -3 * nd.sin(x) - x * nd.cos(x))


def test_a_gradient_penalty_has_the_gradient_of_its_formula():
    x, weight = variable((3, 4)), variable((5, 4), 1)

    def penalty_gradient(slope_of):
        with autograd.record():
            hidden = nd.sigmoid(nd.FullyConnected(x, weight, no_bias=True, num_hidden=5))
            penalty = (slope_of(hidden).norm(axis=1) - 1) ** 2
        penalty.backward()
        return weight.grad.copy()

    derived = penalty_gradient(lambda hidden: autograd.grad(hidden, [x], create_graph=True)[0])
    assert_same(derived, penalty_gradient(lambda hidden: nd.dot(hidden * (1 - hidden), weight)))


def other_devices_and_types():
    x = variable(3)
    with autograd.record():
        y = x.as_in_context(mx.cpu(1)).astype("float64") ** 2 + x.copy().astype("float64").copyto(
            mx.cpu(1)
        )
    y.backward()
    return x.grad, str(y.context)


def test_an_array_with_no_history_may_be_written_while_recording():
    x = variable(3)
    with autograd.record():
        total = nd.zeros(3)
        total += x * x
        table = nd.zeros((2, 3))
        table[:, 1:] = x[1:]
    autograd.backward([total, table])
    assert_same(x.grad, 2 * x + nd.array([0, 2, 2]))


def spectral_normalization():
    weight, u = variable((4, 3)), models.array((1, 4), 1)
    for _ in range(3):
        with autograd.record():
            with autograd.pause():
                v = nd.L2Normalization(nd.dot(u, weight))
                u[:] = nd.L2Normalization(nd.dot(v, weight.T))
            y = weight / nd.sum(nd.dot(u, weight) * v)
        y.backward(models.array((4, 3), 2))
    return u, weight.grad


def batch_norm_twice(hybridize):
    first, second = variable((6, 3)), variable((6, 3), 1)
    layer = models.initialize(nn.BatchNorm(), first)
    layer.hybridize(hybridize)
    with autograd.record():
        y = layer(first) * layer(second * 3)
    y.backward(models.array((6, 3), 2))
    return first.grad, second.grad, layer.gamma.grad(), models.weights_of(layer)


class Cube(autograd.Function):
    def forward(self, x, scale):
        self.save_for_backward(x, scale)
        return x * x * x * scale, x + 1

    def backward(self, head, other):
        x, scale = self.saved_tensors
        return 3 * x * x * scale * head + other, x * x * x * head


def function():
    x, scale = variable(3), variable(3, 1)
    with autograd.record():
        cube, shifted = Cube()(x * 2, scale)
        y = cube * shifted
    y.backward()
    return x.grad, scale.grad


@pytest.mark.parametrize(
    "program",
    [
        requests,
        modes,
        several_heads,
        retained,
        second_order,
        other_devices_and_types,
        spectral_normalization,
        function,
    ],
)
def test_gradients_are_those_of_the_reference(program):
    assert_agrees(program)


@pytest.mark.parametrize("hybridize", [False, True])
def test_one_batch_norm_called_twice(hybridize):
    assert_agrees(batch_norm_twice, hybridize)


def test_the_tape_keeps_the_value_that_it_saw():
    """A spectral normalisation that runs twice before backward changes `u` in between."""
    weight, u = variable((4, 3)), models.array((1, 4), 1)
    seen = u.asnumpy()
    with autograd.record():
        first = nd.dot(u, weight)
        with autograd.pause():
            u *= 2
        second = nd.exp(nd.dot(u, weight))
    expected = seen.T @ (1 + 2 * second.asnumpy())
    second[:] = 0
    weight[:] = 0
    autograd.backward([first, second])
    assert_same(weight.grad, expected)
    assert_same(u, 2 * seen)


def test_mistakes_are_explained():
    x = variable(3)
    with autograd.record():
        trunk = x * x
        first, second = trunk + 1, trunk + 2
        with pytest.raises(mx.MXNetError, match="already in a computational graph"):
            trunk += 1
    with pytest.raises(mx.MXNetError, match=r"head gradient.*\(2,\)"):
        first.backward(nd.ones(2))
    first.backward()
    for freed in first, second:
        with pytest.raises(mx.MXNetError, match="retain_graph"):
            freed.backward()
    with autograd.record():
        constant = nd.ones(3) * 2
    with pytest.raises(mx.MXNetError, match="attach_grad"):
        constant.backward()


def test_a_missing_second_derivative_is_an_error():
    x, weight = variable((1, 1, 3, 3)), variable((1, 1, 2, 2))
    with autograd.record():
        y = nd.BatchNorm(x, *(nd.ones(1) for _ in range(4))) * weight.sum()
        slope = autograd.grad(y, [x], create_graph=True)[0]
    with pytest.raises(NotImplementedError, match="BatchNorm"):
        slope.backward()


def test_the_second_derivative_of_ctc_loss_is_an_error_and_not_zero():
    x = variable((2, 1, 3))
    with autograd.record():
        slope = autograd.grad(nd.CTCLoss(x, nd.array([[1]])), [x], create_graph=True)[0]
    with pytest.raises(NotImplementedError, match="CTCLoss"):
        slope.backward()


def test_the_tape_keeps_only_what_gradients_name():
    x, size = variable(1 << 18), 1 << 20
    before = keel.live_bytes()
    with autograd.record():
        y = nd.exp((x + 1) * 2 - x).sum()
    assert keel.live_bytes() - before < size + 1024
    y.backward()
    assert keel.live_bytes() - before < 1024


def test_a_long_chain_of_large_arrays_fits_a_small_limit():
    code = """
        for _ in range(3):
            x = leaf = mx.nd.zeros((128, 512, 512))
            x.attach_grad()
            with mx.autograd.record():
                for _ in range(200):
                    x = x + 1
                    x.wait_to_read()
            x.backward()
            print(x.max().asscalar(), leaf.grad.min().asscalar())
    """
    assert run_snippet(code, environment={"MXKEEL_CPU_MEMORY_LIMIT": "1GiB"}) == "200.0 1.0\n" * 3


def test_a_million_nodes_differentiate_and_drop_on_a_small_stack():
    code = """
        import threading

        step = mx.sym.var("x")
        for _ in range(1000):
            step = step + 1
        thousand = mx.nd.CachedOp(step)

        def chain(x):
            with mx.autograd.record():
                for _ in range(1000):
                    x = thousand(x)
            return x

        def work():
            x = mx.nd.zeros(1)
            x.attach_grad()
            chain(x).backward()
            print(x.grad.asscalar(), chain(x).asscalar())

        threading.stack_size(256 << 10)
        threading.Thread(target=work).start()
    """
    assert run_snippet(code) == "1.0 1000000.0\n"


def test_gradients_never_share_memory():
    a, b, head = variable(3), variable(3), nd.ones(3)
    with autograd.record():
        y = a + b
    results = autograd.grad(y, [a, b], head, retain_graph=True)
    y.backward(head)
    for value, array in enumerate([head, a.grad, b.grad, *results]):
        array += value
    totals = [array.asnumpy() for array in (head, a.grad, b.grad, *results)]
    np.testing.assert_array_equal(totals, np.arange(1, 6).repeat(3).reshape(5, 3))
