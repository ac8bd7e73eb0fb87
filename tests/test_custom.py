"""Operators written in Python."""

import gc

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import keel, models
from harness.oracle import assert_agrees
from harness.predictor import Predictor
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


class Counter(mx.operator.CustomOp):
    """Both passes give the number of the instance's forward calls."""

    def __init__(self, shape):
        self.shape, self.calls = shape, 0

    def forward(self, is_train, req, in_data, out_data, aux):
        self.calls += 1
        self.assign(out_data[0], req[0], nd.full(self.shape, self.calls))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], nd.full(self.shape, self.calls))


@mx.operator.register("counter")
class CounterProperty(mx.operator.CustomOpProp):
    def __init__(self, **_):
        super().__init__()

    def create_operator(self, ctx, shapes, dtypes):
        return Counter(shapes[0])


def counter(x):
    return mx.sym.Custom(x * 1, op_type="counter") * 1


def counted(flags, script, layer=counter):
    """Each word is a kind of call, or the backward pass of the oldest recorded one."""
    symbol = mx.sym.broadcast_add(layer(mx.sym.var("x")), mx.sym.var("other"))
    op, recorded, counts = nd.CachedOp(symbol, [(flag, True) for flag in flags]), [], []
    for word in script.split():
        if word == "backward":
            x, y = recorded.pop(0)
            y.backward()
            counts.append(x.grad.asnumpy())
            continue
        device = mx.cpu(int(word == "device"))
        x = nd.ones((2, 3 if word == "wider" else 2), device)
        other = nd.zeros((2 if word == "other" else 1, 1), device)
        x.attach_grad()
        if word == "record":
            with autograd.record():
                y = op(x, other)
            recorded.append((x, y))
        else:
            with autograd.train_mode() if word == "train" else autograd.predict_mode():
                y = op(x, other)
        counts.append(y.asnumpy())
        nd.waitall()
    return counts


STATIC = ["static_alloc", "static_shape"]


@pytest.mark.parametrize("flags", [[], STATIC[:1], STATIC])
@pytest.mark.parametrize(
    "script",
    [
        "call train call wider wider call call other other call",
        "call device call device",
        "call call record backward record backward call call",
        "record record backward backward record record backward backward record backward",
        "record backward record call call backward call record backward",
    ],
)
def test_when_a_cached_op_keeps_an_instance(flags, script):
    assert_agrees(counted, flags, script)


def in_a_loop(x):
    return mx.sym.contrib.foreach(lambda row, _: (counter(row), []), x, [])[0]


def after_a_loop(x):
    return counter(mx.sym.contrib.foreach(lambda row, _: (row * 1, []), x, [])[0])


def before_a_mask(x):
    return mx.sym.contrib.boolean_mask(counter(x), mx.sym.ones(2))


@pytest.mark.parametrize("layer", [in_a_loop, after_a_loop, before_a_mask])
def test_instances_and_control_flow(layer):
    assert_agrees(counted, STATIC, "call call call", layer)


def counted_by_each():
    symbol = counter(mx.sym.var("x"))
    executor, predictor = symbol.simple_bind(mx.cpu(), x=(2,)), Predictor.create(symbol, {}, x=(2,))
    executors, predictors = [executor, executor.reshape(x=(2,))], [predictor.reshaped(x=(2,))]
    predictors.append(predictor)
    return [
        (executors[which].forward(is_train=turn == 1)[0].asnumpy(), predictors[which](x=[0, 0]))
        for turn, which in enumerate([0, 0, 1, 0, 1])
    ]


def test_each_executor_and_predictor_keeps_an_instance():
    assert_agrees(counted_by_each)


def test_an_instance_serves_only_the_shapes_that_it_was_made_for():
    x = mx.sym.var("x")
    executor = counter(mx.sym.contrib.boolean_mask(x, x)).bind(mx.cpu(), [nd.ones(3)])
    masks = [1, 1, 0], [0, 1, 1], [1, 1, 1]
    counts = [executor.forward(x=nd.array(mask))[0].asnumpy().tolist() for mask in masks]
    assert counts == [[1, 1], [2, 2], [1, 1, 1]]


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
    counted(STATIC, "call wider record record backward")
    counted_by_each()
    assert count() == before


def test_exit_is_quiet_with_operators_alive():
    code = """
        import test_custom
        kept = test_custom.scale(), mx.sym.Custom(mx.sym.var("x"), op_type="scale", factor=1)
    """
    run_snippet(code)
