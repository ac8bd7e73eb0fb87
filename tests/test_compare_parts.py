"""The measure of `mxkeel compare`, its test for ties, and the values that it makes up."""

import argparse

import mxnet as mx
import numpy as np
import pytest

from harness import models
from mxkeel.compare.agreement import emptiness, gap
from mxkeel.compare.causes import DOCUMENTED, TIE, UNEXPLAINED, cause
from mxkeel.model_graph import Graph, Node
from mxkeel.model_inputs import example
from mxkeel.model_options import parse_input

S = mx.sym
NORMAL = models.random((100, 6))


def changed(x, index, value):
    x = x.copy()
    x[index] = value
    return x


MASKED = changed(NORMAL, slice(20, None), -1e18)
DETECTIONS = np.abs(NORMAL) * np.float32([1, 0.1, 500, 500, 500, 500])
INDICES = np.arange(80000, dtype="float32")


@pytest.mark.parametrize(
    ("theirs", "index", "value"),
    [
        (NORMAL, (3, 3), NORMAL[3, 3] + 0.001),
        (NORMAL, (3, 3), np.nan),
        (changed(NORMAL, 0, np.inf), (0, 3), -np.inf),
        (changed(NORMAL, 0, np.nan), (0, 3), 0),
        (changed(NORMAL, 0, 1e9), (3, 3), 7),
        (MASKED, (3, 3), 7),
        (DETECTIONS, (3, 1), DETECTIONS[3, 1] + 0.001),
    ],
)
def test_one_wrong_value_shows_amid_rounding(theirs, index, value):
    rounded = np.where(theirs == MASKED.min(), theirs, np.nextafter(theirs, theirs * 2))
    assert not gap(rounded, theirs)
    assert gap(changed(rounded, index, value), theirs).beyond == 1


def test_indices_shapes_and_types_must_be_equal():
    assert gap(changed(INDICES, -1, 79998), INDICES)
    assert gap(NORMAL, NORMAL[None]) and gap(NORMAL, NORMAL.astype(float))
    assert gap(np.int64([2**60]), np.int64([2**60 + 1])) and gap(np.uint8([3]), np.uint8([4]))
    assert gap(NORMAL > 0, NORMAL > 0.1)


def test_what_proves_nothing():
    for x in [-1, -1], [0.1, 0.1000001], [np.nan, np.inf], [], [0]:
        assert emptiness(np.float32(x))
    for x in [-1, 3], [0.37]:
        assert not emptiness(np.float32(x))


@pytest.mark.parametrize(
    ("op", "ours", "theirs", "kind"),
    [
        ("argsort", [1, 0, 2, 3], [1, 2, 0, 3], TIE),
        ("argsort", [1, 0, 0, 3], [1, 2, 0, 3], UNEXPLAINED),
        ("argsort", [1, 0, 3, 2], [1, 2, 0, 3], UNEXPLAINED),
        ("argsort", [1, 0, 2, 4], [1, 2, 0, 3], UNEXPLAINED),
        ("topk", [3, 0], [3, 2], TIE),
        ("topk", [3, 1], [3, 2], UNEXPLAINED),
    ],
)
def test_only_another_order_of_equal_keys_is_a_tie(op, ours, theirs, kind):
    keys, pair = np.float32([[5, 1, 5, 9]]), (np.float32([ours]), np.float32([theirs]))
    assert cause(Node(op, "", {}), [keys], pair, lambda _: pair[1], False, True).kind == kind


def test_stray_memory_explains_only_the_padding_regions():
    inputs = [None, np.float32([[0, 1, 1, 6, 5], [-1, 0, 0, 4, 4]])]
    node, valid = Node("_contrib_ROIAlign", "", {}), NORMAL[:2]
    for ours, kind in (
        (changed(valid, 1, 0), DOCUMENTED),
        (valid, UNEXPLAINED),
        (0 * valid, UNEXPLAINED),
    ):
        pair = ours, changed(valid, 1, 99)
        assert cause(node, inputs, pair, lambda _: valid, False, True).kind == kind


@pytest.fixture
def values_for(tmp_path):
    def values_for(symbol, *inputs, weights=None, seed=0):
        symbol.save(str(tmp_path / "symbol.json"))
        graph = Graph.load(tmp_path / "symbol.json")
        return example(graph, weights, list(map(parse_input, inputs)), seed)

    return values_for


