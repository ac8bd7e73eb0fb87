"""What both libraries compute, to reach the code that differs between architectures."""

import mxnet as mx
from mxnet.gluon import nn

from harness import models


def with_gradients(net, data):
    models.initialize(net, data).hybridize()
    with mx.autograd.record():
        output = net(data)
    output.backward(models.array(output.shape, 1))
    parameters = [each for each in net.collect_params().values() if each.grad_req != "null"]
    return [output, *(parameter.grad() for parameter in parameters)]


def results():
    convolutions = models.sequence(
        nn.Conv2D(32, 3, padding=1, activation="tanh"),
        nn.Conv2D(32, 3, padding=1, activation="tanh"),
        nn.Conv2D(32, 3, strides=2, groups=32),
        nn.Conv2D(19, 1, activation="softrelu"),
        nn.Conv2DTranspose(5, 2, strides=2),
    )
    found = {
        "convolutions": with_gradients(convolutions, models.array((2, 3, 21, 18))),
        "lenet": with_gradients(models.lenet(), models.array((4, 1, 28, 28))),
        "mlp": with_gradients(models.mlp(), models.array((7, 50))),
    }
    for dtype in "float32", "float64":
        left, right = models.array((67, 131), 0, dtype), models.array((131, 45), 1, dtype)
        factor = mx.nd.linalg.potrf(mx.nd.linalg.syrk(left))
        found[dtype] = [mx.nd.dot(left, right), factor, left.softmax(), left.exp(), left.sum(0)]
    return {name: [array.asnumpy() for array in arrays] for name, arrays in found.items()}
