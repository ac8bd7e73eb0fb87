"""ONNX expressions. A value knows how it is computed, so a graph is just its outputs."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

BOOL, INT32, INT64, FLOAT32 = map(np.dtype, ("bool", "int32", "int64", "float32"))
END = 2**63 - 1
"""As the end of a slice, goes as far as the axis does."""

_PREDICATES = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"}
_serials = itertools.count()


class NeedsFixedBatch(Exception):
    """An operator needs a number for a length that follows the batch."""


@dataclass(frozen=True)
class Varying:
    """A length of `scale * unit + offset`, where `unit` is a scalar that follows the batch."""

    unit: Value
    scale: int
    offset: int

    def __index__(self) -> int:
        raise NeedsFixedBatch

    def __mul__(self, factor: Any) -> Varying:
        return Varying(self.unit, self.scale * int(factor), self.offset * int(factor))

    __rmul__ = __mul__

    def value(self) -> Value:
        scaled = self.unit if self.scale == 1 else self.unit * self.scale
        return scaled + self.offset if self.offset else scaled


@dataclass(eq=False)
class Call:
    """A node of the ONNX graph. Its `serial` is above those of all that it reads."""

    kind: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: list[Value] = field(default_factory=list)
    scope: str | None = None
    """The name of the model's node that it is a part of."""
    serial: int = field(default_factory=lambda: next(_serials))

    def reads(self) -> list[Value]:
        """Its inputs, and what its subgraphs take from outside."""
        bodies = [each for each in self.attributes.values() if isinstance(each, Body)]
        return [*filter(None, self.inputs), *(x for body in bodies for x in body.outer)]


class Body:
    """A subgraph, of the calls that `make` makes. It sees all values that were made before."""

    def __init__(self, inputs: list[Value], make: Callable[[], list[Value]]) -> None:
        start, results = next(_serials), make()
        # A subgraph must compute each of its outputs itself, and no two may be one.
        self.inputs, self.outputs = inputs, [op("Identity", x) for x in results]
        for output, result in zip(self.outputs, results):
            output.shape = result.shape
        self.calls = calls_for(self.outputs, start)
        read = (x for call in self.calls for x in call.reads())
        self.outer = [x for x in read if x.call and x.call.serial < start]


def calls_for(outputs: Iterable[Value], start: int = 0) -> list[Call]:
    """The calls from the serial `start` on that compute these values, in their order."""
    found: set[Call] = set()
    pending = list(outputs)
    while pending:
        call = pending.pop().call
        if call and call.serial >= start and call not in found:
            found.add(call)
            pending += call.reads()
    return sorted(found, key=lambda call: call.serial)


def _method(kind: str, reflected: bool = False) -> Any:
    return lambda own, other: op(kind, other, own) if reflected else op(kind, own, other)


@dataclass(eq=False)
class Value:
    """The result of a call, a constant `array`, or else an input of the graph."""

    dtype: np.dtype[Any]
    call: Call | None = None
    array: Any = None
    name: str | None = None
    shape: Any = None
    """Numbers and `Varying` lengths. Only constants and the model's own values have one."""

    __array_ufunc__ = None
    __add__, __radd__ = _method("Add"), _method("Add", True)
    __sub__, __rsub__ = _method("Sub"), _method("Sub", True)
    __mul__, __rmul__ = _method("Mul"), _method("Mul", True)
    __truediv__, __rtruediv__ = _method("Div"), _method("Div", True)
    __gt__, __ge__ = _method("Greater"), _method("GreaterOrEqual")
    __lt__, __le__ = _method("Less"), _method("LessOrEqual")
    __and__, __or__ = _method("And"), _method("Or")

    def __neg__(self) -> Value:
        return op("Neg", self)

    def __invert__(self) -> Value:
        return op("Not", self)

    @property
    def rank(self) -> int:
        return len(self.shape)


def constant(values: Any, dtype: Any = None, name: str | None = None) -> Value:
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        array = array if dtype is None else array.astype(dtype, copy=False)
    return Value(array.dtype, array=array, name=name, shape=array.shape)