X, Y = S.var("x", shape=(7, 200, 5)), S.var("y")


def embed(words):
    return S.Embedding(words, input_dim=9, output_dim=2)


def each(step, data):
    return S.contrib.foreach(lambda item, _: (step(item), []), data, [])[0]


def counted(step, end=4):
    rows, _ = S.contrib.while_loop(
        lambda at: at < end, lambda at: ([step(at)], [at + 1]), [S.zeros(1)], max_iterations=4
    )
    return rows[0]


def either(step, data):
    return S.contrib.cond(S.sum(X) > 0, lambda: step(data), lambda: -step(data))


def delayed(word, last):
    """A word is looked up two steps after it comes."""
    return embed(last[1]), [word, last[0]]


@pytest.mark.parametrize(
    ("symbol", "dims", "span"),
    [
        (S.Embedding(S.transpose(Y), input_dim=9, output_dim=2), "20,10", (0, 8)),
        (S.take(X, Y), "200", (0, 6)),
        (S.Group([S.take(X, Y, axis=2), S.take(X, Y)]), "200", (0, 4)),
        (S.pick(X, Y), "7,200", (0, 4)),
        (S.SoftmaxOutput(X, Y, preserve_shape=True), "7,200", (0, 4)),
        (S.SequenceLast(X, S.cast(Y, "float32"), use_sequence_length=True), "200:int32", (4, 7)),
        (S.broadcast_lesser(S.arange(6).reshape((1, 6)), Y.reshape((-1, 1))), "200", (3, 6)),
        ((Y - 127.5) / 128, "9999", (0, 255)),
        (each(embed, Y), "20,10", (0, 8)),
        (each(lambda y: S.take(X, y), Y), "20,10", (0, 6)),
        (each(lambda y: (y - 127.5) / 128, Y), "3,9999", (0, 255)),
        (embed(each(S.transpose, Y)), "20,5,2", (0, 8)),
        (S.contrib.foreach(delayed, Y, [S.zeros(10), S.ones(10)])[0], "20,10", (0, 8)),
        (counted(lambda at: embed(S.take(Y, at))), "4,50", (0, 8)),
        (counted(S.exp, Y), "1", (4, 4)),
        (either(lambda y: S.pick(X, y), Y), "7,200", (0, 4)),
        (each(lambda y: either(lambda z: S.take(X, z, axis=2), y), Y), "20,10", (0, 4)),
        (S.take(each(lambda x: either(S.exp, x), S.exp(X)), Y), "200", (0, 6)),
    ],
)
def test_random_indices_and_lengths_fill_their_valid_range(values_for, symbol, dims, span):
    y = values_for(symbol, f"y={dims}").inputs["y"]
    assert (y.min(), y.max()) == span and np.all(y == np.rint(y))
    assert y.dtype == (dims.partition(":")[2] or "float32")


def test_what_a_loop_only_counts_or_decides_by_is_no_label(values_for):
    steps = S.contrib.foreach(lambda y, x: (x + S.zeros_like(y), x * 2), Y, S.ones(2))[0]
    for model in steps, S.contrib.cond(S.sum(Y) > 0, lambda: S.ones(2), lambda: S.zeros(2)):
        with pytest.raises(ValueError, match="have no y"):
            values_for(model, weights={})


def test_a_label_and_a_weight_within_a_loop(values_for):
    def step(pair, _):
        scores = S.FullyConnected(pair[0], num_hidden=3, name="dense")
        return S.LinearRegressionOutput(scores, pair[1].reshape((-1, 3))), []

    values = values_for(S.contrib.foreach(step, [Y * 50, S.var("wanted")], [])[0], "y=5,2,400")
    assert values.defaults["wanted"].shape == (5, 2, 3)
    assert 0.5 < np.std(50 * values.inputs["y"] @ values.weights["dense_weight"].T) < 2


