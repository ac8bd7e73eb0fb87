"""The values that the tape keeps, when the program writes to their arrays."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import keel, models
from harness.compare import assert_same

MIB = 1 << 20


def assign_rows(buffer):
    buffer[100:132] = nd.zeros((32, 64))


def assign_the_same_rows(buffer):
    buffer[:32] = nd.zeros((32, 64))


def scatter(buffer):
    buffer[nd.array([3, 999])] = 0


def scale(buffer):
    buffer *= 0


@pytest.mark.parametrize("write", [assign_rows, assign_the_same_rows, scatter, scale])
def test_a_write_copies_only_the_part_that_the_tape_holds(write):
    buffer, weight = nd.ones((1 << 16, 64)), nd.ones(64)
    weight.attach_grad()
    with autograd.record():
        loss = nd.dot(buffer[:32], weight) + nd.dot(buffer[16:48], weight)
    with keel.peak() as risen:
        write(buffer)
    assert risen() < MIB
    loss.backward()
    assert (weight.grad.asnumpy() == 64).all()


def test_a_value_that_many_steps_hold_is_copied_once():
    stacked, x = nd.ones((2, 512, 512)) / 512, nd.ones(512)
    x.attach_grad()
    with autograd.record():
        y = x
        for step in range(40):
            y = nd.dot(stacked[step % 2], y)
    with keel.peak() as risen:
        stacked *= 0
    assert risen() <= 2 * MIB + 4096
    y.backward()
    assert_same(x.grad, np.ones(512, "f4"))


@pytest.mark.parametrize("rows", [1024, 600], ids=["whole", "part"])
def test_a_write_without_room_for_the_old_value_fails_that_tape_alone(rows):
    weight, x = nd.ones((1024, 1024)), nd.ones(1024)
    x.attach_grad()
    with autograd.record():
        logged, other = nd.dot(weight[:rows], x), x * x
    with keel.headroom(MIB):
        weight += 1
    assert (weight.asnumpy() == 2).all()
    with pytest.raises(mx.MXNetError, match=r"out of memory.*gradient of dot.*earlier write"):
        logged.backward()
    other.backward()
    assert (x.grad.asnumpy() == 2).all()


def head_is_a_gradient(request):
    arrays = [models.array(3, seed) for seed in range(3)]
    for array in arrays:
        array.attach_grad(request)
        array.grad[:] = array * 2
    a, b, c = arrays
    with autograd.record():
        outputs = [c * 1, a * 3 + b * 2, a + c]
    autograd.backward(outputs, [b.grad, b.grad, c.grad])
    return [array.grad - (array * 2 if request == "add" else 0) for array in arrays]


@pytest.mark.parametrize("request_", ["write", "add"])
def test_a_head_gradient_may_be_an_array_that_the_pass_writes(request_):
    _, b, c = (2 * models.random(3, seed) for seed in range(3))
    assert_same(head_is_a_gradient(request_), [3 * b + c, 2 * b, b + c])
