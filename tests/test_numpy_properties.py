"""mx.np against NumPy, on random shapes, axes and types. Each test is seeded by its name."""

import zlib

import mxnet as mx
import numpy as np
import pytest

from harness.compare import assert_same
from harness.rows import ALL_TYPES, FLOATS, INTEGERS, NUMBERS

TRIALS = 60


class Draw:
    def __init__(self, name):
        self.random = np.random.default_rng(zlib.crc32(name.encode()))

    def number(self, least, most):
        return int(self.random.integers(least, most + 1))

    def choice(self, options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, least_rank=0, empty=True):
        lengths = [1, 2, 3, 5] * 3 + [0] * empty
        return tuple(self.choice(lengths) for _ in range(self.number(least_rank, 4)))

    def broadcastable(self, shape):
        return tuple(self.choice([1, dim, dim]) for dim in shape[self.number(0, len(shape)) :])

    def array(self, shape, types=ALL_TYPES):
        """Small multiples of a half, whose sums and products few types round."""
        dtype = np.dtype(self.choice(types))
        values = self.random.integers(-4 * (dtype.kind in "if"), 5, shape)
        return np.array(values / 2 if dtype.kind == "f" else values, dtype)

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def axes(self, rank, count=None):
        chosen = self.random.permutation(rank)[: self.number(0, rank) if count is None else count]
        return tuple(int(axis) - rank * self.number(0, 1) for axis in chosen)

    def slice(self):
        start, stop = (self.choice([None, self.number(-6, 6)]) for _ in range(2))
        return slice(start, stop, self.choice([None, 2, -1, -2]))


@pytest.fixture
def draws(request):
    with mx.np_shape(), mx.util.np_array(), np.errstate(all="ignore"):
        yield [Draw(request.node.name)] * TRIALS


def uploaded(value):
    if isinstance(value, np.ndarray):
        return mx.np.array(value, dtype=value.dtype)
    return type(value)(map(uploaded, value)) if isinstance(value, list | tuple) else value


def check(name, *arguments, **keywords):
    """Result types are 1.9.1's and are tested elsewhere, so NumPy's result is cast to ours."""
    print(name, arguments, keywords)
    ours = getattr(mx.np, name)(*uploaded(arguments), **keywords)
    theirs = getattr(np, name)(*arguments, **keywords)
    if not isinstance(ours, list | tuple):
        ours, theirs = [ours], [theirs]
    half = any(getattr(each, "dtype", None) == np.float16 for each in arguments)
    expected = [np.asarray(each).astype(own.dtype) for own, each in zip(ours, theirs, strict=True)]
    assert_same(list(ours), expected, 1e-2 if half else 1e-5)


@pytest.mark.parametrize(
    ("name", "types"),
    [
        *((name, ALL_TYPES) for name in ["add", "multiply", "equal", "less", "greater_equal"]),
        *((name, NUMBERS) for name in ["subtract", "true_divide", "mod"]),
        *((name, FLOATS) for name in ["power", "arctan2", "hypot", "copysign"]),
        *((name, INTEGERS) for name in ["lcm", "bitwise_and", "bitwise_or", "bitwise_xor"]),
    ],
)
def test_binary(draws, name, types):
    for draw in draws:
        shape = draw.shape()
        check(name, *(draw.array(draw.broadcastable(shape), types) for _ in range(2)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "max", "min", "all", "any"])
def test_reduction(draws, name):
    types = {"var": FLOATS, "std": FLOATS, "prod": ("float64", *INTEGERS)}.get(name, ALL_TYPES)
    for draw in draws:
        data = draw.array(draw.shape(empty=name not in ("max", "min")), types)
        axis = draw.choice([None, draw.axes(data.ndim), draw.axes(data.ndim)])
        check(name, data, axis=axis, keepdims=draw.choice([False, True]))


@pytest.mark.parametrize("name", ["argmax", "argmin", "cumsum", "diff", "flip", "unique"])
def test_along_an_axis(draws, name):
    for draw in draws:
        data = draw.array(draw.shape(1, empty=name in ("cumsum", "diff", "flip")), NUMBERS)
        check(name, data, *[True] * 3 * (name == "unique"), axis=draw.axis(data.ndim))


def test_percentile(draws):
    for draw in draws:
        data = draw.array(draw.shape(1, empty=False), ["float32", "float64", "int32"])
        mode = draw.choice(["linear", "lower", "higher", "midpoint", "nearest"])
        axes = draw.axes(data.ndim, draw.number(1, data.ndim))
        with pytest.warns(DeprecationWarning):
            check("percentile", data, 12.5 * draw.number(0, 8), axis=axes, interpolation=mode)


