"""Calls into libmxnet.so."""

from __future__ import annotations

import ctypes
import functools
import json
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from .errors import MXNetError, OutOfMemoryError
from .paths import library_path

_EXCEPTIONS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (OutOfMemoryError, NotImplementedError, ValueError, TypeError, IndexError)
}


class Device(NamedTuple):
    """The C API's codes for a kind of device and its number."""

    kind: int
    id: int

    def __repr__(self) -> str:
        return f"{'gpu' if self.kind == 2 else 'cpu'}({self.id})"


def cpu(id: int = 0) -> Device:
    return Device(1, id)


def gpu(id: int = 0) -> Device:
    return Device(2, id)


CPU = cpu()


@functools.lru_cache(maxsize=None)
def loaded() -> ctypes.CDLL:
    library = ctypes.CDLL(str(library_path()))
    if not hasattr(library, "MXKeelGetLastErrorKind"):
        raise RuntimeError(f"{library_path()} is not mxkeel's library")
    library.MXGetLastError.restype = ctypes.c_char_p
    return library


def call(function: str, *arguments: Any) -> None:
    """Calls a C function by name, and raises its error."""
    if getattr(loaded(), function)(*arguments) != 0:
        kind, _, text = loaded().MXGetLastError().decode(errors="replace").partition(": ")
        raise _EXCEPTIONS.get(kind, MXNetError)(text)


def get(kind: type[Any], function: str, *arguments: Any) -> Any:
    """The value that a C function gives through its last argument."""
    result = kind()
    call(function, *arguments, ctypes.byref(result))
    return result.value


def get_json(function: str, *arguments: object) -> Any:
    return json.loads(get(ctypes.c_char_p, function, *arguments))


def text(value: object) -> bytes:
    encoded = str(value).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise ValueError(f"{value!r} has a zero byte")
    return encoded


def c_array(kind: type[Any], items: Iterable[Any]) -> ctypes.Array[Any]:
    listed = list(items)
    array: ctypes.Array[Any] = (kind * len(listed))(*listed)
    if kind not in (ctypes.c_char_p, ctypes.c_void_p) and list(array) != listed:
        raise ValueError(f"one of {listed} is out of range")
    return array


def texts(values: Iterable[object]) -> ctypes.Array[Any]:
    return c_array(ctypes.c_char_p, map(text, values))


def named_shapes(shapes: dict[str, tuple[int, ...]], kind: type[Any]) -> tuple[Any, ...]:
    """The four arguments that give the C API some inputs' shapes."""
    starts = [0]
    for shape in shapes.values():
        starts.append(starts[-1] + len(shape))
    dims = [dim for shape in shapes.values() for dim in shape]
    return len(shapes), texts(shapes), c_array(ctypes.c_uint32, starts), c_array(kind, dims)


class Handle:
    """Owns a handle, which it frees once nothing refers to it. ctypes passes it as a pointer."""

    def __init__(self, value: int, free: str) -> None:
        self._as_parameter_ = ctypes.c_void_p(value)
        weakref.finalize(self, getattr(loaded(), free), self._as_parameter_).atexit = False
