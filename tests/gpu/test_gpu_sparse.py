"""Sparse arrays and control flow on a GPU give what they give on the CPU."""

import mxnet as mx
import pytest

from harness import sparse
from harness.compare import assert_same
from test_control_flow import PROGRAMS, Block, differentiate


def on_both(function):
    with mx.gpu():
        actual = function()
    assert_same(actual, function())


@pytest.mark.parametrize("name", sparse.CALLS)
def test_call(name):
    on_both(lambda: sparse.described(sparse.CALLS[name]()))


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("name", ["adam", "adagrad"])
def test_lazy_update(name, stype):
    on_both(lambda: sparse.lazy_steps(name, {}, stype))


def test_an_unread_failure_harms_no_other_call():
    with mx.gpu():
        assert sparse.a("csr").context == mx.gpu()
        sparse.assert_right_beside_a_failure()


@pytest.mark.parametrize("name", PROGRAMS)
def test_control_flow(name):
    block = Block(name)
    block.hybridize()
    on_both(lambda: differentiate(block))