def test_movement(draws):
    for draw in draws:
        data = draw.array(draw.shape(2))
        rank, count, pair = data.ndim, draw.number(1, data.ndim), draw.axes(data.ndim, 2)
        check("transpose", data, draw.axes(rank, rank))
        check("moveaxis", data, draw.axes(rank, count), draw.axes(rank, count))
        check("rot90", data, draw.number(-5, 5), pair)
        check("roll", data, (draw.number(-7, 7), draw.number(-7, 7)), pair)
        check("diagonal", data, draw.number(-3, 3), *pair)
        check("trace", data, draw.number(-3, 3), *pair)
        check("tril", data, draw.number(-3, 3))
        check("concatenate", [data, data], draw.choice([None, pair[0]]))
        check(draw.choice(["stack", "vstack", "hstack", "dstack", "column_stack"]), [data, data])
        check("nonzero", data)


def test_pad(draws):
    for draw in draws:
        data = draw.array(draw.shape(1, empty=False), NUMBERS)
        # NumPy's own mirror images go wrong once a border is wider than the data.
        widths = tuple((draw.number(0, dim - 1), draw.number(0, dim - 1)) for dim in data.shape)
        modes = ["constant", "edge", "reflect", "symmetric", "maximum", "minimum"]
        check("pad", data, widths, draw.choice(modes))


def test_insert_and_delete(draws):
    for draw in draws:
        data = draw.array(draw.shape(1, empty=False))
        axis = draw.axis(data.ndim)
        length = data.shape[axis]
        indices = draw.random.integers(-length, length, draw.number(0, 3))
        where = draw.choice([draw.axis(length), draw.slice(), indices])
        check("delete", data, where, axis)
        values = draw.broadcastable(data.take([0], axis).shape)
        check("insert", data, where, draw.array(() if isinstance(where, int) else values), axis)


def test_matmul_dot_and_tensordot(draws):
    for draw in draws:
        batch, types = draw.shape()[:2], [draw.choice(FLOATS)]
        rows, depth, columns = (draw.number(0, 4) for _ in range(3))
        left = draw.choice([(depth,), (*draw.broadcastable(batch), rows, depth)])
        right = draw.choice([(depth,), (*draw.broadcastable(batch), depth, columns)])
        for name in ["matmul", "dot"]:
            check(name, draw.array(left, types), draw.array(right, types))
        data = draw.array(draw.shape(1), types)
        order, summed = draw.random.permutation(data.ndim), draw.axes(data.ndim)
        matching = tuple(int(np.argmax(order == axis % data.ndim)) for axis in summed)
        if summed:
            check("tensordot", data, data.transpose(order).copy(), (summed, matching))


def test_einsum(draws):
    for draw in draws * 3:
        lengths = {letter: draw.choice([0, 1, *[2, 3, 4] * 4]) for letter in "abcDE"}
        batch = draw.choice([(), (), draw.shape()[:2]])
        types = [draw.choice(["float32", "float64", "int32", "bool"])]
        terms = [
            "".join(draw.choice([*lengths]) for _ in range(draw.number(0, 3)))
            for _ in range(draw.number(1, 4))
        ]
        operands = [
            draw.array((*draw.broadcastable(batch), *map(lengths.get, term)), types)
            for term in terms
        ]
        used = sorted(set("".join(terms)))
        output = "->..." + "".join(used[axis] for axis in draw.axes(len(used)))
        check(
            "einsum",
            ",".join(f"...{term}" for term in terms) + draw.choice(["", output]),
            *operands,
        )


def test_indexing_and_assignment(draws):
    for draw in draws * 2:
        data = draw.array(draw.shape(1, empty=False))
        basic = tuple(draw.choice([draw.axis(dim), draw.slice()]) for dim in data.shape)
        # Without repeats, whose order of assignment is left open.
        advanced = tuple(
            draw.random.permutation(dim)[: min(data.shape)] - dim * draw.number(0, 1)
            for dim in data.shape
        )
        mask = draw.array(data.shape[: draw.number(1, data.ndim)], ["int8"]) > 0
        count = draw.number(1, data.ndim)
        key = draw.choice([basic[:count], advanced[:count], mask])
        if data[key].size == 0:
            # The frontend itself refuses some empty selections.
            continue
        print(data, key)
        ours = uploaded(data)
        assert_same(ours[uploaded(key)], np.asarray(data[key]))
        values = draw.array(draw.broadcastable(np.shape(data[key])), [data.dtype])
        data[key], ours[uploaded(key)] = values, uploaded(values)
        assert_same(ours, data)
