"""What `mxkeel selftest` computes on both a GPU and the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Dict, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .array import Array, invoke, ops
from .autograd import differentiate
from .library import Device

# Of the largest value. TF32 and float16 keep 11 bits, which is a relative error of 5e-4.
FLOAT32, TF32, FLOAT16 = 1e-4, 5e-3, 1e-2

Results = Dict[str, Array]


class Inputs:
    """Makes the same arrays on every device."""

    def __init__(self, device: Device, dtype: str, small: bool) -> None:
        self.device, self.dtype = device, dtype
        self.batch, self.channels, self.side = (2, 4, 6) if small else (32, 64, 28)
        self.width = 12 if small else 512
        self._random = np.random.default_rng(0)

    def array(self, values: ArrayLike) -> Array:
        return Array(values, self.dtype, self.device)

    def normal(self, *shape: int, scale: float = 1) -> Array:
        return self.array(self._random.standard_normal(shape, "float32") * scale)

    def weight(self, *shape: int) -> Array:
        return self.normal(*shape, scale=math.prod(shape[1:]) ** -0.5)

    def images(self) -> Array:
        return self.normal(self.batch, self.channels, self.side, self.side)

    def with_gradients(self, function: Callable[..., Array], **variables: Array) -> Results:
        """Each output gets a random weight, since the plain sum of a softmax has no gradient."""
        outputs = []

        def weighted(*arrays: Array) -> Array:
            outputs.append(function(*arrays))
            product: Array = ops.elemwise_mul(outputs[0], self.normal(*outputs[0].shape))
            return product

        _, gradients = differentiate(weighted, list(variables.values()))
        names = [f"gradient of {name}" for name in variables]
        return {"output": outputs[0], **dict(zip(names, gradients))}


def _elementwise(inputs: Inputs) -> Results:
    def function(x: Array, y: Array) -> Array:
        return ops.sum(ops.relu(ops.broadcast_mul(ops.tanh(x), ops.exp(y))), axis=(0, 3))

    return inputs.with_gradients(function, x=inputs.images(), y=inputs.normal(1, 1, inputs.side, 1))


def _convolution(inputs: Inputs, kernel: int, stride: int = 1, depthwise: bool = False) -> Results:
    channels = inputs.channels
    groups = channels if depthwise else 1
    window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
    return inputs.with_gradients(
        partial(ops.Convolution, num_filter=channels, num_group=groups, **window),
        data=inputs.images(),
        weight=inputs.weight(channels, channels // groups, kernel, kernel),
        bias=inputs.normal(channels),
    )


def _deconvolution(inputs: Inputs) -> Results:
    filters = inputs.channels // 2
    return inputs.with_gradients(
        partial(ops.Deconvolution, num_filter=filters, kernel=(4, 4), stride=(2, 2), pad=(1, 1)),
        data=inputs.images(),
        weight=inputs.weight(inputs.channels, filters, 4, 4),
    )


def _pooling(inputs: Inputs) -> Results:
    pool = partial(ops.Pooling, pool_type="max", kernel=(3, 3), stride=(2, 2), pad=(1, 1))
    return inputs.with_gradients(pool, data=inputs.images())


def _dense(inputs: Inputs) -> Results:
    width = inputs.width
    return inputs.with_gradients(
        partial(ops.FullyConnected, num_hidden=2 * width),
        data=inputs.normal(8 * inputs.batch, width),
        weight=inputs.weight(2 * width, width),
        bias=inputs.normal(2 * width),
    )


def _batched_product(inputs: Inputs) -> Results:
    """Its odd sizes fit no tile."""
    return inputs.with_gradients(
        partial(ops.batch_dot, transpose_b=True),
        a=inputs.normal(inputs.batch, inputs.channels + 1, inputs.width - 1),
        b=inputs.normal(inputs.batch, inputs.side + 1, inputs.width - 1),
    )


def _batch_norm(inputs: Inputs) -> Results:
    mean, variance = inputs.normal(inputs.channels), inputs.array(np.ones(inputs.channels))
    results = inputs.with_gradients(
        lambda *arrays: ops.BatchNorm(*arrays, mean, variance, fix_gamma=False),
        data=inputs.images(),
        gamma=inputs.normal(inputs.channels),
        beta=inputs.normal(inputs.channels),
    )
    return {**results, "running mean": mean, "running variance": variance}


def _layer_norm(inputs: Inputs) -> Results:
    return inputs.with_gradients(
        ops.LayerNorm,
        data=inputs.normal(inputs.batch, inputs.side, inputs.width),
        gamma=inputs.normal(inputs.width),
        beta=inputs.normal(inputs.width),
    )


def _softmax(inputs: Inputs) -> Results:
    data = inputs.normal(inputs.batch, inputs.side, 2 * inputs.width + 1)
    return inputs.with_gradients(ops.softmax, data=data)


def _lstm(inputs: Inputs) -> Results:
    layers, width = 2, inputs.width // 2
    return inputs.with_gradients(
        partial(ops.RNN, mode="lstm", state_size=width, num_layers=layers),
        data=inputs.normal(inputs.side, inputs.batch, width),
        weights=inputs.normal(layers * 8 * width * (width + 1), scale=width**-0.5),
        state=inputs.normal(layers, inputs.batch, width),
        cell=inputs.normal(layers, inputs.batch, width),
    )


def _training(inputs: Inputs) -> Results:
    """The network is smooth: at a ReLU's corner, rounding alone would change a whole gradient."""
    channels, classes = inputs.channels, 10
    images, labels = inputs.images(), inputs.array(np.arange(inputs.batch) % classes)
    statistics = inputs.normal(channels), inputs.array(np.ones(channels))
    weights = {
        "filters": inputs.weight(channels, channels, 3, 3),
        "gamma": inputs.normal(channels),
        "beta": inputs.normal(channels),
        "dense weight": inputs.weight(classes, channels * (inputs.side // 2 - 1) ** 2),
    }
    momenta = [ops.zeros_like(weight) for weight in weights.values()]
    starts = [ops.identity(weight) for weight in weights.values()]

    def loss(filters: Array, gamma: Array, beta: Array, dense: Array) -> Array:
        x = ops.Convolution(images, filters, kernel=(3, 3), num_filter=channels, no_bias=True)
        x = ops.tanh(ops.BatchNorm(x, gamma, beta, *statistics, fix_gamma=False))
        x = ops.Pooling(x, pool_type="avg", kernel=(2, 2), stride=(2, 2))
        x = ops.FullyConnected(x, dense, num_hidden=classes, no_bias=True)
        return ops.negative(ops.mean(ops.pick(ops.log_softmax(x), labels)))

    results = {}
    for step in 1, 2, 3:
        results[f"loss {step}"], gradients = differentiate(loss, list(weights.values()))
        for weight, *rest in zip(weights.values(), gradients, momenta):
            invoke("sgd_mom_update", weight, *rest, lr=0.002, momentum=0.9, out=weight)
    for (name, weight), start in zip(weights.items(), starts):
        results[f"change of {name}"] = ops.elemwise_sub(weight, start)
    return results


class Case(NamedTuple):
    compute: Callable[[Inputs], Results]
    tolerance: float
    dtype: str = "float32"


CASES = {
    "element-wise, sums": Case(_elementwise, FLOAT32),
    "convolution 3x3": Case(partial(_convolution, kernel=3), TF32),
    "convolution 1x1": Case(partial(_convolution, kernel=1), TF32),
    "strided convolution": Case(partial(_convolution, kernel=5, stride=2), TF32),
    "depthwise convolution": Case(partial(_convolution, kernel=3, depthwise=True), TF32),
    "deconvolution": Case(_deconvolution, TF32),
    "pooling": Case(_pooling, FLOAT32),
    "dense layer": Case(_dense, TF32),
    "batched product": Case(_batched_product, TF32),
    "BatchNorm": Case(_batch_norm, FLOAT32),
    "LayerNorm": Case(_layer_norm, FLOAT32),
    "softmax": Case(_softmax, FLOAT32),
    "LSTM": Case(_lstm, TF32),
    "training steps": Case(_training, TF32),
    "float16 convolution": Case(partial(_convolution, kernel=3), FLOAT16, "float16"),
    "float16 dense layer": Case(_dense, FLOAT16, "float16"),
    "float16 softmax": Case(_softmax, FLOAT16, "float16"),
}
