"""Gives a newer numpy or Python back the names that MXNet's frontend reads, for the GPU bundle."""

import importlib.util
import sys
import types
from typing import Any, NoReturn

import numpy
from packaging.version import Version

_REPLACED: dict[str, Any] = {
    "bool": bool,
    "int": int,
    "float": float,
    "object": object,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "Inf": numpy.inf,
    "PINF": numpy.inf,
    "NINF": -numpy.inf,
    "NAN": numpy.nan,
    "NaN": numpy.nan,
    "alltrue": numpy.all,
    "sometrue": numpy.any,
    "cumproduct": numpy.cumprod,
    "product": numpy.prod,
    "round_": numpy.round,
}

# The frontend only passes these on as its own, and no test calls them.
_REMOVED = "in1d mirr msort npv pmt ppmt pv rate trapz row_stack"


def _removed(*_arguments: object, **_keywords: object) -> NoReturn:
    raise NotImplementedError(f"numpy {numpy.__version__} no longer has this function")


for _name, _value in (dict.fromkeys(_REMOVED.split(), _removed) | _REPLACED).items():
    vars(numpy).setdefault(_name, _value)

if importlib.util.find_spec("distutils") is None:
    for _name in ("distutils", "distutils.version"):
        sys.modules[_name] = types.ModuleType(_name)
    vars(sys.modules["distutils.version"]).update(LooseVersion=Version, StrictVersion=Version)
