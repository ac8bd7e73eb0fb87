"""Uses the CUDA driver, real or simulated, as another library or another program would.

Run as a program, it holds gpu(0)'s memory: see `Neighbour`.
"""

import contextlib
import ctypes
import functools
import subprocess
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

MIB = 1 << 20


@functools.cache
def loaded():
    return ctypes.CDLL("libcuda.so.1")


def is_simulated():
    return hasattr(loaded(), "simulated_gpu_calls")


def call(function, *arguments):
    code = getattr(loaded(), function)(*arguments)
    assert code == 0, f"{function} gave error {code}"


@contextlib.contextmanager
def primary_context():
    """Makes gpu(0)'s primary context, which every library shares, current for a while."""
    device, context, previous = c_int(), c_void_p(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxGetCurrent", byref(previous))
    call("cuCtxSetCurrent", context)
    try:
        yield
    finally:
        loaded().cuCtxSetCurrent(previous)


def compile_kernel(ptx, name):
    module, function = c_void_p(), c_void_p()
    call("cuModuleLoadData", byref(module), ptx.encode())
    call("cuModuleGetFunction", byref(function), module, name.encode())
    return function


def run_kernel(function, *addresses):
    """Runs one thread of it on a new stream, and returns the error code of the wait."""
    stream, values = c_void_p(), [c_uint64(address) for address in addresses]
    arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuStreamCreate", byref(stream), 1)
    call("cuLaunchKernel", function, *[1] * 6, 0, stream, arguments, None)
    return loaded().cuStreamSynchronize(stream)


def _free_bytes():
    free, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value


def _hold_memory():
    """For each number that it reads, leaves that many bytes free, and prints how many it holds."""
    blocks = []
    for line in sys.stdin:
        while blocks and _free_bytes() < int(line):
            call("cuMemFree_v2", blocks.pop()[0])
        size = 1 << 30
        while size >= 2 * MIB:
            address = c_uint64()
            fits = _free_bytes() - size >= int(line)
            if fits and loaded().cuMemAlloc_v2(byref(address), c_size_t(size)) == 0:
                blocks.append((address, size))
            else:
                size //= 2
        print(sum(size for _, size in blocks), flush=True)


class Neighbour:
    """Another process that takes gpu(0)'s memory, until the end of a `with` block."""

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([sys.executable, "-m", __name__], text=True, **pipes)
        return self

    def leave(self, size):
        print(size, file=self._process.stdin, flush=True)
        self._mirror(int(self._process.stdout.readline()))

    def __exit__(self, *_):
        self._process.communicate()
        self._mirror(0)

    @staticmethod
    def _mirror(size):
        """Each process has a simulated GPU of its own, so this one's is told."""
        if is_simulated():
            loaded().simulated_gpu_take_memory(0, c_size_t(size))


if __name__ == "__main__":
    with primary_context():
        _hold_memory()
