"""Operators written in Python."""

import gc

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import keel, models
from harness.oracle import assert_agrees
from harness.process import run_snippet


class Scale(mx.operator.CustomOp):
    """Multiplies by a factor and by a weight, and counts its calls in an auxiliary state."""

    def __init__(self, factor, failing):
        self.factor, self.failing, self.calls = factor, failing, 0

    def forward(self, is_train, req, in_data, out_data, aux):
        assert self.failing != "forward"
        self.calls += 1
        self.assign(out_data[0], req[0], in_data[0] * in_data[1] * self.factor)
        self.assign(out_data[1], req[1], nd.array([self.calls, is_train]))
        aux[0][:] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        assert self.failing != "backward"
        self.assign(in_grad[0], req[0], out_grad[0] * in_data[1] * self.factor * aux[0])
        self.assign(in_grad[1], req[1], out_grad[0] * in_data[0] * self.factor)


@mx.operator.register("scale")
class ScaleProperty(mx.operator.CustomOpProp):
    def __init__(self, factor, failing=""):
        super().__init__(need_top_grad=True)
        self.factor, self.failing = float(factor), failing

    def list_arguments(self):
        return ["data", "weight"]

    def list_outputs(self):
        return ["output", "report"]

    def list_auxiliary_states(self):
        return ["count"]

    def infer_shape(self, in_shape):
        assert self.failing != "infer_shape"
        return [in_shape[0]] * 2, [in_shape[0], [2]], [[1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Scale(self.factor, self.failing)


def scale(**parameters):
    x, weight, count = models.array(3), models.array(3, 1), nd.zeros(1)
    x.attach_grad()
    weight.attach_grad("add")
    with autograd.record():
        y, report = nd.Custom(x + 1, weight, count, op_type="scale", factor=2, **parameters)
    return x, weight, count, y, report


def imperative():
    x, weight, count, y, report = scale()
    y.backward(models.array(3, 2))
    return y, report, count, x.grad, weight.grad


def symbolic():
    symbol = mx.sym.Custom(mx.sym.var("x"), op_type="scale", factor=3, name="s")
    symbol = mx.sym.load_json(symbol.tojson(remove_amp_cast=False))
    executor = symbol.simple_bind(mx.cpu(), x=(3,))
    executor.arg_dict["s_weight"][:] = models.array(3, 1)
    for _ in range(2):
        executor.forward(is_train=True, x=models.array(3))
        executor.backward([nd.ones(3), nd.ones(2)])
    names = symbol.list_arguments(), symbol.list_outputs()
    return names, executor.outputs, executor.grad_dict, executor.aux_dict


class Nested(mx.operator.CustomOp):
    def __init__(self, depth):
        self.depth = depth

    def forward(self, is_train, req, in_data, out_data, aux):
        inner = in_data[0]
        if self.depth:
            inner = nd.Custom(inner, op_type="nested", depth=self.depth - 1)
        self.assign(out_data[0], req[0], nd.array(inner.asnumpy() + 1))


@mx.operator.register("nested")
class NestedProperty(mx.operator.CustomOpProp):
    def __init__(self, depth):
        super().__init__()
        self.depth = int(depth)

    def create_operator(self, ctx, shapes, dtypes):
        return Nested(self.depth)


@pytest.mark.parametrize("program", [imperative, symbolic])
def test_custom_operator(program):
    assert_agrees(program)


def test_custom_operators_may_call_each_other():
    assert nd.Custom(nd.zeros(1), op_type="nested", depth=40).asscalar() == 41


def test_an_exception_is_a_deferred_failure(capsys):
    x, _, _, y, _ = scale(failing="forward")
    with pytest.raises(mx.MXNetError, match="forward of custom operator 'scale' failed"):
        (y + 1).asnumpy()
    x, weight, _, y, _ = scale(failing="backward")
    y.backward()
    with pytest.raises(mx.MXNetError, match="backward of custom operator 'scale' failed"):
        x.grad.asnumpy()
    assert not weight.grad.asnumpy().any()
    assert np.isfinite(y.asnumpy()).all()
    with pytest.raises(mx.MXNetError, match="infer_shape of custom operator 'scale' failed"):
        scale(failing="infer_shape")
    assert capsys.readouterr().out.count("AssertionError") == 3


def test_an_exception_in_a_function_is_a_deferred_failure():
    class Broken(autograd.Function):
        def forward(self, x):
            return x * 2

        def backward(self, head):
            raise KeyError

    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = Broken()(x)
    y.backward()
    with pytest.raises(mx.MXNetError, match=r"autograd\.Function"):
        x.grad.asnumpy()


def test_an_unknown_type_is_named():
    with pytest.raises(mx.MXNetError, match="no custom operator named 'absent'"):
        nd.Custom(nd.ones(1), op_type="absent")


def test_nothing_is_left_behind():
    def count():
        gc.collect()
        return len(mx.operator._registry.ref_holder), keel.statistic("live_handles")

    before = count()
    imperative()
    symbolic()
    assert count() == before


def test_exit_is_quiet_with_operators_alive():
    code = """
        import test_custom
        kept = test_custom.scale(), mx.sym.Custom(mx.sym.var("x"), op_type="scale", factor=1)
    """
    run_snippet(code)
