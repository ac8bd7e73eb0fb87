"""The paths of our own convolution kernels that only certain shapes take."""

import mxnet as mx
import numpy as np
import pytest

from harness import cases, gpu
from harness.compare import assert_same
from harness.process import run_snippet
from harness.rows import FLOATS
from operators.convolution import conv, deconv

ROWS = {
    "weight gradient in parts": conv((3, 2, 17, 17), 3, (3, 3), pad=(1, 1)),
    "forward in parts": conv((1, 122, 3, 4), 6, (3, 3), pad=(1, 1), num_group=2),
    "phases in parts": deconv((1, 263, 3), 2, (4,), stride=(2,), no_bias=False),
    "a depth of one chunk": conv((1, 64, 4, 3), 2, (2, 2), pad=(1, 0)),
    "a depth of several chunks": conv((2, 33, 9, 18), 2, (3, 3), pad=(1, 1)),
    "several tiles each way": conv((1, 66, 3, 3), 66, (2, 1)),
    "stride and dilation share a factor": conv((1, 2, 31), 3, (5,), stride=(6,), dilate=(4,)),
    "stride and dilation share none": conv((1, 2, 29), 3, (4,), stride=(3,), dilate=(2,), pad=(5,)),
    "patches that are all padding": conv((2, 2, 2, 3, 2), 2, (2, 1, 4), pad=(3, 2, 5)),
    "taps that straddle the input": conv((1, 2, 2, 3), 2, (2, 2), dilate=(5, 7), pad=(5, 7)),
    "pointwise as a product": conv((2, 5, 3, 3), 4, (1, 1), no_bias=True),
    "depthwise in parts": conv((1, 2, 66, 66), 4, (1, 2), num_group=2),
    "depthwise over runs of samples": conv((37, 5, 4, 3), 5, (3, 2), pad=(1, 2), num_group=5),
    "depthwise with copies": conv(
        (2, 6, 3, 7, 13),
        18,
        (2, 3, 4),
        stride=(1, 3, 6),
        dilate=(2, 2, 4),
        pad=(1, 3, 5),
        num_group=6,
    ),
    "depthwise transposed": deconv(
        (2, 7, 3, 4), 7, (4, 3), stride=(2, 4), num_group=7, no_bias=False
    ),
}


def on_our_kernels(row, dtype):
    case = row.case(dtype, "gpu")
    return case.but(parameters=case.parameters | {"cudnn_off": True})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ROWS)
def test_values_and_gradients(name, dtype):
    for run in cases.forward, cases.gradient:
        assert_same(run(on_our_kernels(ROWS[name], dtype)), run(ROWS[name].case(dtype, "cpu")))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layer", [conv, deconv])
def test_large_tiles(layer, dtype):
    row = layer((1, 2, 127, 130), 65, (1, 2), pad=(0, 1), no_bias=False)
    assert_same(cases.forward(on_our_kernels(row, dtype)), cases.forward(row.case(dtype, "cpu")))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_large_tiles_of_a_weight_gradient(dtype):
    """Small integers, whose sums are exact in any order."""
    random = np.random.default_rng(0)
    data, head = (random.integers(-1, 2, (3, channels, 11_001)) for channels in (22, 65))
    weight = mx.nd.zeros((65, 22, 3), mx.gpu(), dtype)
    weight.attach_grad()
    with mx.autograd.record():
        output = mx.nd.Convolution(
            mx.nd.array(data, mx.gpu(), dtype),
            weight,
            kernel=3,
            pad=1,
            num_filter=65,
            no_bias=True,
            cudnn_off=True,
        )
    output.backward(mx.nd.array(head, mx.gpu(), dtype))
    padded = np.pad(data, [(0, 0), (0, 0), (1, 1)]).astype("float32")
    taps = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=2)
    expected = np.tensordot(head.astype("float32"), taps, [(0, 2), (0, 2)])
    np.testing.assert_array_equal(weight.grad.asnumpy(), expected)


def test_an_infinity_reaches_only_the_sums_that_it_is_in():
    """A load that ran past the end of a sum would be multiplied by zero, and give NaN."""
    case = on_our_kernels(conv((2, 3, 5), 2, (2,), no_bias=True), "float32")
    data, weight = case.inputs
    data[1, 0], weight[:], weight[1, 0, 0] = np.inf, 1, np.inf
    data[0] = 1
    (output,) = cases.forward(case)["outputs"]
    np.testing.assert_array_equal(output[:, 0], [[6] * 4, [np.inf] * 4])


@pytest.mark.simulator
@pytest.mark.parametrize("groups", [1, 2])
def test_offsets_beyond_32_bits(groups):
    """The strides skip nearly all of an image of 12 GiB, whose other pages are never touched."""
    code = f"""
        side, stride, groups = 40_000, 39_998, {groups}
        random = np.random.default_rng(0)
        corners = random.integers(-3, 4, (2, 2, 4, 4)).astype("float16")
        weight = random.integers(-3, 4, (2, 2 // groups, 2, 2)).astype("float16")
        image = mx.nd.empty((2, 2, side, side), mx.gpu(), "float16")
        places = [0, 1, stride, stride + 1]
        for sample, channel, y, x in np.ndindex(corners.shape):
            image[sample][channel][places[y]][places[x]] = corners[sample, channel, y, x]

        def run(data, stride):
            taps = mx.nd.array(weight, data.context, "float16")
            taps.attach_grad()
            with mx.autograd.record():
                output = mx.nd.Convolution(
                    data, taps, kernel=(2, 2), stride=(stride, stride), num_filter=2,
                    num_group=groups, no_bias=True, cudnn_off=True,
                )
            output.backward(output.detach())
            return output, taps.grad

        from harness.compare import assert_same
        assert_same(run(image, stride), run(mx.nd.array(corners, dtype="float16"), 2), 0)
    """
    run_snippet(code, launcher=gpu.simulator("--memory", "16GiB"))
