"""Every path of `NDArray.__getitem__` and `__setitem__`.

NumPy is the reference. The frontend departs from it in places, and there 1.9.1 is.
"""

import contextlib

import mxnet as mx
import numpy as np
import pytest

from harness.compare import assert_same
from harness.oracle import assert_agrees
from harness.rows import NUMBERS

SHAPE = 3, 4, 5
K = np.s_
ROWS, COLUMNS = np.array([[2], [0]]), np.array([3, -4, 1])
# fmt: off
VIEWS = [
    1, -3, np.int64(2), (), K[:], K[1:], K[-9:2], K[1:9], K[1, 2], K[2, -1, 0], K[1, 1:3], K[...],
    K[None], K[0, None, 2:], K[1:, ..., None], K[2:1:-1], K[::9],
]
COPIES = [
    K[::2], K[::-1], K[:, 1], K[..., -1], K[:, 1:3, ::-2], K[::-1, ::-1, ::-1], K[9:-9:-1],
    K[:, -9:9, 3:0:-2], K[1, ..., 2], K[:, None, -2], K[None, ..., None, 1:],
    # Advanced indices, next to each other and apart.
    [2, 0], [-1], [[0, 1], [2, -3]], range(2), K[(0, 2),], ROWS, K[ROWS, COLUMNS], K[:, COLUMNS],
    K[..., COLUMNS], K[ROWS, COLUMNS, 4], K[1, [0, 3]], K[ROWS, :, COLUMNS], K[-1, ::-2, COLUMNS],
    K[1:, COLUMNS, ::2], K[None, [1, 2]], K[[0, 1], None, [2, 3]], K[[0, 1], ..., [2, 3]],
]
# fmt: on


def numbered(shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) % 101).reshape(shape).astype(dtype)


def name_of(key):
    return "".join(repr(key).split())


def uploaded(value, dtype=None):
    """`value` with an NDArray for each numpy array in it."""
    if isinstance(value, tuple):
        return tuple(uploaded(item, dtype) for item in value)
    is_array = isinstance(value, np.ndarray)
    return mx.nd.array(value, dtype=dtype or value.dtype) if is_array else value


def check_read(data, key, our_key):
    """One element has the shape (1,). Its gradient counts how often each element was read."""
    expected, x = np.atleast_1d(data[key]), uploaded(data)
    assert_same(x[our_key], expected, 0)
    if data.dtype.kind == "f":
        x.attach_grad()
        with mx.autograd.record():
            y = x[our_key] * 2
        head, gradient = numbered(expected.shape, data.dtype) % 7, np.zeros_like(data)
        y.backward(uploaded(head))
        np.add.at(gradient, key, 2 * head.reshape(np.shape(data[key])))
        assert_same(x.grad, gradient, 0)


def check_write(data, key, our_key, value, our_value):
    x, expected = uploaded(data), data.copy()
    x[our_key] = our_value
    expected[key] = value if np.ndim(data[key]) else np.reshape(value, ())
    assert_same(x, expected, 0)


@pytest.mark.parametrize("key", VIEWS + COPIES, ids=name_of)
def test_a_key_reads_and_writes_as_in_numpy(key):
    data = numbered(SHAPE)
    shape = np.shape(data[key])
    whole, row = -1 - numbered(shape), -1 - numbered(shape[-1:])
    for our_key in key, uploaded(key), uploaded(key, "float32"):
        check_read(data, key, our_key)
        for value in 7, -2.5, True, np.float32(3), whole, row, row.tolist(), row.astype("int32"):
            check_write(data, key, our_key, value, value)
            check_write(data, key, our_key, value, uploaded(value))


def random_key(random, shape):
    """No element is named twice, since the order of assignments is left open."""
    count = random.integers(1, min(shape) + 1)

    def index(dim):
        start, stop = (random.choice([None, int(random.integers(-7, 8))]) for _ in range(2))
        positions = random.permutation(dim)[:count] - dim * random.integers(2)
        sliced = slice(start, stop, random.choice([None, 1, 2, 3, -1, -2]))
        return [int(positions[0]), sliced, sliced, slice(None), positions][random.integers(5)]

    key = [index(dim) for dim in shape]
    first, last = sorted(random.integers(len(key) + 1, size=2))
    if first < last and random.integers(2):
        key[first:last] = [...]
    # The frontend misplaces a new axis that follows an advanced index.
    if random.integers(3) == 0 and not any(isinstance(item, np.ndarray) for item in key):
        key.insert(random.integers(len(key) + 1), None)
    return tuple(key)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_random_keys(dtype):
    random, tried = np.random.default_rng(NUMBERS.index(dtype)), 0
    while tried < 100:
        data = numbered(random.integers(1, 6, random.integers(1, 6)), dtype)
        key = random_key(random, data.shape)
        if np.size(data[key]) == 0:
            continue
        print(data.shape, key)
        tried += 1
        check_read(data, key, uploaded(key))
        dims = [random.choice([dim, dim, 1]) for dim in np.shape(data[key])]
        value = 101 + numbered(dims or [1], dtype) % 20
        check_write(data, key, key, value, uploaded(value))
        check_write(data, key, uploaded(key), 127, 127)


