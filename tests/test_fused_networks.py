"""Gluon blocks that the compiler rewrites give what they give one operator at a time."""

import mxnet as mx
import pytest
from mxnet.gluon import HybridBlock, nn, rnn
from mxnet.gluon.model_zoo.vision import densenet, mobilenet, resnet

from harness import models
from harness.compare import assert_same
from harness.models import sequence
from test_compiler import steps


def separable(kernel, stride, pad, dilation=1):
    depthwise = nn.Conv2D(40, kernel, stride, pad, dilation, groups=40, activation="relu")
    return sequence(nn.Conv2D(40, 1), depthwise, nn.Conv2D(12, 1))


class Residual(HybridBlock):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(70, "relu", flatten=False), nn.Dense(33, flatten=False)

    def hybrid_forward(self, F, x):
        return x + self.second(self.first(x))


class Products(HybridBlock):
    """With a weight on the right, stored either way, and with data there."""

    def __init__(self):
        super().__init__()
        self.up = self.params.get("up_weight", shape=(33, 70))
        self.down = self.params.get("down_weight", shape=(33, 70))

    def hybrid_forward(self, F, x, up, down):
        x = x + F.dot(F.relu(F.dot(x, up)), down, transpose_b=True)
        rows = x.reshape((-1, 33))
        return F.dot(F.dot(rows, rows, transpose_b=True), rows)


def pooled_branch(counts_padding):
    average = nn.AvgPool2D(3, 1, 1, count_include_pad=counts_padding)
    return sequence(nn.Conv2D(24, 3), average, nn.Conv2D(8, 1, use_bias=False), nn.BatchNorm())


def stages():
    first, second = (resnet.BottleneckV1(32, stride, True) for stride in (1, 2))
    return sequence(first, resnet.BottleneckV1(32, 1), second)


def dense_blocks():
    return sequence(
        nn.Conv2D(12, 3), densenet._make_dense_block(3, 2, 10, 0, 1), densenet._make_transition(16)
    )


BANDS = "separable_convolution"
NETWORKS = {
    "inverted residual": (lambda: mobilenet.LinearBottleneck(24, 24, 6, 1), (3, 24, 57, 41), BANDS),
    "strided": (lambda: mobilenet.LinearBottleneck(16, 24, 6, 2), (1, 16, 113, 112), BANDS),
    "not expanded": (lambda: mobilenet.LinearBottleneck(32, 16, 1, 1), (5, 32, 15, 14), BANDS),
    "dilated": (lambda: separable(5, 1, 3, 2), (1, 8, 90, 70), BANDS),
    "skipping rows": (lambda: separable(2, 3, 0), (2, 8, 131, 100), BANDS),
    "few rows": (lambda: separable(3, 1, 1), (1, 8, 1, 900), BANDS),
    "stages": (stages, (2, 8, 15, 14), "subsample"),
    "dense blocks": (dense_blocks, (2, 3, 13, 12), "-Concat"),
    "dense layers": (Residual, (7, 3, 33), "-elemwise_add"),
    "products": (Products, (7, 3, 33), "-elemwise_add"),
    "pooled branch": (lambda: pooled_branch(True), (2, 3, 9, 8), "BatchNorm"),
    "not counting its padding": (lambda: pooled_branch(False), (2, 3, 9, 8), "BatchNorm"),
    "small map": (lambda: mobilenet.LinearBottleneck(16, 16, 6, 1), (1, 16, 14, 14), BANDS),
    "lstm": (lambda: sequence(rnn.LSTM(80, 2)), (5, 1, 9), "-_rnn_param_concat"),
    "projected": (
        lambda: sequence(rnn.LSTM(24, 2, projection_size=7)),
        (5, 2, 9),
        "-_rnn_param_concat",
    ),
    "gru": (lambda: sequence(rnn.GRU(50, 2, bidirectional=True)), (4, 1, 9), "-_rnn_param_concat"),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_rewritten_network_gives_what_its_operators_give(name):
    """The last item of a row is a step that the plan must have, or after a minus must not."""
    make, shape, step = NETWORKS[name]
    net, data = make(), models.array(shape)
    net.initialize(mx.init.Xavier())
    net(data)
    plan = dict(steps(net(mx.sym.var("x")), shape=shape))
    assert (step.lstrip("-") in plan) != step.startswith("-")
    for _ in range(2):
        for parameter in net.collect_params().values():
            parameter.set_data(parameter.data() * 1.1 + 0.01)
        net.hybridize(False)
        expected = net(data).asnumpy()
        net.hybridize()
        for _ in range(2):
            assert_same(net(data), expected)
