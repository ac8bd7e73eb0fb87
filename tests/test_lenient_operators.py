"""Odd calls that 1.9.1 answers, and that a row of tests/operators can't express."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import models
from harness.compare import assert_same
from harness.oracle import assert_agrees
from harness.process import run_snippet


def from_parts(values, indices, wanted):
    values, indices = nd.array([[1.5], [2]], dtype=values), nd.array([0, 2], dtype=indices)
    starts = nd.array([0, 1, 2], dtype=indices.dtype)
    arrays = [
        nd.sparse.csr_matrix((values.reshape(-1), indices, starts), (2, 3), dtype=wanted),
        nd.sparse.row_sparse_array((values, indices), (3, 1), dtype=wanted),
    ]
    return [(array.stype, array.data, array.indices, array.asnumpy()) for array in arrays]


@pytest.mark.parametrize("indices", ["float32", "int32"])
@pytest.mark.parametrize(("values", "wanted"), [("float32", "float64"), ("float64", "int32")])
def test_the_parts_of_a_sparse_array_are_converted(values, indices, wanted):
    assert_agrees(from_parts, values, indices, wanted)


def test_a_bias_may_be_a_column():
    data, weight, results = models.array((4, 3)), models.array((2, 3), 1), []
    for shape in (2,), (2, 1):
        bias = nd.array([1, 2]).reshape(shape)
        bias.attach_grad()
        with autograd.record():
            output = nd.FullyConnected(data, weight, bias, num_hidden=2)
        output.backward()
        results.append([output, bias.grad.reshape(2)])
    assert_same(*results)
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="dense")
    assert symbol.infer_shape(data=(4, 3), dense_bias=(2, 1))[1] == [(4, 2)]


def ctc(scores, labels, **parameters):
    return nd.CTCLoss(nd.array(scores, dtype=scores.dtype), nd.array([labels]), **parameters)


def test_a_label_that_is_the_blank_has_the_true_gradient():
    """1.9.1 has this loss, but a gradient that is not its derivative."""
    scores = models.random((5, 1, 4))
    assert_agrees(ctc, scores, [1, 3, 2], blank_label="last")
    x = nd.array(scores, dtype="float64")
    x.attach_grad()
    with autograd.record():
        loss = nd.CTCLoss(x, nd.array([[1, 3, 2]]), blank_label="last")
    loss.backward()
    step = 1e-6 * models.random(x.shape, 1, "float64")
    change = ctc(x.asnumpy() + step, [1, 3, 2], blank_label="last") - loss
    assert change.asscalar() == pytest.approx((x.grad.asnumpy() * step).sum(), rel=1e-4)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
def test_a_predicate_with_a_wrong_out_is_a_type_error(name):
    with pytest.raises(TypeError, match="bool"):
        getattr(mx.np, name)(mx.np.ones(2), out=mx.np.ones(2))


SEEN = []


class Square(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        SEEN.append([in_data[0].stype, out_data[0].stype])
        self.assign(out_data[0], req[0], nd.sparse.square(in_data[0]))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        SEEN.append([in_data[0].stype, out_data[0].stype, in_grad[0].stype])
        self.assign(in_grad[0], req[0], 2 * nd.sparse.elemwise_mul(in_data[0], out_grad[0]))


@mx.operator.register("dense_square")
class DenseSquare(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Square()


@mx.operator.register("sparse_square")
class SparseSquare(DenseSquare):
    def infer_storage_type(self, given):
        return given, given, []

    def infer_storage_type_backward(self, heads, inputs, outputs, gradients, states):
        return heads, inputs, outputs, inputs, states


def squared(kind, stype):
    SEEN.clear()
    x = nd.array([[0, 0], [3, 0], [1, 2]]).tostype(stype)
    x.attach_grad(stype=stype)
    with autograd.record():
        y = nd.Custom(x, op_type=kind)
    y.backward(nd.ones(y.shape))
    return y.stype, y.asnumpy(), x.grad.asnumpy(), SEEN


@pytest.mark.parametrize("stype", ["default", "csr", "row_sparse"])
def test_a_custom_operator_gets_the_storage_that_it_declares(stype):
    assert assert_agrees(squared, "sparse_square", stype)[0] == stype


def test_one_that_declares_none_gets_dense_copies(capsys):
    expected = squared("dense_square", "default")
    expected = *expected[:3], [*expected[3]]
    for _ in range(3):
        assert_same(squared("dense_square", "csr"), expected)
    assert capsys.readouterr().out.count("Traceback") <= 1


def test_a_sparse_custom_operator_in_a_graph():
    x = nd.array([[0, 2], [3, 0]]).tostype("csr")
    symbol = mx.sym.Custom(mx.sym.var("x", stype="csr"), op_type="sparse_square") + 1
    assert_same(symbol.eval(x=x)[0], np.float32([[1, 5], [10, 1]]))
    assert SEEN[-1] == ["csr", "csr"]


def test_the_profiler_names_a_custom_operators_work(tmp_path):
    code = """
        from test_lenient_operators import squared
        mx.profiler.set_config(aggregate_stats=True)
        mx.profiler.set_state("run")
        squared("dense_square", "default")
        print(mx.profiler.dumps(format="json"))
    """
    totals = json.loads(run_snippet(code, cwd=tmp_path))["Time"]
    passes = "dense_square::pure_python", "_backward_dense_square::pure_python"
    parts = "dense_square::square", "_backward_dense_square::elemwise_mul"
    assert {*passes, *parts} <= totals["Custom Operator"].keys()
    assert "square" not in totals["operator"]
