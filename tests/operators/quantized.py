"""Operators on 8-bit arrays. Inputs are small enough that 1.9.1's AVX2 kernels don't saturate."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness.rows import constant, indices, row, uniform


def signed(*shape, most=60):
    return uniform(shape, -most, most).astype("int8")


def unsigned(*shape):
    return uniform(shape, 0, 120).astype("uint8")


def ends(*numbers):
    return [constant([number], "float32") for number in numbers]


def quantized(operator, *inputs, **parameters):
    return row(f"_contrib_{operator}", *inputs, **parameters).onednn()


def entrance(data, levels, most=None, **parameters):
    """1.9.1 scales by half a level more than its `quantize`, and 255.5 wraps round to 0."""

    def check(outputs, inputs):
        end = most or abs(inputs[0]).max()
        exact = np.clip(inputs[0] * levels / end, -128, levels)
        np.testing.assert_allclose(outputs[0], exact, rtol=0, atol=0.501)
        np.testing.assert_allclose(outputs[2], end)

    return quantized("quantize_v2", data, **parameters).check(check)


def widened(data, low, high, unit):
    """1.9.1 divides by half a level more than its `quantize` multiplies by."""

    def check(outputs, inputs):
        np.testing.assert_allclose(outputs[0], inputs[0] * unit, rtol=1e-6)

    return quantized("dequantize", data, *ends(low, high)).check(check)


def check_sums(stride, pad):
    """For uint8 data, 1.9.1 gives a range that makes each sum stand for twice its value."""

    def check(outputs, inputs):
        padded = np.pad(inputs[0].astype(int), [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
        windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, :: stride[0], :: stride[1]]
        bias = inputs[2][:, None, None] if inputs[2].dtype == "int8" else 0
        np.testing.assert_array_equal(
            outputs[0], np.einsum("ncyxij,fcij->nfyx", windows, inputs[1]) + bias
        )
        assert [*outputs[1], *outputs[2]] == [-(2**31), 2**31]

    return check


def check_normalized(outputs, inputs):
    gamma, beta, mean, variance = (each[:, None, None] for each in inputs[1:5])
    exact = (inputs[0] / 127 - mean) / np.sqrt(variance + 1e-3) * gamma + beta
    np.testing.assert_allclose(outputs[0], exact * 127 / 3, rtol=0, atol=0.501)
    assert [*outputs[1], *outputs[2]] == [-2, 3]


FLOATS, WIDE = constant((3, 7)), uniform((3, 7), -(2**30), 2**30).astype("int32")
POSITIVE = constant(uniform((3, 7), 0, 1))
CALIBRATED = {"min_calib_range": -0.7, "max_calib_range": 0.9}
# Each unit is 1, so that the sums are whole numbers.
UNITS = ends(0, 255, -127, 127)
IMAGE, WINDOW = (2, 4, 5, 6), {"kernel": (3, 3), "num_filter": 5}
UNBIASED = "symbol", "without a bias, the ranges are not at the positions of their names"
STATISTICS = [constant(uniform((4,), 0.5, 1.5)) for _ in range(4)]
BELL = np.histogram(np.random.default_rng(0).laplace(size=50_000), 801, (-12, 12))
BELL = [constant(part.astype("float32")) for part in BELL]

ROWS = [
    quantized("quantize", FLOATS, *ends(-0.8, 1), out_type="int8"),
    quantized("quantize", POSITIVE, *ends(0, 0.9)),
    quantized("quantize", signed(3), *ends(0, 1)).fails("float32"),
    entrance(FLOATS, 127),
    entrance(FLOATS, 127, 0.9, out_type="auto", **CALIBRATED),
    entrance(POSITIVE, 255, 0.8, out_type="auto", min_calib_range=0, max_calib_range=0.8),
    entrance(POSITIVE, 255, out_type="uint8"),
    quantized("quantize_v2", signed(3, 7)).expect(lambda q: (q, *np.float32([[-127], [127]]))),
    quantized("quantize_v2", constant([0, 0], "float32")).expect(
        (np.zeros(2, "int8"), np.zeros(1, "float32"), np.zeros(1, "float32"))
    ),
    quantized("quantize_asym", constant((2, 3, 7))),
    quantized("quantize_asym", constant((2, 3, 7)), **CALIBRATED),
    widened(signed(3, 7), -2, 1, 2 / 127),
    widened(unsigned(3, 7), 0, 3, 3 / 255),
    quantized("dequantize", FLOATS, *ends(0, 3)).fails("int8"),
    quantized("requantize", WIDE, *ends(-2, 2)),
    quantized("requantize", WIDE, *ends(-2, 2), **CALIBRATED),
    quantized(
        "quantized_conv", unsigned(*IMAGE), signed(5, 4, 3, 3), *UNITS, no_bias=True, **WINDOW
    )
    .check(check_sums((1, 1), (0, 0)))
    .without(*UNBIASED),
    quantized(
        "quantized_conv",
        *(unsigned(*IMAGE), signed(5, 4, 3, 3), signed(5), *UNITS, *ends(-127, 127)),
        **WINDOW,
        stride=(2, 1),
        pad=(1, 0),
    ).check(check_sums((2, 1), (1, 0))),
    quantized(
        "quantized_fully_connected",
        *(unsigned(3, 9), signed(5, 9), signed(5), *UNITS, *ends(-127, 127)),
        num_hidden=5,
    ),
    quantized(
        "quantized_fully_connected",
        *(unsigned(3, 2, 4), signed(5, 8), *UNITS),
        num_hidden=5,
        no_bias=True,
    ).without(*UNBIASED),
    quantized("quantized_act", signed(*IMAGE), *ends(-2, 1), act_type="relu"),
    quantized("quantized_pooling", signed(*IMAGE), *ends(-2, 1), kernel=(2, 3), stride=(2, 1)),
    quantized("quantized_pooling", unsigned(*IMAGE), *ends(0, 1), kernel=(3, 3), pool_type="avg"),
    quantized("quantized_flatten", signed(*IMAGE), *ends(-2, 1)),
    quantized(
        "quantized_embedding",
        *(indices((2, 3), 5), signed(5, 4), *ends(-1, 1)),
        input_dim=5,
        output_dim=4,
    ),
    quantized(
        "quantized_batch_norm",
        *(signed(*IMAGE), *STATISTICS, *ends(-1, 1)),
        fix_gamma=False,
        min_calib_range=-2,
        max_calib_range=3,
    ).check(check_normalized),
    quantized(
        "quantized_concat", signed(*IMAGE), unsigned(*IMAGE), *ends(-1, 1.3, 0, 1.7), num_args=2
    ),
    quantized(
        "quantized_elemwise_add",
        *(signed(*IMAGE), signed(*IMAGE), *ends(-1.1, 1, -0.3, 0.3)),
        **CALIBRATED,
    ),
    quantized(
        "quantized_elemwise_mul",
        *(signed(3, 7), signed(3, 7), *ends(-1.1, 1, -0.3, 0.3)),
        enable_float_output=True,
    ).expect(lambda a, b, *_: (a / 127 * 1.1 * b / 127 * 0.3).astype("float32")),
    # 1.9.1 runs it only in a graph.
    quantized(
        "quantized_elemwise_mul", signed(3, 7), signed(3, 7), *ends(-127, 127, -127, 127)
    ).expect(lambda a, b, *_: (a.astype("int32") * b, *np.float32([[-(2**31)], [2**31]]))),
    quantized("calibrate_entropy", *BELL).tolerance(float32=1e-3),
    quantized("calibrate_entropy", constant((4,)), constant((5,))).refused("odd number"),
]
