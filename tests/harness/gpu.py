"""Steers the simulated GPU of this process. docs/simulated-gpu.md describes the functions."""

import ctypes
import functools

from harness import library

OUT_OF_MEMORY, ILLEGAL_ADDRESS = 2, 700


def simulator(*options):
    """The command that runs another on a simulated GPU of its own."""
    return [library.ROOT / "ctests/with-simulated-gpu", *options]


@functools.cache
def _driver():
    driver = ctypes.CDLL("libcuda.so.1")
    driver.simulated_gpu_allocated_bytes.restype = ctypes.c_size_t
    driver.simulated_gpu_pinned_bytes.restype = ctypes.c_size_t
    driver.simulated_gpu_calls.restype = ctypes.c_uint64
    driver.simulated_gpu_computed.restype = ctypes.c_uint64
    return driver


def fail_call(nth, code):
    _driver().simulated_gpu_fail_call(nth, code)


def has_failed():
    """Whether the planned failure has happened. If it has not, it no longer will."""
    return not _driver().simulated_gpu_fail_call(0, 0)


def break_function(function, code):
    """Every call gives `code`, until that is 0."""
    _driver().simulated_gpu_break(function.encode(), code)


def stall_compiler(stalls):
    """Returns whether a thread is being held in `cuModuleLoadData`."""
    return bool(_driver().simulated_gpu_stall_compiler(stalls))


def computed():
    """How many of the queued kernels have run."""
    return _driver().simulated_gpu_computed()


def calls(function=None):
    return _driver().simulated_gpu_calls(function and function.encode())


def float_atomics():
    count = _driver().simulated_gpu_float_atomics
    count.restype = ctypes.c_uint64
    return count()


def take_memory(size):
    _driver().simulated_gpu_take_memory(0, ctypes.c_size_t(size))


def allocated_bytes():
    return _driver().simulated_gpu_allocated_bytes(0)


def pinned_bytes():
    return _driver().simulated_gpu_pinned_bytes()
