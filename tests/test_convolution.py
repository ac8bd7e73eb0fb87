"""Seeded random convolutions against NumPy, at sizes that reach each of the methods."""

import itertools

import mxnet as mx
import numpy as np
import pytest

CHANNELS = 1, 3, 8, 16, 17, 33, 70


def by_definition(data, weight, head, stride, dilate, pad):
    """The output, and the gradients of the data and the weight."""
    groups, (batch, _, *outputs) = data.shape[1] // weight.shape[1], head.shape
    padded = np.pad(data, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    heads = head.reshape(batch, groups, -1, np.prod(outputs))
    output, of_padded, of_weight = map(np.zeros_like, (heads, padded, weight))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        axes = zip(tap, dilate, stride, outputs, strict=True)
        read = ..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)
        inputs = padded[read].reshape(batch, groups, weight.shape[1], -1)
        filters = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        output += filters @ inputs
        of_padded[read] += (filters.swapaxes(1, 2) @ heads).reshape(batch, -1, *outputs)
        of_weight[(..., *tap)] = (heads @ inputs.swapaxes(2, 3)).sum(0).reshape(weight.shape[:2])
    inside = (slice(p, p + n) for p, n in zip(pad, data.shape[2:], strict=True))
    return output.reshape(head.shape), of_padded[(..., *inside)], of_weight


def check(random):
    rank = random.choice([1, 2, 2, 3])
    kinds = [(1, *random.choice(CHANNELS, 2))] * 3 + [(2, *random.choice(CHANNELS, 2))]
    groups, channels, filters = random.choice([*kinds, (random.choice([5, 35]), 1, 1)])
    # Half of the windows are alike on all axes.
    count = random.choice([1, rank])
    kernel, stride, dilate, pad = (
        np.resize(random.choice(choices, count), rank)
        for choices in ([1, 2, 3, 3, 4, 5, 7][: 9 - rank], [1, 2, 2, 3], [1, 1, 1, 2], [0, 1, 1, 3])
    )
    span = (kernel - 1) * dilate + 1
    sizes = np.maximum(random.integers(1, (700, 26, 9)[rank - 1], rank), span - 2 * pad)
    batch, outputs = random.choice([1, 2, 5]), (sizes + 2 * pad - span) // stride + 1
    data, weight, head = (
        random.integers(-2, 3, shape).astype("float64")
        for shape in [
            (batch, groups * channels, *sizes),
            (groups * filters, channels, *kernel),
            (batch, groups * filters, *outputs),
        ]
    )
    window = {"stride": stride.tolist(), "dilate": dilate.tolist(), "pad": pad.tolist()}
    fixed = {"kernel": kernel.tolist(), "num_filter": len(weight), "num_group": int(groups)}
    x, w = mx.nd.array(data), mx.nd.array(weight)
    x.attach_grad()
    w.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Convolution(x, w, no_bias=True, **fixed, **window)
    y.backward(mx.nd.array(head))
    results = zip((y, x.grad, w.grad), by_definition(data, weight, head, **window), strict=True)
    for actual, expected in results:
        assert np.array_equal(actual.asnumpy(), expected), (data.shape, weight.shape, window)


@pytest.mark.parametrize("seed", range(20))
def test_values_and_gradients(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        check(random)
