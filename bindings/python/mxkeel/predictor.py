"""Inference with a saved model."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int, c_uint32, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .array import DTYPES, dtype_code, load
from .library import CPU, Device, Handle, c_array, call, get, named_shapes, text, texts
from .model_graph import Graph
from .model_labels import optional
from .model_layers import layers, select

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


class TensorInfo(NamedTuple):
    """An input or an output. What depends on the first call is None until then."""

    name: str
    shape: tuple[int, ...] | None
    dtype: np.dtype[Any] | None


class Predictor:
    """A model's `-symbol.json` and `.params` files, ready to be called.

    `inputs` gives each input's first shape; a call may bring others. Without it, the inputs are the
    variables that the file lacks, except labels and begin states. They are float32 unless `dtypes`
    says otherwise. `outputs` names inner layers to return in place of the model's own outputs.
    Threads take turns; `copy.copy` gives one more that shares the weights.
    """

    def __init__(
        self,
        symbol: str | os.PathLike[str] | Graph,
        parameters: str | os.PathLike[str] | None,
        inputs: Mapping[str, tuple[int, ...]] | None = None,
        *,
        dtypes: Mapping[str, DTypeLike] | None = None,
        device: Device = CPU,
        outputs: str | Sequence[str] | None = None,
    ) -> None:
        whole = self._whole = symbol if isinstance(symbol, Graph) else Graph.load(symbol)
        wanted = [outputs] if isinstance(outputs, str) else outputs
        part = self._graph = whole if wanted is None else select(whole, wanted)
        self._weights = None if parameters is None else Path(parameters).read_bytes()
        if len(self._weights or b"") >= 2**31:
            raise ValueError(f"{parameters} is too large: the predict API takes less than 2 GiB")
        names = _open_variables(whole, parameters) if inputs is None else list(inputs)
        self._unused = {*whole.variables()} - {*part.variables()}
        self._input_names = [name for name in names if name not in self._unused]
        self._output_names = part.names("Outputs")
        types = {**dict.fromkeys(names, "float32"), **(dtypes or {})}
        self._dtypes = {name: DTYPES[dtype_code(dtype)] for name, dtype in types.items()}
        self._device, self._lock = device, threading.Lock()
        self._handle: Handle | None = None
        self._shapes: dict[str, tuple[int, ...]] = {}
        if inputs is not None:
            self._bind({name: tuple(inputs[name]) for name in self._input_names})

    @property
    def inputs(self) -> list[TensorInfo]:
        """What a call takes, with the latest shapes."""
        shapes = self._shapes
        return [
            TensorInfo(name, shapes.get(name), self._dtypes[name]) for name in self._input_names
        ]

    @property
    def outputs(self) -> list[TensorInfo]:
        """What a call returns, in order, with the latest shapes."""
        with self._lock:
            return [self._describe(index) for index in range(len(self._output_names))]

    @property
    def layers(self) -> list[str]:
        """The names that `outputs=` takes, in the order in which they are computed."""
        return [name for name, _ in layers(self._whole)]

    def __call__(self, /, **inputs: ArrayLike) -> list[NDArray[Any]]:
        """Returns the outputs. After any error, the next call works."""
        if inputs.keys() - self._unused != {*self._input_names}:
            raise TypeError(f"the inputs are {self._input_names}, not {[*inputs]}")
        arrays = {
            name: np.asarray(inputs[name], self._dtypes[name], order="C")
            for name in self._input_names
        }
        shapes = {name: array.shape for name, array in arrays.items()}
        with self._lock:
            if self._handle is None or shapes != self._shapes:
                self._bind(shapes)
            for name, array in arrays.items():
                call("MXPredSetInput", self._handle, text(name), array.ctypes, c_uint32(array.size))
            call("MXPredForward", self._handle)
            return [self._output(index) for index in range(len(self._output_names))]

    def __copy__(self) -> Predictor:
        twin = object.__new__(type(self))
        with self._lock:
            vars(twin).update(vars(self), _lock=threading.Lock())
            if self._handle is not None:
                twin._bind(self._shapes)
        return twin

    def _bind(self, shapes: dict[str, tuple[int, ...]]) -> None:
        layout = named_shapes(shapes, c_uint32)
        with self._graph.shape_mode() if self._graph.is_numpy else contextlib.nullcontext():
            if self._handle is None:
                codes = c_array(c_int, map(dtype_code, self._dtypes.values()))
                weights = self._weights, len(self._weights or b"")
                model = text(self._graph.json()), *weights, *self._device
                types = len(codes), texts(self._dtypes), codes
                handle = get(c_void_p, "MXPredCreateEx", *model, *layout, *types)
            else:
                handle = get(c_void_p, "MXPredReshape", *layout, self._handle)
        # The library has its own copy of the weights now.
        self._handle, self._shapes, self._weights = Handle(handle, "MXPredFree"), shapes, None

    def _describe(self, index: int) -> TensorInfo:
        if self._handle is None:
            return TensorInfo(self._output_names[index], None, None)
        return TensorInfo(self._output_names[index], *self._layout(index))

    def _layout(self, index: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        dims, rank = ctypes.POINTER(c_uint32)(), c_uint32()
        call("MXPredGetOutputShape", self._handle, index, byref(dims), byref(rank))
        dtype = DTYPES[get(c_int, "MXPredGetOutputType", self._handle, index)]
        return tuple(dims[: rank.value]), dtype

    def _output(self, index: int) -> NDArray[Any]:
        result = np.empty(*self._layout(index))
        call("MXPredGetOutput", self._handle, index, result.ctypes, c_uint32(result.size))
        return result


def _open_variables(graph: Graph, parameters: str | os.PathLike[str] | None) -> list[str]:
    stored = {} if parameters is None else load(parameters)
    absent = [x for x in graph.variables() if not {x, f"arg:{x}", f"aux:{x}"} & stored.keys()]
    # A predictor doesn't look into subgraphs for labels and begin states.
    defaults = set(optional(graph, absent, is_deep=False))
    return [name for name in absent if name not in defaults]
