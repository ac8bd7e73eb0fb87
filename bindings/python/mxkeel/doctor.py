"""`mxkeel doctor`: what the library finds on this machine."""

from __future__ import annotations

import importlib.metadata
import os
import platform
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint64

from .environment import loaded_by_import
from .errors import MXNetError
from .library import CPU, Device, call, get, get_json, gpu
from .memory import memory_statistics
from .paths import library_path
from .units import size


def _source(variable: str, default: str) -> str:
    return f"from {variable}={os.environ[variable]}" if os.environ.get(variable) else default


def _limit(device: Device, variable: str) -> str:
    limit = memory_statistics(device).limit_bytes
    return f"{size(limit)}, {_source(variable, 'set by the program')}" if limit else "none"


def _installed(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def _gpu(number: int) -> Iterator[tuple[str, str]]:
    free, total = c_uint64(), c_uint64()
    call("MXGetGPUMemoryInformation64", number, byref(free), byref(total))
    facts = get_json("MXKeelDescribeGPU", number)
    limit = _limit(gpu(number), "MXKEEL_GPU_MEMORY_LIMIT")
    yield f"gpu({number})", f"{size(free.value)} free of {size(total.value)}; limit: {limit}"
    yield "  model", f"{facts['name']}, compute capability {facts['capability']}"
    yield "  driver", f"for CUDA {facts['cuda']}"
    yield "  cuBLAS", facts["cublas"]
    yield "  cuDNN", facts["cudnn"]


def _gpus() -> Iterator[tuple[str, str]]:
    count = get(c_int, "MXGetGPUCount")
    # With none, asking about the first gives the reason.
    for number in range(max(count, 1)):
        try:
            yield from _gpu(number)
        except MXNetError as error:
            yield (f"gpu({number})", str(error)) if count else ("GPUs", f"none: {error}")


def _facts() -> Iterator[tuple[str, str]]:
    yield "library", str(library_path())
    facts = get_json("MXKeelDescribe")
    yield "version", f"mxkeel {facts['version']}, for MXNet 1.9.1"
    yield "Python", f"{platform.python_version()}, {_installed('numpy')}, {_installed('mxnet')}"
    yield "import mxnet", f"loads {loaded_by_import()}"
    best = _source("MXKEEL_CPU_ISA", "the best that the processor has")
    yield "instruction set", f"{facts['instruction_set']}, {best}"
    allowed = _source("OMP_NUM_THREADS", "as affinity and the cgroup allow")
    yield "threads", f"{facts['threads']}, {allowed}"
    yield "memory limit", _limit(CPU, "MXKEEL_CPU_MEMORY_LIMIT")
    if facts["available"] is not None:
        whole = f" of {size(facts['capacity'])}" if facts["capacity"] else ""
        yield (
            "free memory",
            f"{size(facts['available'])}{whole}, bounded by the {facts['bound_by']}",
        )
    yield from _gpus()


def describe() -> None:
    for name, value in _facts():
        print(f"{name:<16} {value}")
