"""The kernels that take 16 bytes at a time, at every alignment and with every kind of remainder."""

import mxnet as mx
import numpy as np
import pytest

from harness.compare import TOLERANCE, assert_same, to_numpy
from harness.rows import FLOATS


def on(context, values, offset=0):
    """A view that starts `offset` elements into an array. NaNs lie around it."""
    whole = np.full(offset + values.size + 9, np.nan, values.dtype)
    whole[offset : offset + values.size] = values.ravel()
    array = mx.nd.array(whole, context, values.dtype)
    return array[offset : offset + values.size].reshape(values.shape)


def random(shape, dtype, seed):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


def differentiate(function, context, inputs, offsets):
    """`offsets` are those of the data and of the other arrays."""
    arrays = [on(context, each, offsets[min(at, 1)]) for at, each in enumerate(inputs)]
    gradients = [on(context, np.zeros_like(each), offsets[1]) for each in inputs]
    mx.autograd.mark_variables(arrays, gradients)
    with mx.autograd.record():
        output = function(*arrays)
    output.backward(on(context, random(output.shape, output.dtype, 9), offsets[1]))
    return to_numpy([output, gradients])


def check(function, *inputs):
    expected = differentiate(function, mx.cpu(), inputs, (0, 0))
    for offsets in (0, 0), (3, 3), (1, 0), (0, 5):
        found = differentiate(function, mx.gpu(), inputs, offsets)
        assert_same(found, expected, TOLERANCE[inputs[0].dtype.name], f"offsets {offsets}")


def batch_norm(data, gamma, beta):
    moving = (mx.nd.ones_like(gamma) for _ in range(2))
    return mx.nd.BatchNorm(data, gamma, beta, *moving, fix_gamma=False)


def parameters(count, dtype):
    return random(count, dtype, 1), random(count, dtype, 2)


# The lines are along axis 1: shorter than a pack, whole packs, odd, of several warps, and strided.
LINES = [(9, 3), (3, 32), (9, 37), (2, 2203), (2, 21, 3)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", LINES, ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
def test_softmax(name, shape, dtype):
    check(lambda x: getattr(mx.nd, name)(x, axis=1, temperature=0.5), random(shape, dtype, 0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_with_every_length(dtype):
    def softmax(data):
        lengths = mx.nd.arange(20, ctx=data.context, dtype="int32")
        return mx.nd.softmax(data, lengths, use_length=True)

    check(softmax, random((20, 19), dtype, 0))


def test_softmax_rescales_its_sum_as_the_greatest_element_rises():
    rising = np.linspace(-300, 300, 1001, dtype="float32")
    data = np.stack([rising, -rising, np.where(rising < 200, -np.inf, rising), rising - 1e4])
    assert_same(*(mx.nd.softmax(mx.nd.array(data, at)) for at in (mx.gpu(), mx.cpu())))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [*LINES, (300, 11)], ids=str)
def test_layer_norm(shape, dtype):
    inputs = random(shape, dtype, 0), *parameters(shape[1], dtype)
    check(lambda *arrays: mx.nd.LayerNorm(*arrays, axis=1, eps=0.01), *inputs)


@pytest.mark.parametrize("dtype", FLOATS)
def test_instance_norm(dtype):
    check(mx.nd.InstanceNorm, random((2, 3, 37), dtype, 0), *parameters(3, dtype))


# Packs that run across the samples, planes of whole packs, odd planes, and channels in parts.
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(19, 5), (11, 2, 7), (3, 2, 8), (3, 3, 9), (2, 3, 49), (3, 2, 3001)], ids=str
)
def test_batch_norm(shape, dtype):
    wide = "float32" if dtype == "float16" else dtype
    check(batch_norm, random(shape, dtype, 0), *parameters(shape[1], wide))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("offset", [0, 1, 3])
def test_nothing_is_written_around_a_view(offset, dtype):
    data = mx.nd.array(random((3, 21), dtype, 0), mx.gpu(), dtype)
    whole = mx.nd.full(80, 7, mx.gpu(), dtype)
    mx.nd.softmax(data, out=whole[offset : offset + 63].reshape(3, 21))
    expected = np.full(80, 7, dtype)
    expected[offset : offset + 63] = mx.nd.softmax(data).asnumpy().ravel()
    assert_same(whole, expected)


@pytest.mark.parametrize("outlier", [0, 3000])
def test_one_pass_loses_no_digits_to_a_large_mean_or_a_first_element(outlier):
    data = random((1, 1, 50_001), "float32", 0) + 10_000
    data[0, 0, 0] += outlier
    one, zero = mx.nd.ones(1, mx.gpu()), mx.nd.zeros(1, mx.gpu())
    array, options = mx.nd.array(data, mx.gpu()), {"eps": 0, "output_mean_var": True}
    deviation = mx.nd.GroupNorm(array, one, zero, num_groups=1, **options)[2]
    with mx.autograd.train_mode():
        inverse = mx.nd.BatchNorm(array, one, zero, zero.copy(), one.copy(), **options)[2]
    found = [deviation.asnumpy().item(), 1 / inverse.asnumpy().item()]
    np.testing.assert_allclose(found, data.astype("float64").std(), rtol=5e-5)
