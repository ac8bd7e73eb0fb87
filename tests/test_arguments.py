"""Every operator meets bad inputs and parameters: it gives a result, or says what is wrong.

Each trial changes one thing in a call that tests/operators says is valid.
"""

import contextlib
import re

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd

from harness import calls, keel, library
from harness.rows import ALL_TYPES
from harness.trials import limit_memory, run_trials
from harness.variants import variants

ERRORS = mx.MXNetError, ValueError, TypeError, IndexError, NotImplementedError


def run_imperatively(case, inputs):
    variables = [array for array in inputs if np.dtype(array.dtype).kind == "f"]
    for variable in variables:
        variable.attach_grad()
    with autograd.record(case.train):
        outputs = calls.invoke(case.operator, inputs, case.parameters)
    for output in outputs:
        output.wait_to_read()
    if outputs and variables and library.Support.GRADIENT in library.support(case.operator):
        autograd.backward(outputs, train_mode=case.train)
        for variable in variables:
            variable.grad.wait_to_read()


def infer_partly(case):
    """With the first input's first dimension unknown, and nothing known of the other inputs."""
    variables = [mx.sym.var(f"input{position}") for position in range(len(case.inputs))]
    symbol = calls.compose(case.operator, variables, case.parameters)
    shapes = [
        (-1, *array.shape[1:]) for array in case.inputs[:1] if max(array.shape or [0]) < 2**31
    ]
    symbol.infer_shape_partial(*shapes)


def sweep(trials, selected, shape_modes):
    limit_memory(pool=32 << 20, process=1 << 30)
    signature = library.signature(selected[0].operator)
    for valid in selected:
        names = [*dict(signature.arguments), *valid.parameters, *ALL_TYPES]
        names += ["num_args", "input", "output", "axis", "shape", r"\w+ has (type|shape)"]
        for kind, description, case in variants(valid):
            with mx.np_shape(True):
                inputs = calls.upload(case.inputs)
            for numpy_shapes in shape_modes:
                trials.begin(kind, f"{description} in {calls.describe(valid)}")
                with mx.np_shape(numpy_shapes):
                    with explained(trials, signature.name, names):
                        run_imperatively(case, inputs)
                    with contextlib.suppress(*ERRORS), no_bug(trials):
                        infer_partly(case)


@contextlib.contextmanager
def no_bug(trials):
    try:
        yield
    except ERRORS as error:
        trials.check_no_bug(error)
        raise


@contextlib.contextmanager
def explained(trials, operator, names):
    """An error must name the operator, and an argument or its type, unless memory ran out."""
    try:
        yield
    except ERRORS as error:
        if trials.check_no_bug(error) and keel.last_kind() != "out of memory":
            _, found, rest = str(error).partition(operator)
            named = any(re.search(rf"\b{name}", rest) for name in names)
            trials.check(found and named, f"the message names no argument: {error}")


@pytest.mark.parametrize("operator", calls.valid_cases())
def test_operator(operator, thorough):
    selected = calls.spread(calls.valid_cases()[operator], 24 if thorough else 2)
    with np.errstate(all="ignore"):
        run_trials(sweep, selected, (True, False) if thorough else (True,), patience=20)
