"""Which library is under test. Importing this module does not import mxnet.

MXKEEL_TEST_LIBRARY names the library; the default is target/debug/libmxnet.so. The value `stock`
rehearses the tests on MXNet 1.9.1 itself, to try out rows for an operator that is not written yet.
"""

import ctypes
import enum
import os
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parents[1]
ROOT = TESTS.parent
_SETTING = os.environ.get("MXKEEL_TEST_LIBRARY", str(ROOT / "target/debug/libmxnet.so"))
REHEARSAL = _SETTING == "stock"
PATH = Path(_SETTING).resolve()
STOCK_PYTHON = os.environ.get("MXKEEL_TEST_STOCK_PYTHON")
"""The oracle's, if the tests run on a numpy that the frontend needs the package for."""

# 1.9.1's plain kernels define its behaviour. Its oneDNN ones fail now and then on other types than
# float32 (`Flatten` of float16, for one).
STOCK_ENVIRONMENT = {"MXNET_MKLDNN_ENABLED": "0", "OMP_NUM_THREADS": "1"}


def environment():
    """The variables that make the frontend load the library under test."""
    if REHEARSAL:
        return STOCK_ENVIRONMENT
    if not PATH.is_file():
        raise FileNotFoundError(f"{PATH} does not exist: run `cargo build`")
    return {"MXNET_LIBRARY_PATH": str(PATH), "MXKEEL_LIBRARY": str(PATH)}


def c_api():
    """The `ctypes` library that the frontend of this process has loaded."""
    from mxnet.base import _LIB

    return _LIB


def loaded_path():
    return c_api()._name


def assert_loaded(*, ours):
    """The frontend falls back to the stock library with only a warning, so every process asks."""
    if hasattr(c_api(), "MXKeelGetLastErrorKind") != ours:
        raise RuntimeError(f"wanted {'mxkeel' if ours else 'MXNet'} but loaded {loaded_path()}")


def call(function, *arguments):
    """Calls a C function by name, and raises its error as the frontend would."""
    from mxnet.base import check_call

    check_call(getattr(c_api(), function)(*arguments))


class Support(enum.IntFlag):
    BUILT = 1
    GRADIENT = 2
    GPU = 4


def support(operator):
    if REHEARSAL:
        return Support.BUILT | Support.GRADIENT
    flags = ctypes.c_int()
    call("MXKeelGetOperatorSupport", operator.encode(), ctypes.byref(flags))
    return Support(flags.value)


def operator_names():
    """Every registered name, aliases included, less the internal `_backward_*` operators."""
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    call("MXListAllOpNames", ctypes.byref(count), ctypes.byref(names))
    decoded = (name.decode() for name in names[: count.value])
    return sorted(name for name in decoded if not name.startswith("_backward_"))


def operator_handle(operator):
    handle = ctypes.c_void_p()
    call("NNGetOpHandle", operator.encode(), ctypes.byref(handle))
    return handle


class Signature(NamedTuple):
    name: str
    """The operator's own name, even if it was looked up by an alias."""
    arguments: list[tuple[str, str]]
    """Each argument's name and type string; the latter holds the default."""
    key_var_num_args: str


def signature(operator):
    name, description, key, result = (ctypes.c_char_p() for _ in range(4))
    names, types, descriptions = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    count = ctypes.c_uint()
    results = (name, description, count, names, types, descriptions, key, result)
    call("MXSymbolGetAtomicSymbolInfo", operator_handle(operator), *map(ctypes.byref, results))
    arguments = [(names[i].decode(), types[i].decode()) for i in range(count.value)]
    return Signature(name.value.decode(), arguments, key.value.decode())


def signatures():
    return {name: signature(name) for name in operator_names()}
