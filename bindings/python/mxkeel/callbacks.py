"""Keeps the exceptions that Python would drop: those in ctypes callbacks and in finalizers."""

from __future__ import annotations

import functools
import itertools
import operator
import re
import sys
from collections.abc import Callable
from typing import Any

_PENDING: dict[int, BaseException] = {}
"""Exceptions on their way from a callback, through the library's error message, to its caller."""
_NUMBERS = itertools.count()
_MENTION = re.compile(r"\[Python exception (\d+)\]")


def adapt(mx: Any) -> None:
    base = mx.base
    _relay(base, sys.modules["mxnet.kvstore.kvstore"], "_updater_wrapper")
    for module in ("mxnet.executor", "mxnet._ctypes.ndarray"):
        _relay(base, sys.modules[module], "_monitor_callback_wrapper")
    last_error = base.get_last_ffi_error

    def last_error_or_its_cause() -> BaseException:
        error = last_error()
        mention = _MENTION.search(str(error))
        return _PENDING.pop(int(mention[1]), error) if mention else error

    base.get_last_ffi_error = last_error_or_its_cause
    arrays, library = sys.modules["mxnet._ctypes.ndarray"], base._LIB
    _free_without_python(arrays.NDArrayBase, library.MXNDArrayFree)
    _free_without_python(arrays.CachedOp, library.MXFreeCachedOp)
    _free_without_python(sys.modules["mxnet._ctypes.symbol"].SymbolBase, library.NNSymbolFree)
    _free_without_python(mx.executor.Executor, library.MXExecutorFree)


def _relay(base: Any, module: Any, name: str) -> None:
    """Makes the callbacks that this function of the frontend wraps fail the calls they serve."""
    wrap = getattr(module, name)

    def guarded(callback: Callable[..., None], *arguments: Any) -> None:
        try:
            callback(*arguments)
        except BaseException as error:
            number = next(_NUMBERS)
            _PENDING[number] = error
            base._LIB.NNAPISetLastError(f"[Python exception {number}]".encode())

    setattr(module, name, lambda callback: functools.partial(guarded, wrap(callback)))


def _free_without_python(owner: Any, free: Any) -> None:
    """Python drops a Ctrl-C that it meets in `__del__`, where a training loop spends some of its
    time. This one has no Python code to meet it in: it is the C function, bound to the object.
    """
    owner._as_parameter_ = property(operator.attrgetter("handle"))
    owner.__del__ = property(functools.partial(functools.partial, free))
