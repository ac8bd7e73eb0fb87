"""A fast convolution is as accurate for each output as the sum of that output's own window."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest

from harness import library
from test_convolution import by_definition

# The batch, the channels, the filters, the height, the width, the padding and the kernel.
SHAPES = [
    (2, 18, 17, 14, 21, (1, 1), (3, 3)),
    (20, 16, 16, 4, 2, (1, 1), (3, 3)),
    (1, 16, 19, 11, 13, (2, 2), (3, 3)),
    (1, 16, 17, 14, 13, (2, 2), (5, 5)),
    (1, 48, 49, 12, 13, (0, 3), (1, 7)),
    (1, 49, 48, 13, 12, (3, 0), (7, 1)),
    (1, 48, 48, 9, 12, (0, 1), (1, 3)),
    (1, 48, 48, 12, 9, (1, 0), (3, 1)),
]


def noise(random, shape):
    return random.normal(size=shape)


def holed(random, shape):
    """Zero in a rectangle of all the channels."""
    values = noise(random, shape)
    values[..., 1:-1, : shape[3] // 2 + 1] = 0
    return values


def mask(random, shape):
    return (holed(random, shape) > 0) * 1.0


def whole(random, shape):
    return random.integers(-9, 10, shape) * 1.0


def half_holed(random, shape):
    return np.where(
        np.arange(shape[1])[:, None, None] < 8, holed(random, shape), noise(random, shape)
    )


def one_pixel(random, shape):
    values = np.zeros(shape)
    values[0, :, 1, 1] = noise(random, shape[1])
    return values


def spoiled(value, kind=noise):
    def make(random, shape):
        values = kind(random, shape)
        values[0, 3, 0, 0] = values[0, 3, shape[2] // 2, shape[3] // 2] = value
        return values

    return make


def fitted(kernel, shape):
    """A 3x3 kernel, repeated or cut about its middle."""
    kernel = np.broadcast_to(np.transpose(kernel) if shape[3] == 1 else kernel, (3, 3))
    return kernel[np.ix_(*((np.arange(side) - side // 2 + 1) % 3 for side in shape[2:]))]


def constant(kernel):
    return lambda _, shape: np.broadcast_to(fitted(kernel, shape), shape)


def diagonal(kernel):
    return lambda _, shape: np.eye(*shape[:2])[..., None, None] * fitted(kernel, shape)


def identity(_, shape):
    weight = np.zeros(shape)
    weight[..., shape[2] // 2, shape[3] // 2] = np.eye(*shape[:2])
    return weight


def causal(random, shape):
    taps = shape[2] * shape[3]
    return noise(random, shape) * (np.arange(taps) < taps // 2).reshape(shape[2:])


def in_two_groups(random, shape):
    filters, channels = (np.arange(count) < 8 for count in shape[:2])
    return noise(random, shape) * np.equal.outer(filters, channels)[..., None, None]


def one_counter(random, shape):
    """Only one filter is of whole numbers, and so is one in the other direction."""
    weight = noise(random, shape)
    weight[5] = weight[:, 5] = 1
    return weight


def scaled(factor):
    return lambda random, shape: noise(random, shape) * factor


SOBEL = np.outer([1, 2, 1], [-1, 0, 1])

# The data, the weight and the head gradient.
KINDS = {
    "a mask and ones": (mask, constant(1), mask),
    "a mask and a box": (mask, constant(1 / 9), constant(1)),
    "a mask and one counter": (mask, one_counter, mask),
    "whole numbers": (whole, whole, whole),
    "quarters": (whole, constant(np.outer([1, 2, 1], [1, 2, 1]) / 16), whole),
    "holes": (holed, noise, holed),
    "one pixel": (holed, noise, one_pixel),
    "identity": (noise, identity, noise),
    "Sobel": (whole, diagonal(SOBEL), holed),
    "causal": (one_pixel, causal, one_pixel),
    "groups": (half_holed, in_two_groups, half_holed),
    "an infinite weight": (noise, spoiled(np.inf), noise),
    "near overflow": (scaled(1e30), scaled(1e6), scaled(1e-3)),
    "no data where the loss is masked": (spoiled(-1e30), noise, holed),
    "a mask with NaN": (spoiled(np.nan, mask), constant(1), constant(1)),
    **{
        f"an outlier of {value}": (spoiled(value), noise, spoiled(value))
        for value in (1e5, -3e18, np.inf, np.nan)
    },
    "the greatest number": (spoiled(-3e38), scaled(0.01), scaled(0.01)),
}


def operands(kind, shape):
    batch, channels, filters, height, width, pad, kernel = shape
    shapes = [
        (batch, channels, height, width),
        (filters, channels, *kernel),
        (batch, filters, *np.array([height, width]) + 2 * np.array(pad) - kernel + 1),
    ]
    random = np.random.default_rng(0)
    arrays = [np.array(make(random, own), "f4") for make, own in zip(kind, shapes, strict=True)]
    return arrays, {"kernel": kernel, "pad": pad, "no_bias": True}


def magnitude(array):
    """A factor that is small by chance counts as a typical one."""
    return np.maximum(np.abs(array), np.nanmedian(np.abs(array[array != 0]))) * (array != 0)


def assert_is_the_sum(actual, expected, magnitudes, are_whole):
    """The error is small beside the output's own terms, so where they are all zero it is zero."""
    actual, is_finite = actual.asnumpy(), np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    allowed = np.where(are_whole & (magnitudes < 2**16), 0, 2e-5 * magnitudes)
    assert (np.abs(actual[is_finite] - expected[is_finite]) <= allowed[is_finite]).all()


