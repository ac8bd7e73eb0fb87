"""What the compiler's passes make of a graph. test_fusion.py checks the values."""

import re
from ctypes import c_char_p, c_int64

import mxnet as mx
import numpy as np
import pytest

from harness.process import run_snippet
from mxkeel.library import get, named_shapes

sym = mx.sym
X, SHAPE = sym.var("x"), (2, 16, 9, 9)


def steps(*outputs, shape=SHAPE):
    """Each step's operator, and how many nodes it does the work of."""
    symbol = sym.Group([output.as_nd_ndarray() for output in outputs])
    plan = get(c_char_p, "MXKeelDescribePlan", symbol.handle, *named_shapes({"x": shape}, c_int64))
    found = re.findall(r"= (\w+)\(.*# (.*)", plan.decode())
    return [(operator, len(nodes.split(" + "))) for operator, nodes in found]


def conv(x):
    return sym.Convolution(x, kernel=(1, 1), num_filter=16)


def test_a_pattern_may_read_a_value_twice_and_in_either_order():
    assert steps(X * sym.sigmoid(X)) == [("swish", 2)]
    assert steps(sym.broadcast_mul(sym.Activation(X, "sigmoid"), X)) == [("swish", 2)]


def test_a_name_in_a_pattern_stands_for_one_value():
    assert "swish" not in dict(steps(sym.softmax(X) * sym.sigmoid(X)))


def test_a_value_that_is_read_elsewhere_ends_a_match():
    gate = sym.sigmoid(X)
    assert steps(X * gate, gate) == [("sigmoid", 1), ("elemwise_mul", 1)]
    normalized = sym.BatchNorm(conv(X))
    assert steps(sym.relu(normalized), normalized) == [("Convolution", 2), ("relu", 1)]


def test_the_later_convolution_takes_a_sum():
    block = sym.relu(sym.BatchNorm(conv(X)) + conv(X))
    assert [nodes for name, nodes in steps(block) if name != "transpose"] == [2, 3]


def test_channels_stay_last_between_convolutions():
    names = [name for name, _ in steps(conv(sym.tanh(conv(X))))]
    assert names == ["transpose", "Convolution", "tanh", "Convolution", "transpose"]


def test_a_formula_is_inlined():
    x = X.as_np_ndarray()
    assert "batch_dot" in dict(steps(sym.np.matmul(x, x), shape=(2, 3, 3)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_swish_gives_the_bits_of_its_parts(dtype):
    x = mx.nd.array([*np.linspace(-120, 120, 999), 0, np.inf, -np.inf, np.nan], dtype=dtype)
    fused = mx.nd.CachedOp(X * sym.sigmoid(X))(x)
    np.testing.assert_array_equal(fused.asnumpy(), (x * mx.nd.sigmoid(x)).asnumpy())


def test_a_setting_prints_the_graph_after_each_pass():
    code = """
        import os, mxnet as mx
        os.dup2(1, 2)
        x = mx.sym.var("x")
        mx.nd.CachedOp(x * mx.sym.sigmoid(x))(mx.nd.ones(2))
    """
    text = run_snippet(code, environment={"MXKEEL_PRINT_GRAPH": "1"})
    passes = re.findall(r"^after (\w+):", text, re.MULTILINE)
    assert (
        " ".join(passes)
        == "import inline simplify constants shrink fusions chains layout parts bands residuals"
    )
    assert ["swish(x)" in part for part in text.split("after fusions")] == [False, True]
