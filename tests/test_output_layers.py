"""Gradients that the operator tables can't state: 1.9.1's are wrong, and they are no derivative."""

import mxnet as mx
import numpy as np

from harness.compare import assert_same


def test_softmax_output_multiplies_by_the_head_if_asked():
    data = mx.nd.zeros((1, 4))
    data.attach_grad()
    with mx.autograd.record():
        output = mx.nd.SoftmaxOutput(data, mx.nd.array([1]), out_grad=True)
    output.backward(mx.nd.array([[1, 2, 3, 4]]))
    assert_same(data.grad, np.float32([[0.25, -1.5, 0.75, 1]]))