def outcome(action, *arguments):
    """The result, or the kind of error."""
    try:
        result = action(*arguments)
        return result.shape, result.asnumpy()
    except Exception as error:
        return type(error).__name__, None


def assigned(x, key, value):
    x[key] = value
    return x


def read_and_written(shape, key, numpy_shapes):
    with mx.np_shape() if numpy_shapes else contextlib.nullcontext():

        def fresh():
            return uploaded(numbered(shape))

        return [
            outcome(fresh().__getitem__, key),
            outcome(assigned, fresh(), key, 7),
            outcome(assigned, fresh(), key, mx.nd.ones(1)),
            outcome(assigned, fresh(), key, mx.nd.ones(7)),
        ]


# fmt: off
ODD_KEYS = [
    3, -4, K[0, 4], K[0, 0, 0, 0], K[..., ...], K[::0], 1.5, "a", True, K[2:1],
    K[:, 3:1], K[..., 1:3:-1], K[[0, 1], 2:2], K[[0, 1], [0, 1, 2]], K[[0, 1], :, None],
    np.array([True, False, True]), np.array([0.9, 2.1]),
]
# fmt: on


@pytest.mark.parametrize("numpy_shapes", [False, True])
@pytest.mark.parametrize("key", ODD_KEYS, ids=name_of)
def test_an_empty_or_bad_key_does_what_it_does_on_1_9_1(key, numpy_shapes):
    assert_agrees(read_and_written, SHAPE, key, numpy_shapes)


@pytest.mark.parametrize("key", [[], K[1:1], K[5:]], ids=name_of)
def test_an_empty_selection(key):
    """1.9.1 can't broadcast a value to it."""
    with mx.np_shape():
        data = numbered(SHAPE)
        assert_same(uploaded(data)[key], data[key])
        for value in 7, np.ones(5):
            check_write(data, key, key, value, uploaded(value))


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 0)])
@pytest.mark.parametrize("key", [(), K[:], 0, K[...], K[:, 1:], K[None]], ids=name_of)
def test_scalars_and_empty_arrays(shape, key):
    assert_agrees(read_and_written, shape, key, True)


@pytest.mark.parametrize("key", [[0, 3], [-4], K[:, [1, 4]]], ids=name_of)
def test_an_advanced_index_out_of_range_is_an_error_that_changes_nothing(key):
    x = uploaded(numbered(SHAPE))
    with pytest.raises(IndexError):
        x[key].asnumpy()
    x[key] = -1
    with pytest.raises(IndexError):
        x.asnumpy()
    assert_same(x, numbered(SHAPE))


def test_repeated_indices_add_up_their_gradients():
    key = K[[1, 1, -2, 0], :, [2, 2, 2, 0]]
    check_read(numbered(SHAPE), key, key)


def test_only_adjacent_elements_give_a_view():
    for keys, is_view in (VIEWS, True), (COPIES, False):
        for key in keys:
            x, expected = uploaded(numbered(SHAPE)), numbered(SHAPE)
            x[key][:] = -1
            if is_view:
                expected[key] = -1
            assert_same(x, expected, 0, name_of(key))


def test_augmented_assignment():
    x, expected = uploaded(numbered(SHAPE)), numbered(SHAPE)
    for number, key in enumerate(VIEWS + COPIES):
        x[key] += number
        expected[key] += number
        assert_same(x, expected, 0, name_of(key))


@pytest.mark.parametrize(
    ("target", "source"), [(K[::-1], K[:]), (K[:, 1], K[0, :3]), ([1, 0], K[:2]), (K[:], 1)]
)
def test_a_value_may_be_a_view_of_the_target(target, source):
    x, expected = uploaded(numbered(SHAPE)), numbered(SHAPE)
    x[target], expected[target] = x[source], expected[source].copy()
    assert_same(x, expected, 0)


@pytest.mark.parametrize("key", [K[:], 1, K[:, ::2], [0, 2]], ids=name_of)
def test_a_recorded_array_refuses_assignment(key):
    x = uploaded(numbered(SHAPE))
    x.attach_grad()
    with mx.autograd.record():
        y = x * 3
        with pytest.raises(mx.MXNetError, match="record"):
            y[key] = mx.nd.ones(1)
    assert_same(y, 3 * numbered(SHAPE))


@pytest.mark.parametrize("key", [K[:], 1, K[:, ::2], K[::-1, 2, 1:]], ids=name_of)
def test_a_value_assigned_to_an_array_without_history_gets_its_gradient(key):
    """1.9.1 allows only the first key."""
    x, value, head = mx.nd.zeros(SHAPE), mx.nd.array([2]), numbered(SHAPE)
    value.attach_grad()
    with mx.autograd.record():
        x[key] = value * 5
    x.backward(uploaded(head))
    assert value.grad.asscalar() == 5 * head[key].sum()
