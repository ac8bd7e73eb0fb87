"""Odd calls that 1.9.1 answers, and that a row of tests/operators can't express."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import models
from harness.compare import assert_same
from harness.oracle import assert_agrees, oracle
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


def squared_in_an_executor(stype):
    x = nd.array([[0, 0], [3, 0], [1, 2]]).tostype(stype)
    y = mx.sym.Custom(mx.sym.var("x"), op_type="sparse_square").bind(mx.cpu(), [x]).forward()[0]
    return y.stype, y.asnumpy()


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_an_executors_output_has_the_storage_that_is_declared(stype):
    assert assert_agrees(squared_in_an_executor, stype)[0] == stype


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


def differentiated(operator, shapes, parameters):
    """The output, then the gradient and the value of each input after a training step."""
    inputs = [1 + 0.3 * models.array(shape, seed) for seed, shape in enumerate(shapes)]
    for array in inputs[:3]:
        array.attach_grad()
    with autograd.record():
        output = getattr(nd, operator)(*inputs, **parameters)
    output.backward(models.array(output.shape, 9))
    return [output, *(array.grad for array in inputs[:3]), *inputs]


@pytest.mark.parametrize(
    ("operator", "shapes", "parameters"),
    [
        ("Convolution", [(2, 3, 7, 6), (4, 3, 3, 2), (4,)], {"num_filter": 4, "kernel": (3, 2)}),
        ("Pooling", [(2, 3, 7, 6)], {"kernel": (2, 2), "stride": (2, 1), "pool_type": "avg"}),
        ("im2col", [(2, 3, 7, 6)], {"kernel": (3, 2)}),
    ],
)
def test_a_negative_pad_crops(operator, shapes, parameters):
    parameters = parameters | {"pad": (-1, 1)}
    assert_agrees(differentiated, operator, shapes, parameters)
    symbol = getattr(mx.sym, operator)(mx.sym.var("data"), **parameters)
    assert symbol.infer_shape(data=shapes[0])[0] == shapes


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_a_negative_pad_width_crops(mode):
    parameters = {"mode": mode, "pad_width": (0, 0, 0, 0, -2, 2, 1, -1)}
    arguments = "Pad", [(2, 2, 3, 4)], parameters
    found, expected = differentiated(*arguments), oracle(differentiated, *arguments)
    assert_same(found[0], expected[0])
    if mode == "constant":
        # 1.9.1 gives stray memory to what is cut.
        expected[1][:, :, :2] = expected[1][..., -1] = 0
    assert_same(found[1], expected[1])


@pytest.mark.parametrize(
    ("operator", "plain", "parameters"),
    [
        ("BatchNorm", [(4, 3, 2), *[(3,)] * 4], {"fix_gamma": False}),
        ("GroupNorm", [(4, 6, 2), (3,), (3,)], {"num_groups": 3}),
        ("stack", [(3,)] * 3, {}),
    ],
)
def test_inputs_may_have_more_axes_of_length_one(operator, plain, parameters):
    shapes = [plain[0], *((1, *shape, 1) for shape in plain[1:])]
    found, expected = (differentiated(operator, each, parameters) for each in (shapes, plain))
    assert [array.shape for array in found[-len(shapes) :]] == shapes
    assert_same([array.reshape(-1) for array in found], [array.reshape(-1) for array in expected])


def has_gradient_after_each_pass():
    x, weight = nd.ones(2), nd.ones(2)
    x.attach_grad("null")
    weight.attach_grad()
    with autograd.record():
        y = x * weight
    seen = [x.grad is not None]
    for retain_graph in True, False:
        y.backward(retain_graph=retain_graph)
        seen.append(x.grad is not None)
    return seen


def test_a_variable_that_requests_no_gradient_loses_it_with_its_tape():
    assert assert_agrees(has_gradient_after_each_pass) == [True, True, False]


@pytest.mark.parametrize("operator", ["potrf", "gelqf"])
def test_a_matrix_of_nan_spoils_only_its_own_factors(operator):
    sound = np.array([[2, 1], [1, 3]], "float32")
    factors = getattr(nd.linalg, operator)(nd.array([sound, sound * np.nan]))
    first = (factors[0] if operator == "gelqf" else factors).asnumpy()
    assert np.isfinite(first[0]).all()
    assert np.isnan(first[1, 0, 0])
