"""Runs graphs on one libmxnet.so, in a process of its own: `worker.py SOCKET LIBRARY`.

It is run by its path and imports neither mxkeel nor mxnet, so nothing else chooses the library.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import re
import resource
import signal
import socket
import statistics
import sys
import time
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

_DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]
_SET_PARENT_DEATH_SIGNAL = 1


class Refusal(Exception):
    """A C function returned an error."""


def _list(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


class Session:
    """One request's calls, and the handles that they made."""

    def __init__(self, library: ctypes.CDLL, device: tuple[int, int]) -> None:
        self.library, self.device = library, device
        self.handles: list[tuple[str, c_void_p]] = []

    def call(self, function: str, *arguments: Any) -> None:
        if getattr(self.library, function)(*arguments) != 0:
            raise Refusal(self.library.MXGetLastError().decode(errors="replace"))

    def get(self, kind: Any, function: str, *arguments: Any) -> Any:
        result = kind()
        self.call(function, *arguments, byref(result))
        return result.value

    def own(self, handle: int, kind: str = "NDArray") -> c_void_p:
        self.handles.append((f"MX{kind}Free", c_void_p(handle)))
        return self.handles[-1][1]

    def free(self) -> None:
        for function, handle in reversed(self.handles):
            getattr(self.library, function)(handle)

    def listed(self, kind: Any, function: str, handle: c_void_p) -> list[Any]:
        count, items = c_uint32(), POINTER(kind)()
        self.call(function, handle, byref(count), byref(items))
        return list(items[: count.value])

    def describe(self, array: c_void_p) -> tuple[list[int], str]:
        rank, dims = c_int(), POINTER(c_int)()
        self.call("MXNDArrayGetShapeEx", array, byref(rank), byref(dims))
        return dims[: max(rank.value, 0)], _DTYPES[self.get(c_int, "MXNDArrayGetDType", array)]

    def empty(self, shape: Sequence[int], dtype: str) -> c_void_p:
        layout = _list(c_uint32, shape), len(shape), *self.device, 0, _DTYPES.index(dtype)
        return self.own(self.get(c_void_p, "MXNDArrayCreateEx", *layout))

    def upload(self, values: Any) -> c_void_p:
        values = np.asarray(values, order="C")
        array = self.empty(values.shape, values.dtype.name)
        self.call("MXNDArraySyncCopyFromCPU", array, values.ctypes, c_size_t(values.size))
        return array

    def download(self, array: c_void_p) -> Any:
        if self.get(c_int, "MXNDArrayGetStorageType", array) > 0:
            operator = c_void_p(self.get(c_void_p, "NNGetOpHandle", b"cast_storage"))
            count, outputs = c_int(), POINTER(c_void_p)()
            arrays = 1, _list(c_void_p, [array]), byref(count), byref(outputs)
            to_dense = _list(c_char_p, [b"stype"]), _list(c_char_p, [b"default"])
            self.call("MXImperativeInvoke", operator, *arrays, 1, *to_dense)
            array = self.own(outputs[0])
        values = np.empty(*self.describe(array))
        self.call("MXNDArraySyncCopyToCPU", array, values.ctypes, c_size_t(values.size))
        return values

    def load(self, path: bytes) -> dict[str, c_void_p]:
        count, handles, named, names = (
            c_uint32(),
            POINTER(c_void_p)(),
            c_uint32(),
            POINTER(c_char_p)(),
        )
        self.call("MXNDArrayLoad", path, *map(byref, (count, handles, named, names)))
        keys = [re.sub("^(arg|aux):", "", name.decode()) for name in names[: named.value]]
        arrays = [self.own(handle) for handle in handles[: count.value]]
        return {key: self.placed(arrays[at]) for at, key in enumerate(keys)}

    def placed(self, array: c_void_p) -> c_void_p:
        kind, number = c_int(), c_int()
        self.call("MXNDArrayGetContext", array, byref(kind), byref(number))
        is_there = (kind.value, number.value) == self.device
        return array if is_there else self.upload(self.download(array))

    def bind(self, request: dict[str, Any]) -> tuple[c_void_p, list[c_void_p]]:
        """An executor, and the arrays that get the gradients."""
        self.get(c_int, "MXSetIsNumpyShape", int(request["is_numpy"]))
        symbol = self.own(self.get(c_void_p, "MXSymbolCreateFromJSON", request["graph"]), "Symbol")
        arrays = self.load(request["params"]) if request["params"] else {}
        while request["values"]:
            name, values = request["values"].popitem()
            arrays[name] = self.upload(values)
        gradients = {name: self.empty(*self.describe(arrays[name])) for name in request["wrt"]}
        arguments, states = (
            [name.decode() for name in self.listed(c_char_p, f"MXSymbolList{kind}", symbol)]
            for kind in ("Arguments", "AuxiliaryStates")
        )
        if missing := [name for name in arguments + states if name not in arrays]:
            raise Refusal(f"it wants a value for {missing[0]}")
        executor = self.get(
            *(c_void_p, "MXExecutorBindEX", symbol, *self.device, 0, None, None, None),
            *(len(arguments), _list(c_void_p, [arrays[name] for name in arguments])),
            _list(c_void_p, [gradients.get(name) for name in arguments]),
            _list(c_uint32, [name in gradients for name in arguments]),
            *(len(states), _list(c_void_p, [arrays[name] for name in states]), None),
        )
        return self.own(executor, "Executor"), list(gradients.values())

    def outputs(self, executor: c_void_p) -> list[c_void_p]:
        return [self.own(each) for each in self.listed(c_void_p, "MXExecutorOutputs", executor)]

    def head_gradient(self, output: c_void_p, seed: list[int], is_wanted: bool) -> c_void_p:
        """Random, since with ones the gradient of a softmax or a normalization is zero."""
        shape, dtype = self.describe(output)
        if not is_wanted or "float" not in dtype:
            return self.upload(np.zeros(shape, dtype))
        return self.upload(np.random.default_rng(seed).standard_normal(shape).astype(dtype))

    def run(self, request: dict[str, Any]) -> dict[str, Any]:
        executor, gradients = self.bind(request)
        heads: list[c_void_p] = []
        times: list[float] = []
        # The first pass also prepares the graph, so it counts only if another would take long.
        limits = [np.inf, 10 * request["seconds"], *[request["seconds"]] * 200, 0]
        while sum(times) < limits[len(times)]:
            self.call("MXRandomSeed", request["seed"])
            start = time.perf_counter()
            self.call("MXExecutorForward", executor, int(request["is_training"]))
            if gradients:
                heads = heads or [
                    self.head_gradient(output, [request["seed"], at], at < request["heads"])
                    for at, output in enumerate(self.outputs(executor))
                ]
                self.call("MXExecutorBackwardEx", executor, len(heads), _list(c_void_p, heads), 1)
            self.call("MXNDArrayWaitAll")
            times.append(time.perf_counter() - start)
        # `getrusage` would count what the parent held when it forked.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(errors="replace"))
        is_gpu, statistic = self.device[0] == 2, ("MXKeelGetStatistic", *self.device, b"peak_bytes")
        return {
            "outputs": [self.download(output) for output in self.outputs(executor)],
            "gradients": [self.download(gradient) for gradient in gradients],
            "seconds": statistics.median(times[1:] or times),
            "runs": len(times) - 1,
            "peak": 1024 * int(peak[1]) if peak else 0,
            "gpu_peak": self.get(c_uint64, *statistic) if is_gpu else 0,
        }


