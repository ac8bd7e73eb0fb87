"""Fails each driver call of a training step in turn. Each sweep returns how far it got.

A sweep needs a process of its own on the simulated GPU, in which CUDA has not started.
"""

import gc
import itertools
import os
import sys

import mxnet as mx
import pytest
from mxnet.gluon import nn

from harness import gpu, keel, models
from harness.compare import assert_same

_NOTHING_FAILED = 100


class Training:
    """One step from fixed weights. Until `place`, nothing touches the GPU."""

    def __init__(self):
        self.data, self.labels = models.array((2, 1, 4, 4)), mx.nd.array([0, 2])
        layers = nn.Conv2D(2, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3)
        self.net = models.initialize(models.sequence(*layers), self.data)
        self.parameters = self.net.collect_params()
        self.start = {name: each.data().copy() for name, each in self.parameters.items()}
        self.place(mx.cpu())
        self.step()
        self.expected = self.weights()

    def place(self, context):
        self.context = context
        for name, parameter in self.parameters.items():
            parameter._trainer = parameter._data = None
            parameter.initialize(mx.init.Constant(self.start[name]), context, force_reinit=True)
        for name, parameter in self.parameters.items():
            parameter.set_data(self.start[name])
        self.trainer = mx.gluon.Trainer(self.parameters, "sgd", {"learning_rate": 0.5})

    def step(self):
        data, labels = (each.as_in_context(self.context) for each in (self.data, self.labels))
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCELoss()(self.net(data), labels)
        loss.backward()
        loss.asnumpy()
        self.trainer.step(2)

    def weights(self):
        """Running statistics are left out: a failed step may have changed them."""
        return [
            each.data().asnumpy() for each in self.parameters.values() if each.grad_req != "null"
        ]


def in_child(function):
    """The status of a forked child that exits in the ordinary way with what `function` returns."""
    if (child := os.fork()) == 0:
        sys.exit(function())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def assert_lost(*arrays):
    for use in [lambda: mx.nd.ones(3, mx.gpu()), *(array.asnumpy for array in arrays)]:
        with pytest.raises(mx.MXNetError, match="device lost"):
            use()
        assert keel.last_kind() == "device lost"
    assert mx.nd.ones(3).sum().asscalar() == 3
    mx.nd.waitall()


def _retrying(action):
    try:
        return action()
    except mx.MXNetError:
        assert keel.last_kind() == "out of memory"
    return action()


def _held():
    """The bytes that the pool counts as live, and those that the driver has given it."""
    gc.collect()
    mx.gpu().empty_cache()
    return keel.live_bytes(mx.gpu()), gpu.allocated_bytes()


def _until_nothing_fails(attempt, stride=1):
    for nth in itertools.count(1, stride):
        status = attempt(nth)
        if status == _NOTHING_FAILED:
            return nth - 1
        assert not status, f"status {status} when call {nth} fails"


def shortage_in_a_later_step():
    training = Training()
    training.place(mx.gpu())
    training.step()
    gc.freeze()
    held = _held()

    def attempt(nth):
        for name, parameter in training.parameters.items():
            parameter.set_data(training.start[name])
        gpu.fail_call(nth, gpu.OUT_OF_MEMORY)
        _retrying(training.step)
        has_failed = gpu.has_failed()
        assert_same(training.weights(), training.expected, where=f"call {nth}")
        assert _held() == held, f"call {nth} leaks"
        return 0 if has_failed else _NOTHING_FAILED

    return _until_nothing_fails(attempt)


def shortage_in_the_first_step(stride):
    """This one also meets the start of the driver, and the loading of kernels, cuBLAS and cuDNN."""
    training = Training()
    gc.freeze()

    def attempt(nth):
        gpu.fail_call(nth, gpu.OUT_OF_MEMORY)
        _retrying(lambda: training.place(mx.gpu()))
        _retrying(training.step)
        has_failed = gpu.has_failed()
        assert_same(training.weights(), training.expected, where=f"call {nth}")
        return 0 if has_failed else _NOTHING_FAILED

    return _until_nothing_fails(lambda nth: in_child(lambda: attempt(nth)), stride)


def loss(stride):
    training = Training()
    gc.freeze()

    def attempt(nth):
        training.place(mx.gpu())
        before = gpu.calls()
        gpu.fail_call(nth, gpu.ILLEGAL_ADDRESS)
        try:
            training.step()
            training.weights()
        except mx.MXNetError as error:
            assert "device lost" in str(error), error
        else:
            if not gpu.has_failed():
                return _NOTHING_FAILED
            # The last call only puts the thread's context back, after a read that has succeeded.
            assert gpu.calls() - before == nth, f"the failure of call {nth} was not reported"
        assert_lost(*(parameter.data() for parameter in training.parameters.values()))
        training.place(mx.cpu())
        training.step()
        assert_same(training.weights(), training.expected, where=f"call {nth}")
        return 0

    return _until_nothing_fails(lambda nth: in_child(lambda: attempt(nth)), stride)
