"""Adapts the stock `mxnet` package, as it is imported, to this library and newer numpy and Python.

Only the frontend's own modules see the old names: they import through `_import`. No file
changes, and neither does the `numpy` of the program.
"""

from __future__ import annotations

import builtins
import functools
import math
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from . import callbacks, distributed, errors, training


class _Overlay(ModuleType):
    """A module with some names added or replaced."""

    def __init__(self, module: ModuleType, names: dict[str, Any]) -> None:
        super().__init__(module.__name__)
        vars(self).update(vars(module), **names)
        vars(self)["__getattr__"] = functools.partial(getattr, module)


def _removed(name: str) -> Callable[..., Any]:
    def function(*_arguments: Any, **_keywords: Any) -> Any:
        raise NotImplementedError(f"this version of numpy has no function {name}")

    function.__name__ = name
    return function


def _wrapping_array(values: Any, dtype: Any = None, **keywords: Any) -> Any:
    """numpy 2 refuses a Python integer that the type can't hold, such as -1 for uint8."""
    import numpy as np

    try:
        return np.array(values, dtype, **keywords)
    except OverflowError:
        return np.array(values, **keywords).astype(dtype)


@functools.lru_cache(maxsize=None)
def _numpy() -> ModuleType:
    import numpy as np

    names: dict[str, Any] = {
        "Inf": math.inf,
        "PINF": math.inf,
        "NINF": -math.inf,
        "NaN": math.nan,
        "NAN": math.nan,
        "PZERO": 0.0,
        "NZERO": -0.0,
        "alltrue": np.all,
        "sometrue": np.any,
        "product": np.prod,
        "round_": np.round,
        "compat": SimpleNamespace(long=int, basestring=str),
        "in1d": lambda first, *rest, **keywords: np.isin(first, *rest, **keywords).reshape(-1),
        "msort": lambda array: np.sort(array, axis=0),
        "trapz": vars(np).get("trapezoid"),
        "fix": np.trunc,
    }
    names.update((name, _removed(name)) for name in ("mirr", "npv", "pmt", "ppmt", "pv", "rate"))
    wrapping = {"array": _wrapping_array} if _version(np.__version__) >= (2,) else {}
    missing = {name: value for name, value in names.items() if name not in vars(np)}
    return _Overlay(np, {**missing, **wrapping, "bool": bool, "int": int, "float": float})


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def _import(
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    if (name, level) == ("distutils.version", 0):
        return SimpleNamespace(LooseVersion=_version, StrictVersion=_version)
    module = builtins.__import__(name, globals, locals, fromlist, level)
    return _numpy() if module.__name__ == "numpy" else module


def prepare(module: ModuleType) -> None:
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}


def finish(module: ModuleType) -> None:
    if module.__name__ == "mxnet.base":
        adopt(module)
        _spell_numbers_plainly(vars(module))
    elif module.__name__ == "mxnet.gluon.data.dataloader" and sys.version_info >= (3, 14):
        _keep_forking(vars(module))
    elif module.__name__ == "mxnet.recordio" and not hasattr(_numpy().ndarray, "tostring"):
        _restore_tostring(vars(module))
    elif module.__name__ == "mxnet.numpy.multiarray":
        # numpy 2 answers with named tuples, which the frontend can't rebuild.
        convert = module._as_mx_np_array
        vars(module)["_as_mx_np_array"] = lambda value, ctx=None: convert(
            tuple(value) if isinstance(value, tuple) else value, ctx
        )
    elif module.__name__ == "mxnet.ndarray.ndarray":
        # An array stands for its type, as in `x.astype(y)`. Its `dtype` is too loose for numpy 2.4.
        module.NDArray.__numpy_dtype__ = property(lambda array: _numpy().dtype(array.dtype))
    elif module.__name__ == "mxnet":
        protect(module)


@functools.lru_cache(maxsize=None)
def protect(mx: ModuleType) -> None:
    """Keeps the parts of the failure contract that lie in the frontend's Python code."""
    callbacks.adapt(mx)
    training.adapt(mx)
    distributed.adapt(mx)


def adopt(base: ModuleType) -> None:
    """Checks which library `mxnet.base` has loaded, and teaches it the library's exceptions."""
    if not hasattr(base._LIB, "MXKeelGetLastErrorKind"):
        raise RuntimeError(
            f"the stock MXNet library is already loaded, from {base._LIB._name}; call "
            "mxkeel.activate() before anything imports mxnet, or use `mxkeel run`"
        )
    errors.MXNetError.__bases__ = (base.MXNetError,)
    base.register_error(errors.OutOfMemoryError)


_SCALAR = re.compile(r"\bnp\.(?:(?:u?int|float)\d+\(([^()]*)\)|(True|False)_)")


def _spell_numbers_plainly(base: dict[str, Any]) -> None:
    """Parameters reach the library as text, and numpy 2 prints a tuple as `(np.int64(3),)`."""
    if _version(_numpy().__version__) < (2,):
        return
    one, many, numbers = base["c_str"], base["c_str_array"], base["c_array"]

    def plain(text: str) -> str:
        return _SCALAR.sub(r"\1\2", text) if "np." in text and text[0] in "([" else text

    def array_of(kind: Any, values: Any) -> Any:
        try:
            return numbers(kind, values)
        except TypeError:
            # Nor does numpy 2.4 take an array of one element for a number.
            return numbers(kind, [_numpy().asarray(value).item() for value in values])

    base["c_array"] = array_of
    base["c_str"] = lambda text: one(plain(text))
    base["c_str_array"] = lambda texts: many([plain(text) for text in texts])


def _restore_tostring(recordio: dict[str, Any]) -> None:
    """`pack` calls it on its labels, and `pack_img` on what OpenCV has encoded."""
    np, opencv = _numpy(), recordio["cv2"]
    old = type("ndarray", (np.ndarray,), {"tostring": np.ndarray.tobytes})

    def encode(*arguments: Any) -> tuple[bool, Any]:
        is_done, encoded = opencv.imencode(*arguments)
        return is_done, np.asarray(encoded).view(old)

    recordio["np"] = _Overlay(np, {"asarray": lambda *a, **k: np.asarray(*a, **k).view(old)})
    recordio["cv2"] = opencv and _Overlay(opencv, {"imencode": encode})


def _keep_forking(loader: dict[str, Any]) -> None:
    """Programs count on DataLoader's workers being forked, the default until Python 3.14."""
    processes = loader["multiprocessing"]
    # Merely making a lock fixes the default, so this is the last moment to tell a choice from it.
    if processes.get_start_method(allow_none=True) is None:

        def pool(*arguments: Any, **keywords: Any) -> Any:
            is_spawned = processes.get_start_method(allow_none=True) == "spawn"
            context = processes.get_context("spawn" if is_spawned else "fork")
            return context.Pool(*arguments, **keywords)

        loader["multiprocessing"] = _Overlay(processes, {"Pool": pool})
