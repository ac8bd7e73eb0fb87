"""Sparse calls give their dense twins' values for every element type, in a sliver of the memory."""

import numpy as np
import pytest
from mxnet import autograd, nd

from harness import keel
from harness.compare import assert_same
from harness.rows import FLOATS, NUMBERS

SMALL, HUGE = 8, 5000
ROOM = 4 << 20


def matrix(stype, dtype, side, first=0):
    """Its sums overflow the 8-bit types, and its squares float16."""
    if stype == "csr":
        starts = np.clip(2 * (np.arange(side + 1) - first), 0, 4)
        parts = np.array([100, 120, 90, 110], dtype), [1, 5, 1, 3], starts
        return nd.sparse.csr_matrix(parts, (side, side), dtype=dtype)
    rows = np.zeros((2, side), dtype)
    rows[:, 1:4] = [[100, 0, 120], [90, 110, 0]]
    return nd.sparse.row_sparse_array((rows, [first, first + 2]), (side, side), dtype=dtype)


def gradient(function):
    def differentiate(x):
        autograd.mark_variables([x], [nd.zeros_like(x)])
        head = function(x)
        with autograd.record():
            y = function(x)
        y.backward(head)
        return x.grad

    return differentiate


CALLS = {
    **{
        f"{reduce.__name__} over {axis}": lambda x, f=reduce, axis=axis: f(x, axis=axis)
        for reduce in (nd.sum, nd.mean, nd.norm)
        for axis in (0, 1, (), (0, 1))
    },
    "L1 norm": lambda x: nd.norm(x, ord=1, axis=1, keepdims=True),
    "greater": lambda x: x > 0.5,
    "greater in float64": lambda x: nd._internal._greater_equal_scalar(x, scalar=0.5, is_int=False),
    "plus zero": lambda x: x + 0,
    "clip": lambda x: nd.clip(x, -1, 100),
    "astype": lambda x: x.astype("float64"),
}

GRADIENTS = {
    "scaled": gradient(lambda x: x * 0.5),
    "divided": gradient(lambda x: -x / 4),
    "abs and relu": gradient(lambda x: nd.relu(nd.abs(x))),
    "square": gradient(lambda x: nd.square(x / 128)),
    "product": gradient(lambda x: nd.elemwise_mul(x / 128, x / 64) - x),
}


def check(call, stype, dtypes):
    with keel.headroom(ROOM):
        for dtype in dtypes:
            small, huge = (matrix(stype, dtype, side) for side in (SMALL, HUGE))
            assert_same(call(small), call(small.tostype("default")))
            call(huge).wait_to_read()


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("name", CALLS)
def test_call(name, stype):
    check(CALLS[name], stype, NUMBERS)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient_of_a_sparse_head(name, stype):
    check(GRADIENTS[name], stype, FLOATS)


@pytest.mark.parametrize(("axis", "keepdims"), [(0, False), (1, False), (1, True)])
def test_gradient_of_a_sum_of_squares(axis, keepdims):
    square_sum = gradient(lambda x: nd._internal._square_sum(x, axis=axis, keepdims=keepdims))
    check(square_sum, "row_sparse", ["float32"])


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_adding_to_a_dense_array_in_place_copies_nothing(stype, dtype):
    total, term = nd.ones((2500, 2500), dtype=dtype), matrix(stype, dtype, 2500)
    with keel.headroom(1 << 20):
        total += term
        total -= term * 2
    assert np.array_equal(total.asnumpy(), 1 - term.asnumpy())


def test_a_sum_of_many_takes_memory_in_proportion_to_their_rows():
    terms = [matrix("row_sparse", "float32", 1000, first) for first in range(300)]
    expected = sum(term.asnumpy()[:302, :4] for term in terms)
    with keel.headroom(16 << 20):
        assert_same(nd.add_n(*terms).asnumpy()[:302, :4], expected, 0)
    others = nd.ones((1000, 1000)), *(matrix("csr", "float32", 1000, 500) for _ in range(9))
    with keel.headroom(32 << 20):
        assert_same(nd.add_n(*terms, *others).asnumpy()[:302, :4], expected + 1, 0)
        assert nd.add_n(*others).asnumpy()[500, 5] == 1 + 9 * 120