def in_a_graph(data, weight, **parameters):
    """A second convolution, which only copies, makes the graph put the channels last."""
    count = len(weight)
    x = mx.sym.Convolution(mx.sym.var("x"), mx.sym.var("w"), num_filter=count, **parameters)
    x = mx.sym.Convolution(
        x, mx.sym.var("ones"), kernel=(1, 1), num_filter=count, num_group=count, no_bias=True
    )
    return mx.nd.CachedOp(x)(data, weight, mx.nd.ones((count, 1, 1, 1)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_result_is_the_sum_of_its_own_terms(kind, shape):
    arrays, parameters = operands(KINDS[kind], shape)
    window = {"stride": [1, 1], "dilate": [1, 1], "pad": parameters["pad"]}
    wide = [array.astype("f8") for array in arrays]
    with np.errstate(invalid="ignore"):
        sums, magnitudes, fractions = (
            by_definition(*map(function, wide), **window)
            for function in (np.array, magnitude, lambda array: 1e9 ** (array * 16 % 1 > 0))
        )

    x, w, head = map(mx.nd.array, arrays)
    forward = parameters | {"num_filter": len(w)}
    x.attach_grad()
    w.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Convolution(x, w, **forward)
    y.backward(head)
    last = [array.transpose((0, 2, 3, 1)) for array in (x, w)]
    results = [
        (0, y),
        (0, mx.nd.Convolution(x, w, **forward)),
        (0, mx.nd.Convolution(*last, layout="NHWC", **forward).transpose((0, 3, 1, 2))),
        (0, in_a_graph(x, w, **parameters)),
        (2, w.grad),
    ]
    # Whether infinity times the padding counts is left open for these.
    if np.isfinite(arrays[1]).all():
        results += [
            (1, x.grad),
            (1, mx.nd.Deconvolution(head, w, num_filter=shape[1], **parameters)),
        ]
    for role, actual in results:
        assert_is_the_sum(actual, sums[role], magnitudes[role], fractions[role] < 1e9)
    if kind == "identity":
        np.testing.assert_array_equal(y.asnumpy(), sums[0])


def test_no_bit_depends_on_other_samples_or_threads_or_the_weight_cache():
    kinds = noise, holed, mask, spoiled(1e9), spoiled(np.nan)
    random = np.random.default_rng(0)
    samples = [mx.nd.array(kind(random, (1, 16, 12, 12))) for kind in kinds]
    weight = mx.nd.array(one_counter(random, (20, 16, 3, 3)))

    def convolve(samples, threads, train):
        library.call("MXSetNumOMPThreads", threads)
        with mx.autograd.train_mode() if train else mx.autograd.predict_mode():
            data = mx.nd.concat(*samples, dim=0)
            y = mx.nd.Convolution(
                data, weight, kernel=(3, 3), pad=(1, 1), num_filter=20, no_bias=True
            )
        return y.asnumpy()

    # The count belongs to the thread that sets it, so other tests keep theirs.
    with ThreadPoolExecutor(1) as pool:
        together = pool.submit(convolve, samples, 3, train=False).result()
        for sample, expected in zip(samples, together, strict=True):
            alone = pool.submit(convolve, [sample] * len(samples), 1, train=True).result()
            np.testing.assert_array_equal(alone[0], expected)
