"""Networks and data that are the same on both libraries, whose random generators differ."""

import zlib

import mxnet as mx
import numpy as np
from mxnet.gluon import nn, rnn


def random(shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def array(shape, seed=0, dtype="float32"):
    return mx.nd.array(random(shape, seed, dtype), dtype=dtype)


def weight(name, shape, seed):
    """Values that keep the activations of a deep network in range."""
    values = random(shape, seed)
    if name.endswith(("gamma", "var")):
        return 1 + 0.1 * np.abs(values)
    return values / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.1 * values


def named_weights(shapes):
    return {name: weight(name, shape, zlib.crc32(name.encode())) for name, shape in shapes.items()}


def initialize(net, *inputs, ctx=None):
    """Runs the network once to learn its shapes, then gives it repeatable weights."""
    upload = mx.np.array if mx.is_np_array() else mx.nd.array
    net.initialize(mx.init.Zero(), ctx=ctx, force_reinit=True)
    net(*inputs)
    for seed, (name, parameter) in enumerate(net.collect_params().items()):
        if not isinstance(parameter, mx.gluon.Constant):
            parameter.set_data(upload(weight(name, parameter.shape, seed)))
    return net


def weights_of(net):
    return [parameter.list_data()[0].asnumpy() for parameter in net.collect_params().values()]


def sequence(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def mlp():
    return sequence(nn.Dense(32, "relu"), nn.Dense(16, "tanh"), nn.Dense(10))


def lenet(batch_norm=True):
    def stage(channels):
        normalization = [nn.BatchNorm()] if batch_norm else []
        convolution = nn.Conv2D(channels, 5, use_bias=not batch_norm)
        return [convolution, *normalization, nn.Activation("relu"), nn.MaxPool2D()]

    return sequence(*stage(6), *stage(16), nn.Dense(32, "relu"), nn.Dense(10))


def lstm():
    last = nn.HybridLambda(lambda F, x: F.slice_axis(x, axis=1, begin=-1, end=None))
    return sequence(nn.Embedding(20, 8), rnn.LSTM(16, 2, layout="NTC"), last, nn.Dense(10))


def resnet18():
    return mx.gluon.model_zoo.vision.resnet18_v1(classes=10)


def assert_close(actual, expected, tolerance):
    """The largest difference is at most `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def exported(folder):
    """The files of a small network whose names look like HTML, and the network."""
    net = mx.gluon.nn.HybridSequential(prefix="<img src=x onerror=alert(1)>")
    with net.name_scope():
        net.add(mx.gluon.nn.Conv2D(32, 3, activation="relu"), mx.gluon.nn.Conv2D(32, 3))
        net.add(mx.gluon.nn.GlobalAvgPool2D(), mx.gluon.nn.Dense(5))
    net.hybridize()
    initialize(net, mx.nd.ones((1, 3, 8, 8)))(mx.nd.ones((1, 3, 8, 8)))
    prefix = folder / "net"
    net.export(str(prefix))
    return f"{prefix}-symbol.json", f"{prefix}-0000.params", net


def assert_same_detections(actual, expected, tolerance):
    """One image's classes, scores, boxes and perhaps masks, each with a row for each detection.

    Rounding orders close scores, so rows may come in any order. It also decides which of the
    weakest make the cut, so only the better half need a partner.
    """
    assert [part.shape for part in actual] == [part.shape for part in expected]
    assert all(len(np.unique(part, axis=0)) >= 10 for part in expected[1:3]), "too few rows differ"
    for one, other in (actual, expected), (expected, actual):
        classes, scores = one[0].ravel(), one[1].ravel()
        assert not np.isnan(scores).any()
        for row in np.flatnonzero(scores >= np.median(scores[classes >= 0])):
            partners = np.flatnonzero(other[0] == classes[row])
            for ours, theirs in zip(one[1:], other[1:], strict=True):
                errors = np.abs(theirs[partners] - ours[row])
                is_close = errors <= tolerance * np.abs(ours[row]).max()
                partners = partners[is_close.all(axis=tuple(range(1, errors.ndim)))]
            assert partners.size, f"no partner for class {classes[row]} with score {scores[row]}"
