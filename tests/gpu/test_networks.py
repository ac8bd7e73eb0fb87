"""Whole networks on a GPU: they follow the CPU, and never go through the host."""

import contextlib
import ctypes

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import c_array, c_str_array
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision

from harness import gpu, keel, library, models


@contextlib.contextmanager
def staying_on_the_device():
    before = keel.statistic("host_round_trips")
    yield
    assert keel.statistic("host_round_trips") == before


def resnet():
    """The model zoo's, with two narrow stages."""
    return vision.ResNetV1(vision.BottleneckV1, [1, 1], [8, 8, 16], classes=10)


def mobilenet():
    """The model zoo's two kinds of block: MobileNet's, and MobileNetV2's with and without a sum."""
    net = models.sequence(nn.Conv2D(8, 3, 2, 1, use_bias=False))
    vision.mobilenet._add_conv_dw(net, 8, 8, stride=1)
    net.add(*(vision.mobilenet.LinearBottleneck(8, 8, 2, stride) for stride in (2, 1)))
    net.add(nn.GlobalAvgPool2D(), nn.Flatten(), nn.Dense(10))
    return net


IMAGES = models.random((4, 3, 16, 16))
TOKENS = np.random.default_rng(0).integers(0, 20, (4, 6))


def train(build, data, context, steps, hybridized=False, dtype="float32"):
    """Returns the losses of each step, and how far each weight and running statistic has moved."""
    net = models.initialize(build(), mx.nd.array(data))
    initial = models.weights_of(net)
    net.collect_params().reset_ctx(context)
    net.cast(dtype)
    net.hybridize(hybridized)
    settings = {"learning_rate": 0.05, "momentum": 0.9, "multi_precision": dtype == "float16"}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", settings)
    data, labels = mx.nd.array(data, context, dtype), mx.nd.arange(len(data), ctx=context)
    losses = []
    with staying_on_the_device():
        for _ in range(steps):
            with mx.autograd.record():
                loss = mx.gluon.loss.SoftmaxCELoss()(net(data), labels)
            loss.backward()
            trainer.step(len(data))
            losses.append(loss.asnumpy())
    moves = [new - old for new, old in zip(models.weights_of(net), initial, strict=True)]
    return np.array(losses, "float32"), np.concatenate(moves, axis=None)


def test_lenet_with_batch_norm_trains_as_on_the_cpu():
    digits = models.random((4, 1, 20, 20))
    (losses, moves), expected = (train(models.lenet, digits, at, 4) for at in (mx.gpu(), mx.cpu()))
    assert losses[-1].mean() < losses[0].mean() / 2
    models.assert_close(losses, expected[0], 1e-4)
    models.assert_close(moves, expected[1], 1e-4)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 2e-2)])
@pytest.mark.parametrize(
    ("build", "data"),
    [(resnet, IMAGES), (mobilenet, IMAGES), (models.lstm, TOKENS)],
    ids=["resnet", "mobilenet", "lstm"],
)
def test_a_training_step_follows_the_cpu(build, data, hybridized, dtype, tolerance):
    actual, expected = (train(build, data, at, 1, hybridized, dtype) for at in (mx.gpu(), mx.cpu()))
    for ours, theirs in zip(actual, expected, strict=True):
        models.assert_close(ours, theirs, tolerance)


def test_a_residual_network_predicts_through_the_c_api(tmp_path):
    net = models.initialize(resnet(), mx.nd.array(IMAGES))
    net.hybridize()
    expected = net(mx.nd.array(IMAGES)).asnumpy()
    net.export(str(tmp_path / "net"))
    symbol = (tmp_path / "net-symbol.json").read_bytes()
    weights = (tmp_path / "net-0000.params").read_bytes()
    shapes = c_array(ctypes.c_uint, [0, IMAGES.ndim]), c_array(ctypes.c_uint, IMAGES.shape)
    model, device, handle = (symbol, weights, len(weights)), (2, 0), ctypes.c_void_p()
    scores = np.zeros_like(expected)
    with staying_on_the_device(), keel.peak(mx.gpu()) as device_bytes:
        inputs = 1, c_str_array(["data"]), *shapes
        library.call("MXPredCreate", *model, *device, *inputs, ctypes.byref(handle))
        library.call("MXPredSetInput", handle, b"data", IMAGES.ctypes, IMAGES.size)
        library.call("MXPredForward", handle)
        library.call("MXPredGetOutput", handle, 0, scores.ctypes, scores.size)
        library.call("MXPredFree", handle)
        assert device_bytes() > IMAGES.nbytes
    models.assert_close(scores, expected, 1e-5)


@pytest.mark.simulator
def test_swish_is_one_launch_with_the_values_of_its_parts():
    x, symbol = mx.nd.array(np.linspace(-30, 30, 99), ctx=mx.gpu(0)), mx.sym.var("x")
    fused = mx.nd.CachedOp(symbol * mx.sym.sigmoid(symbol))
    before = gpu.calls("cuLaunchKernel")
    result = fused(x)
    assert gpu.calls("cuLaunchKernel") == before + 1
    np.testing.assert_array_equal(result.asnumpy(), (x * mx.nd.sigmoid(x)).asnumpy())
