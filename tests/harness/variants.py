"""The calls that differ in one thing from a valid call of an operator."""

import ast
import re

import numpy as np

from harness import library
from harness.rows import ALL_TYPES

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
