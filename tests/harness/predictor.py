"""The predict API, on whichever library the process has loaded."""

import ctypes
import itertools
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.base import c_array, c_str_array

from harness import library


def _named(shapes):
    ends = itertools.accumulate(map(len, shapes.values()), initial=0)
    dims = [*itertools.chain(*shapes.values())]
    lists = c_array(ctypes.c_uint, [*ends]), c_array(ctypes.c_uint, dims)
    return len(shapes), c_str_array(shapes), *lists


def _model(symbol, weights):
    states = symbol.list_auxiliary_states()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights"
        kinds = {name: "aux" if name in states else "arg" for name in weights}
        mx.nd.save(str(path), {f"{kinds[name]}:{name}": x for name, x in weights.items()})
        contents = path.read_bytes()
    return symbol.tojson(remove_amp_cast=False).encode(), contents, len(contents), 1, 0


class Predictor:
    def __init__(self, handle):
        self.handle = ctypes.c_void_p(handle)

    def __del__(self):
        library.call("MXPredFree", self.handle)

    @classmethod
    def create(cls, symbol, weights, outputs=(), /, **shapes):
        handle, chosen = ctypes.c_void_p(), (len(outputs), c_str_array(outputs))
        arguments = *_model(symbol, weights), *_named(shapes), *chosen
        library.call("MXPredCreatePartialOut", *arguments, ctypes.byref(handle))
        return cls(handle.value)

    @classmethod
    def for_threads(cls, count, symbol, weights, /, **shapes):
        handles = (ctypes.c_void_p * count)()
        arguments = *_model(symbol, weights), *_named(shapes)
        library.call("MXPredCreateMultiThread", *arguments, count, handles)
        return [cls(handle) for handle in handles]

    def reshaped(self, **shapes):
        handle = ctypes.c_void_p()
        library.call("MXPredReshape", *_named(shapes), self.handle, ctypes.byref(handle))
        return type(self)(handle.value)

    def set(self, **inputs):
        for name, values in inputs.items():
            array = np.ascontiguousarray(values, "float32")
            library.call("MXPredSetInput", self.handle, name.encode(), array.ctypes, array.size)

    def output(self, index=0):
        dims, rank = ctypes.POINTER(ctypes.c_uint)(), ctypes.c_uint()
        library.call("MXPredGetOutputShape", self.handle, index, *map(ctypes.byref, (dims, rank)))
        result = np.empty(dims[: rank.value], "float32")
        library.call("MXPredGetOutput", self.handle, index, result.ctypes, result.size)
        return result

    def __call__(self, **inputs):
        """Sets these inputs, runs a pass, and returns the first output."""
        self.set(**inputs)
        library.call("MXPredForward", self.handle)
        return self.output()
