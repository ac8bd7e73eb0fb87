"""A network with SyncBatchNorm on several devices, and with BatchNorm on the whole batch."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn

from harness import models


class Network(gluon.HybridBlock):
    """It has two branches side by side, and a layer that it calls twice."""

    def __init__(self, devices):
        super().__init__()

        def norm(**options):
            if devices == 1:
                return nn.BatchNorm(in_channels=3, **options)
            return gluon.contrib.nn.SyncBatchNorm(3, devices, **options)

        with self.name_scope():
            self.first, self.second = (nn.Conv2D(3, 3, padding=1, use_bias=False) for _ in range(2))
            self.main, self.side, self.twice = norm(), norm(scale=False), norm()

    def hybrid_forward(self, F, x):
        y = F.tanh(self.main(self.first(x))) + self.side(self.second(x))
        return self.twice(F.sigmoid(self.twice(y)) * y)


def network(contexts, hybridize=False, dtype="float32"):
    net = models.initialize(
        Network(len(contexts)), mx.nd.ones((1, 2, 3, 3), contexts[0]), ctx=contexts
    )
    net.cast(dtype)
    net.hybridize(hybridize)
    return net


def loss_of(net, x):
    with autograd.record():
        y = net(x)
        return y, (y * y * (1 + x.mean(axis=1, keepdims=True))).sum()


def at_once(net, parts):
    outputs, losses = zip(*(loss_of(net, x) for x in parts), strict=True)
    autograd.backward(list(losses))
    return outputs


def backward_in_turn(net, parts):
    outputs, losses = zip(*(loss_of(net, x) for x in parts), strict=True)
    for loss in losses:
        loss.backward()
    return outputs


def whole_pass(net, x):
    y, loss = loss_of(net, x)
    loss.backward()
    return y


def passes_in_turn(net, parts):
    return [whole_pass(net, x) for x in parts]


def in_threads(work, parts):
    with ThreadPoolExecutor(len(parts)) as threads:
        return list(threads.map(work, parts))


def forward_in_threads(net, parts):
    def forward(x):
        y, loss = loss_of(net, x)
        loss.wait_to_read()
        return y, loss

    outputs, losses = zip(*in_threads(forward, parts), strict=True)
    autograd.backward(list(losses))
    return outputs


def passes_in_threads(net, parts):
    def work(x):
        y = whole_pass(net, x)
        mx.nd.waitall()
        return y

    return in_threads(work, parts)


STYLES = [at_once, backward_in_turn, passes_in_turn, forward_in_threads, passes_in_threads]


def split(contexts, seed=0, dtype="float32"):
    """Seven examples, which no number of devices shares evenly."""
    batch = np.array_split(models.random((7, 2, 3, 3), seed, dtype), len(contexts))
    parts = [
        mx.nd.array(part, context, dtype) for part, context in zip(batch, contexts, strict=True)
    ]
    for part in parts:
        part.attach_grad()
    return parts


def results(net, parts, outputs):
    """The outputs, the gradients, and the running statistics of the layers that are called once."""
    parameters = list(net.collect_params().values())
    return {
        "outputs": np.concatenate([y.asnumpy() for y in outputs]),
        "data": np.concatenate([x.grad.asnumpy() for x in parts]),
        "weights": [
            sum(gradient.asnumpy() for gradient in parameter.list_grad())
            for parameter in parameters
            if parameter.grad_req != "null"
        ],
        "statistics": [
            each.list_data()[-1].asnumpy()
            for layer in (net.main, net.side)
            for each in (layer.running_mean, layer.running_var)
        ],
    }


def trained(contexts, style=at_once, hybridize=False, dtype="float32"):
    net, parts = network(contexts, hybridize, dtype), split(contexts, dtype=dtype)
    # A block is hybridized by its first call, which threads must not share.
    net(parts[0])
    return results(net, parts, style(net, parts))
