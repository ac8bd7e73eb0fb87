"""Where the values of a predictor's variables come from."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd, sym
from mxnet.gluon import nn, rnn

from harness import keel, library, models
from harness.compare import assert_same
from harness.oracle import assert_agrees
from harness.predictor import Predictor


def scaled():
    """`data * scale + shift`, of which the file has the last."""
    product = sym.broadcast_mul(sym.var("data"), sym.var("scale", shape=(1,)))
    return sym.broadcast_add(product, sym.var("shift", shape=(1,))), {"shift": nd.array([10])}


def reshaping(at_first, later):
    first = Predictor.create(*scaled(), data=(3,), **dict.fromkeys(at_first, (1,)))
    first.set(scale=[3], data=[4, 5, 6])
    second = first.reshaped(data=(2,), **dict.fromkeys(later, (1,)))
    return second(), second.reshaped(data=(4,))(data=[1, 2, 3, 4])


@pytest.mark.parametrize("at_first", [[], ["scale", "shift"]])
@pytest.mark.parametrize("later", [[], ["scale"], ["shift"]])
def test_reshaping_keeps_values(at_first, later):
    assert_agrees(reshaping, at_first, later)


def setting_later():
    first = Predictor.create(*scaled(), data=(2,))
    second = first.reshaped(data=(1,))
    first.set(scale=[3])
    before = second(data=[2])
    second.set(scale=[5], shift=[1])
    return before, first(data=[1, 2])


def test_inputs_that_a_reshape_does_not_name_are_shared():
    assert_agrees(setting_later)


@pytest.mark.parametrize("shapes", [{}, {"data": (1,), "scale": (1,)}])
def test_a_predictor_for_another_thread_has_its_own_inputs(shapes):
    first = Predictor.create(*scaled(), data=(1,))
    first.set(data=[1], scale=[2])
    second = first.reshaped(**shapes)
    assert [second(), second(data=[3], scale=[4]), first()] == [12, 22, 12]


def test_an_input_that_a_reshape_resizes_must_be_set_again():
    first = Predictor.create(sym.var("data") * sym.var("mask"), {}, data=(2,), mask=(2,))
    first.set(mask=[1, 1])
    second = first.reshaped(data=(3,))
    with pytest.raises(mx.MXNetError, match="'mask'"):
        second(data=[1, 2, 3])
    assert second(mask=[1, 0, 1]).tolist() == [1, 0, 3]


def test_predictors_for_threads_share_an_input_until_each_sets_it():
    symbol, weights = scaled()
    one, two, three = Predictor.for_threads(3, symbol, weights | {"data": nd.ones(1)}, data=(1,))
    one.set(scale=[2], data=[5])
    assert [two(), three(data=[3])] == [12, 16]
    three.set(scale=[4], shift=[0])
    assert [one(), three()] == [10, 12]


def test_a_chain_of_reshaped_predictors_keeps_nothing_of_the_old_ones():
    predictor, before = Predictor.create(*scaled(), data=(1,)), keel.live_bytes()
    predictor.set(scale=[1])
    for size in [*range(20_000, 0, -1000), 1]:
        predictor = predictor.reshaped(data=(size,))
        predictor(data=np.ones(size))
    assert keel.live_bytes() - before <= 64


def test_reshaped_predictors_give_up_the_large_outputs_that_have_been_read():
    width, sizes = 1 << 20, [5, 4, 3, 2, 2, 2]
    symbol = sym.broadcast_axis(sym.var("data"), axis=1, size=width)
    first = Predictor.create(symbol, {}, data=(2, 1))
    predictors, apart = [first.reshaped(data=(size, 1)) for size in sizes], first.reshaped()
    apart(data=[7, 7])
    first.set(data=[8, 8])
    library.call("MXPredForward", first.handle)
    before = keel.live_bytes()
    for predictor, size in zip(predictors, sizes, strict=True):
        assert (predictor(data=[size] * size) == size).all()
    assert keel.live_bytes() - before <= 2 * (2 * width * 4)
    assert (first.output() == 8).all() and (apart.output() == 7).all()
    with pytest.raises(mx.MXNetError, match="has given its memory"):
        predictors[0].output()
    assert (predictors[0]() == 5).all()


class Offset(nn.HybridBlock):
    def __init__(self, name):
        super().__init__(prefix="")
        self.offset = self.params.get(name, shape=(1, 3))

    def hybrid_forward(self, F, x, offset):
        return F.broadcast_add(x, offset)


def gluon_model():
    layers = nn.Dense(3), nn.PReLU(), nn.BatchNorm(), Offset("hidden_state"), nn.LayerNorm()
    return models.sequence(*layers, Offset("label"))(sym.var("data"))


def symbolic_model():
    """Its weights have the names of inputs, or none that says anything."""
    label, state, a, b, c, d = map(sym.var, ["label", "state", "a", "b", "c", "d"])
    x = sym.FullyConnected(sym.var("data"), label, state, num_hidden=3)
    x = sym.BatchNorm(x, a, b, c, d, fix_gamma=False)
    x = sym.dot(x, sym.transpose(sym.var("tied", shape=(3, 3))))
    begin = sym.broadcast_mul(x, sym.var("gain", shape=(1, 1))).expand_dims(0)
    x = sym.RNN(sym.zeros((1, 2, 3)), state=begin, state_size=3, num_layers=1, mode="gru")
    return sym.contrib.foreach(lambda row, _: (row * sym.var("inner"), []), x, [])[0]


def weights_for(symbol, leaving=(), **shapes):
    arguments, _, states = symbol.infer_shape(**shapes)
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    values = models.named_weights(dict(zip(names, arguments + states, strict=True)))
    return {name: nd.array(abs(x)) for name, x in values.items() if name not in [*shapes, *leaving]}


@pytest.mark.parametrize("model", [gluon_model, symbolic_model])
def test_any_weight_that_the_file_lacks_is_named_until_it_is_set(model):
    symbol, data = model(), models.random((2, 3))
    weights = weights_for(symbol, data=data.shape)
    expected = Predictor.create(symbol, weights, data=data.shape)(data=data)
    assert len(weights) >= 10
    for name, weight in weights.items():
        others = {other: value for other, value in weights.items() if other != name}
        first = Predictor.create(symbol, others, data=data.shape)
        threads = Predictor.for_threads(2, symbol, others, data=data.shape)
        for predictor in first.reshaped(data=data.shape), threads[1]:
            with pytest.raises(mx.MXNetError, match=f"has no '{name}'"):
                predictor(data=data)
            predictor.set(**{name: weight.asnumpy()})
            assert_same(predictor(), expected)


def test_a_file_without_arrays_lacks_the_weights():
    predictor = Predictor.create(symbolic_model(), {}, data=(2, 3))
    with pytest.raises(mx.MXNetError, match="'label', 'state'"):
        predictor()


def features():
    return sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc")


def unrolled(cell):
    states = cell.begin_state(func=sym.var, batch_size=2)
    return cell.unroll(1, [features()], states, merge_outputs=False)[0][0]


def fused(**states):
    options = {"state_size": 3, "num_layers": 1, "mode": "lstm", "name": "rnn"}
    return sym.RNN(features().expand_dims(0), **states, **options)


def looped():
    def step(row, states):
        return row + states[0], [row + states[0]]

    return sym.contrib.foreach(step, features(), [sym.var("h", shape=(3,))])[0]


OPTIONAL = {
    "label": lambda: sym.SoftmaxOutput(features(), sym.var("y")),
    "computed label": lambda: sym.LinearRegressionOutput(features(), sym.var("y") * 2),
    "label with its layer's attributes": lambda: sym.SVMOutput(features(), lr_mult="2"),
    "label of a written loss": lambda: sym.MakeLoss(features() - sym.var("box_label")),
    "shape only": lambda: features() + sym.zeros_like(sym.var("like")),
    "unrolled cell": lambda: unrolled(rnn.LSTMCell(3)),
    "states with the usual short names": lambda: rnn.LSTMCell(3)(
        features(), [sym.var(name, shape=(2, 3)) for name in ("h0", "c0")]
    )[0],
    "fused layer": fused,
    "renamed states": lambda: fused(
        state=sym.var("h"), state_cell=sym.var("c", shape=(2, 3)).expand_dims(0)
    ),
    "loop": looped,
}


@pytest.mark.parametrize("name", OPTIONAL)
def test_labels_and_begin_states_need_not_be_set(name):
    symbol, data = OPTIONAL[name](), models.random((2, 3))
    weights = weights_for(symbol, data=data.shape)
    unset = [name for name in weights if not name.endswith(("weight", "bias", "parameters"))]
    assert unset
    zeros = {name: nd.zeros_like(weights.pop(name)) for name in unset}
    expected = symbol.eval(data=nd.array(data), **weights, **zeros)[0]
    assert_same(Predictor.create(symbol, weights, data=data.shape)(data=data), expected)


def test_only_the_outputs_that_depend_on_an_unset_input_fail():
    data = sym.var("data")
    symbol = sym.Group([data * 2, sym.MakeLoss(data - sym.var("target"))])
    predictor = Predictor.create(symbol, {}, data=(1,))
    assert predictor(data=[3]) == 6
    predictor.set(target=[1])
    with pytest.raises(mx.MXNetError, match=r"output 1.*'target'"):
        predictor.output(1)
    assert [predictor(), predictor.output(1)] == [6, 2]


def test_variables_and_nodes_that_have_one_name():
    x = sym.relu(sym.var("b") + sym.var("a") + sym.var("b") + sym.var("c"), name="y")
    predictor = Predictor.create(sym.negative(x, name="y"), {}, ["y"], a=(1,))
    assert predictor(a=[1], b=[10], c=[100]) == 121
