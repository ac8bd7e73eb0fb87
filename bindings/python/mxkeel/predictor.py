"""Inference with a saved model."""

from __future__ import annotations

import ctypes
import json
import os
import threading
from collections.abc import Mapping
from ctypes import byref, c_int, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .array import DTYPES, dtype_code
from .library import CPU, Device, Handle, c_array, call, get, named_shapes, text, texts


class Predictor:
    """A model's `-symbol.json` and `.params` files, ready to be called.

    `inputs` gives each input's first shape; a call may bring others. Inputs are float32 unless
    `dtypes` says otherwise. Threads take turns; `copy.copy` gives one more that shares the weights.
    """

    def __init__(
        self,
        symbol: str | os.PathLike[str],
        parameters: str | os.PathLike[str] | None,
        inputs: Mapping[str, tuple[int, ...]],
        *,
        dtypes: Mapping[str, DTypeLike] | None = None,
        device: Device = CPU,
    ) -> None:
        graph = Path(symbol).read_bytes()
        weights = None if parameters is None else Path(parameters).read_bytes()
        size = len(weights or b"")
        if size >= 2**31:
            raise ValueError(f"{parameters} is too large: the predict API takes less than 2 GiB")
        self._shapes = {name: tuple(shape) for name, shape in inputs.items()}
        self._dtypes = dict.fromkeys(inputs, "float32") | dict(dtypes or {})
        codes = c_array(c_int, map(dtype_code, self._dtypes.values()))
        model = graph, weights, size, *device
        types = len(codes), texts(self._dtypes), codes
        handle = get(
            c_void_p, "MXPredCreateEx", *model, *named_shapes(self._shapes, c_uint32), *types
        )
        self._handle, self._lock = Handle(handle, "MXPredFree"), threading.Lock()
        self._output_count = len(json.loads(graph)["heads"])

    def __call__(self, /, **inputs: ArrayLike) -> list[NDArray[Any]]:
        """Returns the outputs. After any error, the next call works."""
        if inputs.keys() != self._shapes.keys():
            raise TypeError(f"the inputs are {[*self._shapes]}, not {[*inputs]}")
        arrays = {name: np.asarray(x, self._dtypes[name], order="C") for name, x in inputs.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        with self._lock:
            if shapes != self._shapes:
                self._handle, self._shapes = self._reshaped(shapes), shapes
            for name, array in arrays.items():
                call("MXPredSetInput", self._handle, text(name), array.ctypes, c_uint32(array.size))
            call("MXPredForward", self._handle)
            return [self._output(index) for index in range(self._output_count)]

    def __copy__(self) -> Predictor:
        twin = object.__new__(type(self))
        with self._lock:
            vars(twin).update(
                vars(self), _handle=self._reshaped(self._shapes), _lock=threading.Lock()
            )
        return twin

    def _reshaped(self, shapes: dict[str, tuple[int, ...]]) -> Handle:
        handle = get(c_void_p, "MXPredReshape", *named_shapes(shapes, c_uint32), self._handle)
        return Handle(handle, "MXPredFree")

    def _output(self, index: int) -> NDArray[Any]:
        dims, rank = ctypes.POINTER(c_uint32)(), c_uint32()
        call("MXPredGetOutputShape", self._handle, index, byref(dims), byref(rank))
        dtype = DTYPES[get(c_int, "MXPredGetOutputType", self._handle, index)]
        result = np.empty(dims[: rank.value], dtype)
        call("MXPredGetOutput", self._handle, index, result.ctypes, c_uint32(result.size))
        return result