def test_regions_and_image_sizes_fit_the_image(values_for):
    image = S.var("image")
    pooled = S.ROIPooling(image, Y, (2, 2), 1)
    scores, deltas = (S.Convolution(image, kernel=(1, 1), num_filter=n) for n in (24, 48))
    both = S.Group([pooled, S.contrib.MultiProposal(scores, deltas, S.var("sizes"))])
    inputs = values_for(both, "image=2,3,20,40", "y=50,5", "sizes=2,3").inputs
    assert inputs["sizes"].tolist() == [[20, 40, 1]] * 2
    images, low, high = np.split(inputs["y"], [1, 3], 1)
    assert set(images.flat) == {0, 1} and np.all((low >= 0) & (low < high) & (high < [40, 20]))


def test_values_follow_the_seed_and_labels_are_zeros(values_for):
    model = S.SoftmaxOutput(S.FullyConnected(Y, num_hidden=3, name="dense"), S.var("answer"))
    one, same, other = (values_for(model, "y=2,4", seed=seed) for seed in (1, 1, 2))
    for part, name in (0, "y"), (1, "dense_weight"):
        assert np.all(one[part][name] == same[part][name])
        assert np.all(one[part][name] != other[part][name])
    assert one.defaults["answer"].tolist() == [0, 0]


SCORES, LABEL = S.FullyConnected(Y, num_hidden=3), S.var("label")


@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        (S.broadcast_sub(SCORES, LABEL), (3, 3)),
        (mx.gluon.loss.L2Loss()(SCORES, LABEL), (3, 3)),
        (mx.gluon.loss.SigmoidBCELoss()(SCORES, LABEL), (3, 3)),
        (mx.gluon.loss.SoftmaxCELoss()(SCORES, LABEL), (3,)),
        (S.broadcast_mul(S.one_hot(LABEL, 3), SCORES), (3,)),
        (S.LinearRegressionOutput(SCORES, S.var("target").reshape((-1, 3)) / 2), (3, 3)),
        (S.ctc_loss(S.stack(*[SCORES] * 8), LABEL), (3, 4)),
        (S.Group([SCORES, S.BlockGrad(LABEL)]), (3,)),
    ],
)
def test_the_shape_of_a_label_is_worked_out(values_for, loss, shape):
    assert [x.shape for x in values_for(loss, "y=3,4").defaults.values()] == [shape]


@pytest.mark.parametrize("is_residual", [False, True])
def test_made_up_weights_carry_the_input_through_a_deep_network(values_for, is_residual):
    x = Y
    for _ in range(60 if is_residual else 20):
        branch = S.BatchNorm(S.FullyConnected(x, num_hidden=128), fix_gamma=False)
        x = S.relu(branch + x if is_residual else branch)
    x = S.FullyConnected(S.concat(*[x] * 40), num_hidden=50)
    values = values_for(x, "y=8,128")
    arrays = {name: mx.nd.array(x) for name, x in {**values.inputs, **values.weights}.items()}
    output = x.bind(mx.cpu(), arrays, aux_states=arrays).forward()[0].asnumpy()
    assert 0.2 < output.std() < 5 and output.std(axis=0).mean() > 0.05 * output.std()


def test_a_file_of_the_user_takes_the_type_that_the_graph_wants(values_for, tmp_path):
    np.save(tmp_path / "a=b.npy", np.arange(6.0).reshape(2, 3).T)
    y = values_for(S.exp(Y), f"y={tmp_path}/a=b.npy").inputs["y"]
    assert (y.dtype, y.tolist()) == ("float32", [[0, 3], [1, 4], [2, 5]])
    weights = {"weight": np.ones((4, 2), "float16")}
    dense = S.FullyConnected(Y, S.var("weight"), num_hidden=4, no_bias=True)
    assert (
        values_for(dense, f"y={tmp_path}/a=b.npy", weights=weights).inputs["y"].dtype == "float16"
    )
    assert values_for(S.exp(Y), f"y={tmp_path}/a=b.npy:float64").inputs["y"].dtype == "float64"


@pytest.mark.parametrize("argument", ["y", "y=0,3", "y=2:float", "y=/no/such.npy", "y={}/bad.npy"])
def test_a_bad_input_option_is_refused(argument, tmp_path):
    np.save(tmp_path / "bad.npy", np.array([{}]))
    with pytest.raises(argparse.ArgumentTypeError):
        parse_input(argument.format(tmp_path))
