"""Sharing memory with other libraries by DLPack, and running their functions in order."""

import ctypes
import sys
import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet.ndarray.ndarray import DeleterFunc, DLManagedTensor

from harness import keel, library


class Exported:
    """What `np.from_dlpack` takes."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        return self.array.to_dlpack_for_write()


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "uint8", "int8", "int32", "int64"]
)
def test_numpy_sees_an_array_and_keeps_it_alive(dtype):
    before, array = keel.statistic("live_bytes"), mx.nd.ones((3, 2), dtype=dtype)
    view = np.from_dlpack(Exported(array[1:]))
    array[:] = array + 4
    del array
    assert (view.dtype, view.tolist()) == (dtype, [[5, 5], [5, 5]])
    assert keel.statistic("live_bytes") > before
    del view
    assert keel.statistic("live_bytes") <= before


@pytest.mark.parametrize("take", [mx.nd.from_numpy, lambda x: mx.nd.from_dlpack(x.__dlpack__())])
def test_an_array_writes_to_the_memory_of_numpy_and_gives_it_back(take):
    source = np.arange(6.0).reshape(3, 2)
    references, row = sys.getrefcount(source), take(source)[1]
    row += 10
    assert source.ravel().tolist() == [0, 1, 12, 13, 4, 5]
    assert sys.getrefcount(source) > references
    del row
    assert sys.getrefcount(source) == references


def test_an_array_that_comes_back_is_known_to_overlap():
    array = mx.nd.arange(100_000)
    mx.nd.from_dlpack(array[:-1].to_dlpack_for_read()).copyto(array[1:])
    assert np.array_equal(array.asnumpy()[1:], np.arange(99_999))


def test_what_can_not_be_shared_is_an_error():
    with pytest.raises(mx.MXNetError, match="not contiguous"):
        mx.nd.from_dlpack(np.ones((2, 3)).T.__dlpack__())
    with pytest.raises(mx.MXNetError, match="not aligned"):
        mx.nd.from_numpy(np.zeros(9, "uint8")[1:].view("float32"))
    with pytest.raises(mx.MXNetError, match="dense"):
        mx.nd.ones((2, 2)).tostype("csr").to_dlpack_for_read()


def test_a_deleter_runs_once_and_may_call_the_library():
    calls, element, handle = [], ctypes.c_float(), ctypes.c_void_p()
    deleter = DeleterFunc(lambda _: calls.append(mx.nd.ones(1).asscalar()))
    tensor = DLManagedTensor((ctypes.addressof(element), (1, 0), 0, (2, 32, 1)), None, deleter)
    library.call("MXNDArrayFromDLPack", ctypes.byref(tensor), ctypes.byref(handle))
    assert calls == []
    library.call("MXNDArrayFree", handle)
    mx.nd.waitall()
    assert calls == [1]


def push(kind, function, array, device=1):
    """Returns how often the deleter ran."""
    deleted, pointers = [], [ctypes.c_void_p] * (2 if kind == "Sync" else 3)
    library.call(
        f"MXEnginePush{kind}ND",
        ctypes.CFUNCTYPE(None, *pointers)(function),
        None,
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleted.append),
        (ctypes.c_int * 2)(device, 0),
        *(None, 0, ctypes.byref(array.handle), 1, None, 0, None, False),
    )
    return len(deleted)


def test_a_pushed_function_is_done_before_later_work():
    array = mx.nd.ones(2)
    assert push("Sync", lambda *_: array.__iadd__(1), array) == 1

    def start(_context, on_complete, _parameter):
        callback, *arguments = (ctypes.c_void_p * 3).from_address(on_complete)
        complete = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(callback)
        threading.Timer(0.05, lambda: (array.__imul__(5), complete(*arguments, None))).start()

    assert push("Async", start, array) == 1
    assert array.asnumpy().tolist() == [10, 10]
    with pytest.raises(NotImplementedError, match="GPU"):
        push("Sync", print, array, device=2)


def test_memory_that_is_lent_twice_is_known_to_overlap():
    values = np.arange(1 << 16, dtype="f4")
    source, target = (mx.nd.from_numpy(part) for part in (values[:-1], values[1:]))
    mx.nd.negative(source, out=target)
    assert (target.asnumpy() == -np.arange((1 << 16) - 1)).all()
