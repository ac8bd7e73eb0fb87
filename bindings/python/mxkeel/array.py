"""Arrays, and operators by name."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from .library import CPU, Device, Handle, c_array, call, get, text, texts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

DTYPES = [
    np.dtype(name)
    for name in ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
]
"""By the C API's codes."""


def dtype_code(dtype: DTypeLike) -> int:
    if np.dtype(dtype) not in DTYPES:
        raise TypeError(f"the element type {np.dtype(dtype)} is not one of {[*map(str, DTYPES)]}")
    return DTYPES.index(np.dtype(dtype))


class Array:
    """An array in the library's memory. A numpy array keeps its type, and a list is float32."""

    def __init__(
        self, values: ArrayLike, dtype: DTypeLike | None = None, device: Device = CPU
    ) -> None:
        dtype = getattr(values, "dtype", "float32") if dtype is None else dtype
        source = np.asarray(values, dtype, order="C")
        layout = c_array(c_int64, source.shape), source.ndim, *device, 0, dtype_code(source.dtype)
        self._handle = Handle(get(c_void_p, "MXNDArrayCreateEx64", *layout), "MXNDArrayFree")
        call("MXNDArraySyncCopyFromCPU", self._handle, source.ctypes, c_size_t(source.size))

    @classmethod
    def _owning(cls, handle: int) -> Array:
        array = cls.__new__(cls)
        array._handle = Handle(handle, "MXNDArrayFree")
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        rank, dims = c_int(), ctypes.POINTER(c_int64)()
        call("MXNDArrayGetShapeEx64", self._handle, byref(rank), byref(dims))
        return tuple(dims[: rank.value])

    @property
    def dtype(self) -> np.dtype[Any]:
        code: int = get(c_int, "MXNDArrayGetDType", self._handle)
        return DTYPES[code]

    @property
    def device(self) -> Device:
        kind, number = c_int(), c_int()
        call("MXNDArrayGetContext", self._handle, byref(kind), byref(number))
        return Device(kind.value, number.value)

    def numpy(self) -> NDArray[Any]:
        """A copy of the elements."""
        is_sparse = get(c_int, "MXNDArrayGetStorageType", self._handle) > 0
        dense = invoke("cast_storage", self, stype="default")[0] if is_sparse else self
        result = np.empty(self.shape, self.dtype)
        call("MXNDArraySyncCopyToCPU", dense._handle, result.ctypes, c_size_t(result.size))
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the elements of an Array can only be copied")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Array {self.dtype} {self.shape} on {self.device}>"


def _as_arrays(values: Iterable[Array | ArrayLike]) -> list[Array]:
    return [each if isinstance(each, Array) else Array(each) for each in values]


def _handles(arrays: Iterable[Array]) -> ctypes.Array[Any]:
    return c_array(c_void_p, (array._handle._as_parameter_ for array in arrays))


def _spelled(value: object) -> object:
    if isinstance(value, (tuple, list)):
        return f"({','.join(map(str, value))})"
    return np.dtype(value).name if isinstance(value, (type, np.dtype)) else value


def invoke(
    operator: str,
    /,
    *inputs: Array | ArrayLike,
    out: Array | Sequence[Array] = (),
    **parameters: object,
) -> list[Array]:
    """Runs an operator, and returns its outputs. They are written to `out`, if that is given."""
    arrays = _as_arrays(inputs)
    targets = [out] if isinstance(out, Array) else list(out)
    count, outputs = c_int(len(targets)), ctypes.POINTER(c_void_p)()
    if targets:
        outputs = ctypes.cast(_handles(targets), ctypes.POINTER(c_void_p))
    call(
        "MXImperativeInvoke",
        c_void_p(get(c_void_p, "NNGetOpHandle", text(operator))),
        *(len(arrays), _handles(arrays), byref(count), byref(outputs)),
        *(len(parameters), texts(parameters), texts(map(_spelled, parameters.values()))),
    )
    return targets or [Array._owning(handle) for handle in outputs[: count.value]]


class _Operators:
    """`ops.dot(a, b, transpose_b=True)` is that operator's output, or a list of several."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return functools.partial(self._call, name)

    @staticmethod
    def _call(name: str, /, *inputs: Any, **parameters: Any) -> Any:
        outputs = invoke(name, *inputs, **parameters)
        return outputs[0] if len(outputs) == 1 else outputs


ops = _Operators()


def load(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Reads a .params file. Arrays without names get "0", "1" and so on."""
    count, handles = c_uint32(), ctypes.POINTER(c_void_p)()
    named, names = c_uint32(), ctypes.POINTER(c_char_p)()
    call("MXNDArrayLoad", text(os.fspath(path)), *map(byref, (count, handles, named, names)))
    keys = [name.decode() for name in names[: named.value]] or map(str, range(count.value))
    return dict(zip(keys, [Array._owning(handle) for handle in handles[: count.value]]))


def save(path: str | os.PathLike[str], arrays: Mapping[str, Array | ArrayLike]) -> None:
    """Writes a .params file. A numpy array keeps its type, and a list is float32."""
    if not hasattr(arrays, "values"):
        raise TypeError(f"arrays is a {type(arrays).__name__}, but must map names to arrays")
    held = _as_arrays(arrays.values())
    call("MXNDArraySave", text(os.fspath(path)), len(held), _handles(held), texts(arrays))
