"""mxkeel: a libmxnet.so that never takes its process down.

`activate()` makes the stock `mxnet` package use it. `Array`, `ops` and `Predictor` need only numpy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .activation import activate
from .errors import MXNetError, OutOfMemoryError
from .paths import include_path, library_path

if TYPE_CHECKING:
    from .array import Array, invoke, load, ops, save
    from .headers import cdef
    from .library import Device, cpu, gpu
    from .memory import (
        MemoryStatistics,
        empty_cache,
        keep_memory_history,
        memory_snapshot,
        memory_statistics,
        reset_peak_memory,
        set_memory_limit,
    )
    from .predictor import Predictor

__all__ = [
    "Array",
    "Device",
    "MXNetError",
    "MemoryStatistics",
    "OutOfMemoryError",
    "Predictor",
    "activate",
    "cdef",
    "cpu",
    "empty_cache",
    "gpu",
    "include_path",
    "invoke",
    "keep_memory_history",
    "library_path",
    "load",
    "memory_snapshot",
    "memory_statistics",
    "ops",
    "reset_peak_memory",
    "save",
    "set_memory_limit",
]


def __getattr__(name: str) -> Any:
    """Every child of an activated program imports this package, so the rest loads on first use."""
    for module_name in (
        ("headers", "library", "memory", "array", "predictor") if name in __all__ else ()
    ):
        module = importlib.import_module(f"{__name__}.{module_name}")
        if name in vars(module):
            globals()[name] = vars(module)[name]
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
