"""Every operator meets bad inputs and parameters: it gives a result, or says what is wrong.

Each trial changes one thing in a call that tests/operators says is valid.
"""

import ast
import contextlib
import re

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd

from harness import calls, keel, library
from harness.rows import ALL_TYPES
from harness.trials import limit_memory, run_trials

ERRORS = mx.MXNetError, ValueError, TypeError, IndexError, NotImplementedError
INTEGERS = 0, 1, -1, -2, 33, 65536, 2**31 - 1, -(2**31), 2**32 - 1, 2**40, 2**63 - 1, -(2**63)
FLOATS = 0, -1, 1e-40, 1e19, -1e19, 3e38, 1e300, "nan", "inf", "-inf"
VALUES = 0, -1, 1000, 2**31, -(2**63), 3e38, np.nan, np.inf, -np.inf


def other_shapes(shape):
    yield from [
        (),
        (0,),
        (1,),
        shape[1:],
        shape[:-1],
        (*shape, 2),
        (1,) * (32 - len(shape)) + shape,
    ]
    for axis, length in enumerate(shape):
        for changed in 0, 1, length + 1:
            yield (*shape[:axis], changed, *shape[axis + 1 :])
        # No elements, but far too many of them along another axis to loop over.
        for other in set(range(len(shape))) - {axis}:
            yield tuple({axis: 0, other: 2**40}.get(at, size) for at, size in enumerate(shape))


def variants_of(array):
    """Pairs of a description and a function that changes an array in that way."""
    for shape in dict.fromkeys(other_shapes(array.shape)):
        yield f"of shape {shape}", lambda old, shape=shape: resized(old, shape)
    for dtype in ALL_TYPES:
        yield f"as {dtype}", lambda old, dtype=dtype: old.astype(dtype)
    for value in VALUES:
        yield (
            f"full of {value}",
            lambda old, value=value: np.full(old.shape, value).astype(old.dtype),
        )


def resized(array, shape):
    return np.resize(array, shape) if all(shape) else np.empty(shape, array.dtype)


def with_other_inputs(case):
    inputs = case.inputs
    yield "one input fewer", inputs[:-1]
    yield "one input more", [*inputs, np.ones(1, "float32")]
    for position, array in enumerate(inputs[:8]):
        alike = [at for at, other in enumerate(inputs) if other.shape == array.shape]
        groups = [[position]] + [alike] * (len(alike) > 1 and alike[0] == position)
        for description, change in variants_of(array):
            for group in groups:
                changed = [change(old) if at in group else old for at, old in enumerate(inputs)]
                yield f"inputs {group} {description}", changed
    if len(inputs) > 1:
        for dtype in ALL_TYPES:
            yield f"all inputs as {dtype}", [old.astype(dtype) for old in inputs]
        for axis in 0, -1:
            yield f"all inputs empty along {axis}", [emptied(old, axis) for old in inputs]


def emptied(array, axis):
    return array.take([], axis) if array.ndim else array


def other_values(kind, value):
    """For a parameter with the type string `kind`."""
    yield from ("", "None", "nonsense")
    if kind.startswith("{"):
        yield from re.findall(r"'(\w*)'", kind.split("}")[0])
    elif kind.startswith("boolean"):
        yield from (0, 1)
    elif re.match("Shape|tuple|,", kind) or isinstance(value, tuple | list):
        items = ast.literal_eval(value) if isinstance(value, str) and len(value) > 1 else value
        items = tuple(items) if isinstance(items, tuple | list) else (items or 1,)
        numbers = FLOATS if re.search("float|double", kind) else INTEGERS
        lists = [(), items[1:], (*items, 1), (1,) * 40, items[::-1]]
        for number in numbers:
            lists += [(number,) * length for length in {1, 2, len(items)}]
            lists += [(*items[:at], number, *items[at + 1 :]) for at in range(min(len(items), 8))]
        yield from dict.fromkeys(f"({','.join(map(str, each))})" for each in lists)
    else:
        yield from INTEGERS if re.match("int|long", kind) else FLOATS


def variants(case):
    for description, inputs in with_other_inputs(case):
        yield "operator with other inputs", description, case.but(inputs=inputs)
    kinds = dict(library.signature(case.operator).arguments)
    for key in [*kinds, *(key for key in case.parameters if key not in kinds)]:
        kind = kinds.get(key, "")
        if re.match("NDArray|Symbol", kind):
            continue
        for value in other_values(kind, case.parameters.get(key)):
            changed = case.but(parameters=case.parameters | {key: value})
            yield "operator with another parameter", f"{key}={value}", changed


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
