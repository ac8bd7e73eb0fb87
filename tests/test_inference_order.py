"""Inference doesn't depend on which operator is asked first. One with many ends is asked last."""

import mxnet as mx
import numpy as np
import pytest

from harness import calls
from harness.oracle import assert_agrees

sym = mx.sym


def late(symbol, copies=16):
    return sym.add_n(*[symbol] * copies)


def inferred(case, delayed):
    variables = [sym.var(f"input{position}") for position in range(len(case.inputs))]
    inputs = [late(each) if at == delayed else each for at, each in enumerate(variables)]
    symbol = calls.compose(case.operator, inputs, case.parameters)
    symbol = sym.Group(symbol) if isinstance(symbol, list) else symbol
    given = {each.name: array for each, array in zip(variables, case.inputs, strict=True)}
    shapes = symbol.infer_shape_partial(**{name: array.shape for name, array in given.items()})
    types = symbol.infer_type_partial(**{name: array.dtype for name, array in given.items()})
    return shapes[1], types[1]


def test_any_input_of_any_operator_may_become_known_last():
    wrong, tried = {}, set()
    for operator, cases in calls.valid_cases().items():
        for case in cases:
            forms = tuple((each.ndim, each.dtype == case.inputs[0].dtype) for each in case.inputs)
            ones = tuple(each.shape[-1:] == (1,) for each in case.inputs)
            key = operator, forms, ones
            # An operator without outputs makes no symbol.
            if not 1 < len(case.inputs) < 8 or key in tried or operator == "reset_arrays":
                continue
            tried.add(key)
            with mx.np_shape(case.numpy_shapes):
                expected = inferred(case, None)
                for delayed in range(len(case.inputs)):
                    try:
                        found = inferred(case, delayed)
                    except mx.MXNetError as error:
                        found = str(error)
                    if found != expected:
                        wrong[operator, delayed] = found
    assert len(tried) > 300
    assert wrong == {}


def masked_rows(copies, in_loop):
    x, mask = sym.var("x"), sym.var("mask")

    def choose(rows, states):
        return sym.where(states[0], rows, -rows), states

    mask = sym.split(mask, num_outputs=copies, axis=0, squeeze_axis=True)[1]
    y = sym.contrib.foreach(choose, x, [mask])[0] if in_loop else sym.where(mask, x, -x)
    masks = mx.nd.arange(2 * copies).reshape(copies, 2) % 2
    return y.eval(x=mx.nd.arange(12).reshape(2, 2, 3), mask=masks)


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("copies", [2, 15, 300])
def test_a_condition_from_a_split(copies, in_loop):
    assert_agrees(masked_rows, copies, in_loop)


@pytest.mark.parametrize("copies", [2, 16, 300])
def test_what_follows_from_one_guess_comes_before_the_next(copies):
    first, second = sym.var("first"), sym.var("second")
    masked = [
        sym.SequenceMask(sym.var(name, dtype=name), lengths, use_sequence_length=True)
        for name, lengths in [("float64", first), ("float16", second)]
    ]
    symbol = sym.Group([*masked, sym.add_n(first, *[second] * copies)])
    assert symbol.infer_type()[1] == [np.float64, np.float16, np.float64]


def test_a_guess_is_still_made_within_a_loop():
    def body(row, states):
        return sym.SoftmaxOutput(row, sym.var("label")), states

    symbol = sym.contrib.foreach(body, late(sym.var("x")), [])[0]
    assert symbol.infer_shape(x=(5, 4, 3))[0] == [(5, 4, 3), (4,)]


def test_many_guesses_around_one_wide_operator_all_get_made():
    x = sym.var("x")
    labels = [sym.var(f"label{index}") for index in range(1500)]
    losses = [sym.SoftmaxOutput(x, label) for label in labels]
    symbol = sym.Group([sym.concat(*labels, dim=0), *losses])
    assert symbol.infer_shape(x=(4, 3))[1][0] == (6000,)