def _open(path: str) -> tuple[ctypes.CDLL, dict[str, Any]]:
    library, version = ctypes.CDLL(path), c_int()
    library.MXGetLastError.restype = c_char_p
    library.MXGetVersion(byref(version))
    # The stock library registers its older operators, such as SliceChannel, only now.
    library.MXListAllOpNames(byref(c_uint32()), byref(POINTER(c_char_p)()))
    # A preloaded library would answer the calls that this one makes to itself.
    is_ours = any(hasattr(each, "MXKeelGetLastErrorKind") for each in (library, ctypes.CDLL(None)))
    return library, {"is_mxkeel": is_ours, "version": version.value}


def main(descriptor: str, path: str) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    stream = socket.socket(fileno=int(descriptor)).makefile("rwb")
    try:
        library, reply = _open(path)
    except (OSError, AttributeError) as error:
        reply = {"error": str(error)}
    while True:
        pickle.dump(reply, stream, pickle.HIGHEST_PROTOCOL)
        stream.flush()
        reply = {}
        try:
            request = pickle.load(stream)
        except EOFError:
            # The stock library sometimes hangs as it unloads.
            os._exit(0)
        session = Session(library, request["device"])
        try:
            reply = session.run(request)
            session.free()
        except Refusal as error:
            reply = {"error": str(error)}


if __name__ == "__main__":
    main(*sys.argv[1:])