def operand(given: Any, dtype: Any) -> Value:
    """A list is a shape or some axes. A number or an array takes `dtype`."""
    if isinstance(given, Value):
        return given
    if isinstance(given, Varying):
        return cast(given.value(), dtype)
    if not isinstance(given, (list, tuple)):
        return constant(given, dtype)
    units = [length.unit for length in given if isinstance(length, Varying)]
    if not units:
        return constant(given, INT64)
    scales = [length.scale if isinstance(length, Varying) else 0 for length in given]
    offsets = [length.offset if isinstance(length, Varying) else length for length in given]
    return op("Add", op("Mul", units[0], scales), offsets)


def ops(kind: str, dtypes: Sequence[Any], *inputs: Any, **attributes: Any) -> list[Value]:
    """An operator with outputs of these types. Numbers take the type of its first value."""
    like = next((each.dtype for each in inputs if isinstance(each, Value)), dtypes[0])
    call = Call(kind, [None if x is None else operand(x, like) for x in inputs], attributes)
    call.outputs = [Value(np.dtype(dtype), call) for dtype in dtypes]
    return call.outputs


def op(kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Value:
    """An operator with one output, by default of the type of its first value."""
    if dtype is None:
        first = next(each for each in inputs if isinstance(each, Value))
        dtype = BOOL if kind in _PREDICATES else first.dtype
    return ops(kind, [dtype], *inputs, **attributes)[0]


def product(lengths: Iterable[Any]) -> Any:
    return functools.reduce(operator.mul, lengths, 1)


def cast(x: Value, dtype: Any) -> Value:
    if x.dtype == dtype:
        return x
    if x.array is not None:
        return constant(x.array, dtype, x.name)
    result = op("Cast", x, dtype=dtype, to=np.dtype(dtype))
    result.shape = x.shape
    return result


def real(x: Value) -> Value:
    """In float32 or float64."""
    return x if x.dtype == np.float64 else cast(x, FLOAT32)


def floating(x: Value) -> Value:
    return x if x.dtype.kind == "f" else cast(x, FLOAT32)


def numeric(x: Value) -> Value:
    """Runtimes have little arithmetic for types of one byte."""
    return cast(x, INT32) if x.dtype.itemsize == 1 else x


def reshape(x: Value, shape: Sequence[Any]) -> Value:
    shape = tuple(shape)
    varying = [length for length in shape if isinstance(length, Varying)]
    if x.shape == shape:
        return x
    if x.array is not None and not varying:
        return constant(x.array.reshape(shape), name=x.name)
    if 0 in shape:
        return op("Reshape", x, shape, allowzero=1)
    if len(varying) == 1 and -1 not in shape:
        shape = tuple(-1 if length in varying else length for length in shape)
    return op("Reshape", x, shape)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = list(order)
    if order == sorted(order):
        return x
    if x.array is not None:
        return constant(x.array.transpose(order), name=x.name)
    result = op("Transpose", x, perm=order)
    result.shape = x.shape and tuple(x.shape[axis] for axis in order)
    return result


def move_axis(x: Value, source: int, target: int, rank: int) -> Value:
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(target % rank, source % rank)
    return transpose(x, order)


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    if all(part.array is not None for part in parts):
        return constant(np.concatenate([part.array for part in parts], axis))
    return op("Concat", *parts, axis=axis)


def narrow(x: Value, axis: int, start: Any, end: Any = END) -> Value:
    return op("Slice", x, [start], [end], [axis])


def take(x: Value, index: Any, axis: int) -> Value:
    return op("Gather", x, operand(index, INT64), axis=axis)


def unsqueeze(x: Value, *axes: int) -> Value:
    return op("Unsqueeze", x, axes)


def filled(value: Any, shape: Sequence[Any], dtype: Any) -> Value:
    return op("Expand", constant(value, dtype), shape)


def iota(length: Any) -> Value:
    """0, 1, 2 and so on, in int64."""
    if isinstance(length, Varying):
        return op("Range", 0, length.value(), 1)
    return constant(np.arange(length), INT64)


def where(condition: Value, chosen: Any, other: Any) -> Value:
    """One of the two may be a number."""
    dtype = next(each.dtype for each in (chosen, other) if isinstance(each, Value))
    chosen, other = (numeric(operand(each, dtype)) for each in (chosen, other))
    return cast(op("Where", condition, chosen, other, dtype=chosen.dtype), dtype)
