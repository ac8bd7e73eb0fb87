"""What the operator tables can't state: seeds, thread counts, late errors and whole optimizers."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest

from harness import library
from harness.compare import assert_same
from harness.oracle import assert_agrees, oracle


def draws(context=None):
    return mx.nd.random.normal(shape=50, ctx=context).asnumpy().tolist()


def test_a_seed_repeats_its_values_and_gives_each_device_its_own():
    mx.random.seed(5)
    first, second, other = draws(), draws(), draws(mx.cpu(1))
    assert first != second and first != other
    mx.random.seed(5)
    assert [draws(mx.cpu(1)), draws(), draws()] == [other, first, second]


def test_devices_that_are_seeded_alike_draw_alike():
    mx.random.seed(5, mx.cpu(0))
    mx.random.seed(5, mx.cpu(1))
    assert draws(mx.cpu(0)) == draws(mx.cpu(1))


def test_a_bad_scale_stays_with_its_own_result():
    bad = mx.nd.random.normal(0, -2)
    assert 2 <= mx.nd.random.uniform(2, 3).asscalar() < 3
    with pytest.raises(mx.MXNetError, match="scale is -2"):
        bad.asnumpy()


def test_results_do_not_depend_on_the_number_of_threads():
    def compute(threads):
        library.call("MXSetNumOMPThreads", ctypes.c_int(threads))
        mx.random.seed(3)
        data = mx.nd.random.normal(shape=(700, 900), dtype="float64")
        results = [data, mx.nd.Dropout(data, mode="always"), data.sum(), data.sum(0), data.sum(1)]
        return [result.asnumpy().tobytes() for result in results]

    # The count belongs to the thread that sets it, so other tests keep theirs.
    with ThreadPoolExecutor(1) as pool:
        alone, shared = pool.map(compute, [1, 3])
    assert alone == shared


def untyped_zeros():
    total = mx.sym.var("x") + mx.sym._internal._zeros_without_dtype()
    return total.eval(x=mx.nd.array([1, 2], dtype="float64"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize("inner", [2, 3, 4, 7, 300, 1500])
def test_a_broadcast_is_right_across_blocks_and_tasks(inner, dtype):
    random, shape = np.random.default_rng(0), (3, 5, 5000 // inner, inner)
    whole = random.integers(99, size=shape).astype(dtype)
    for dims in itertools.product(*((1, dim) for dim in shape)):
        part = random.integers(99, size=dims).astype(dtype)
        total = mx.nd.broadcast_add(mx.nd.array(whole, dtype=dtype), mx.nd.array(part, dtype=dtype))
        assert np.array_equal(total.asnumpy(), whole + part), dims


@pytest.mark.parametrize("length", [1, 10, 31, 32, 1100])
@pytest.mark.parametrize("temperature", [None, 0.5])
def test_the_softmax_of_many_rows(length, temperature):
    data = np.random.default_rng(0).normal(0, 5, (40000 // length, length)).astype("float32")
    scaled = data.astype("float64") / (temperature or 1)
    logarithms = scaled - np.logaddexp.reduce(scaled, axis=1, keepdims=True)
    for function, expected in (mx.nd.softmax, np.exp(logarithms)), (mx.nd.log_softmax, logarithms):
        actual = function(mx.nd.array(data), temperature=temperature).asnumpy()
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_untyped_zeros_take_their_shape_and_type_from_the_graph():
    assert_same(untyped_zeros(), [np.array([1.0, 2.0])])
    assert_agrees(untyped_zeros)


def trained(name, dtype, settings):
    random = np.random.default_rng(0)
    shapes = [(4, 5), (30,)]
    weights = [mx.nd.array(random.normal(size=shape), dtype=dtype) for shape in shapes]
    optimizer = mx.optimizer.create(
        name, learning_rate=0.05, wd=0.01, multi_precision=dtype == "float16", **settings
    )
    updater = mx.optimizer.get_updater(optimizer)
    for _ in range(4):
        gradients = [mx.nd.array(random.normal(size=shape), dtype=dtype) for shape in shapes]
        updater([0, 1], gradients, weights)
    return [weight.asnumpy() for weight in weights]


PLAIN = ["sgd", "adam", "adagrad", "adadelta", "adamax", "nadam"]
PLAIN += ["ftml", "ftrl", "rmsprop", "signum", "lamb", "dcasgd"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in PLAIN]
    + [(name, {"momentum": 0.9}) for name in ["sgd", "nag", "lars", "lbsgd"]]
    + [("rmsprop", {"centered": True})],
)
def test_an_optimizer_follows_the_reference(name, settings, dtype):
    expected = oracle(trained, name, dtype, settings)
    assert_same(trained(name, dtype, settings), expected)
