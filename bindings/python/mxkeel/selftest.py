"""`mxkeel selftest`: compares each GPU with the CPU, and prints a report."""

from __future__ import annotations

import functools
import os
import platform
import subprocess
import time
from collections.abc import Callable, Iterator
from ctypes import c_int
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import doctor
from .array import Array, invoke, ops
from .errors import MXNetError, OutOfMemoryError
from .library import CPU, Device, get, get_json, gpu
from .memory import empty_cache, memory_statistics, set_memory_limit
from .selftest_cases import CASES, Inputs

_SETTINGS = "MXNET_", "MXKEEL_", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE"


class CheckError(Exception):
    """The library raised nothing, but did the wrong thing."""


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


def _hardware() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        finished = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return [f"not run: {error}"]
    return (finished.stdout + finished.stderr).strip().splitlines()


def _describe() -> None:
    doctor.describe()
    print(f"{'system':<16} {platform.platform()}")
    for line in _hardware():
        print(f"{'nvidia-smi':<16} {line}")
    for name in sorted(os.environ):
        if name.startswith(_SETTINGS):
            print(f"{'setting':<16} {name}={os.environ[name]}")


def _compute(name: str, device: Device, small: bool) -> dict[str, NDArray[Any]]:
    case = CASES[name]
    results = case.compute(Inputs(device, case.dtype, small))
    return {part: array.numpy().astype("float64") for part, array in results.items()}


def _compare(name: str, device: Device, small: bool) -> str:
    """The error is the largest difference in an array, as a share of its largest value."""
    actual, tolerance = _compute(name, device, small), CASES[name].tolerance
    errors = {
        part: np.abs(actual[part] - expected).max() / np.abs(expected).max()
        for part, expected in _compute(name, CPU, small).items()
    }
    # A NaN is not within any tolerance.
    wrong = [f"{error:.1e} in {part}" for part, error in errors.items() if not error <= tolerance]
    _require(not wrong, f"error {', '.join(wrong)}; {tolerance:.0e} is allowed")
    return f"error {max(errors.values()):.1e}; {tolerance:.0e} is allowed"


def _copy(source: Device, target: Device, small: bool) -> str:
    """The copy must see the write before it, and not the one after."""
    values = np.arange(1 << (10 if small else 23), dtype="float32")
    array, copy = Array(values, device=source), Array(np.zeros_like(values), device=target)
    ops.negative(array, out=array)
    invoke("_copyto", array, out=copy)
    ops.zeros_like(array, out=array)
    wrong = np.count_nonzero(copy.numpy() != -values)
    _require(not wrong, f"{wrong} of {values.size} elements differ")
    return ""


def _run_out_of_memory(device: Device, small: bool) -> str:
    """Fills the room that a limit leaves, frees it, and computes again."""
    size, room = (1 << (16 if small else 22)), 8
    ones = Array(np.ones(size, "float32"), device=device)
    empty_cache(device)
    before = memory_statistics(device)
    limit = before.live_bytes + before.cached_bytes + room * 4 * size
    set_memory_limit(min(limit, before.limit_bytes or limit), device)
    try:
        held = [ones]
        try:
            while len(held) * 4 * size <= limit:
                held.append(ops.elemwise_add(held[-1], ones))
        except OutOfMemoryError:
            count = len(held) - 1
        else:
            raise CheckError(f"arrays took more than the limit of {limit} bytes")
        _require((held[-1].numpy() == count + 1).all(), "the last array that fitted is wrong")
        held.clear()
        leaked = memory_statistics(device).live_bytes - before.live_bytes
        _require(leaked <= 0, f"{leaked} bytes were not freed")
        _require((ops.elemwise_add(ones, ones).numpy() == 2).all(), "the next call is wrong")
    finally:
        set_memory_limit(before.limit_bytes or None, device)
    return f"raised after {count} arrays, and the next call worked"


def _check_cudnn(device: Device, _small: bool) -> str:
    """The other checks pass with a faulty cuDNN too, since mxkeel's kernels then take its work."""
    state = get_json("MXKeelDescribeGPU", device.id)["cudnn"]
    _require("differs from mxkeel's" not in state, state)
    return "not used" if state.startswith("not used") else ""


def _is_usable(device: Device) -> bool:
    try:
        Array(np.zeros(1, "float32"), device=device)
    except MXNetError:
        return False
    return True


def _checks(device: Device, gpus: list[Device]) -> Iterator[tuple[str, Callable[[bool], str]]]:
    for name in CASES:
        yield name, functools.partial(_compare, name, device)
    yield f"copy from {CPU}", functools.partial(_copy, CPU, device)
    for target in [CPU, *gpus]:
        yield f"copy to {target}", functools.partial(_copy, device, target)
    yield "cuDNN", functools.partial(_check_cudnn, device)
    yield "out of memory", functools.partial(_run_out_of_memory, device)


def _passes(title: str, check: Callable[[], str]) -> bool:
    # The title goes first, so that a report that stops shows where.
    print(f"{title:<30}", end="", flush=True)
    start = time.perf_counter()
    try:
        passed, detail = True, check()
    except CheckError as error:
        passed, detail = False, str(error)
    except Exception as error:
        passed, detail = False, f"{type(error).__name__}: {error}"
    seconds = time.perf_counter() - start
    print(f"{'ok' if passed else 'FAILED':<7}{seconds:5.1f} s  {detail}".rstrip(), flush=True)
    return passed


def run(small: bool = False) -> bool:
    """Whether there is a GPU, and every one passes every check."""
    _describe()
    gpus = [gpu(number) for number in range(get(c_int, "MXGetGPUCount"))]
    if not any(map(_is_usable, gpus)):
        print("\nNothing was tested, because there is no usable GPU. The lines above say why.")
        return False
    verdicts = []
    for device in gpus:
        print()
        for name, check in _checks(device, gpus):
            verdicts.append(_passes(f"{device} {name}", functools.partial(check, small)))
    if all(verdicts):
        print(f"\nAll {len(verdicts)} checks passed.")
    else:
        failed = f"{verdicts.count(False)} of {len(verdicts)} checks failed."
        print(f"\n{failed} Please send this whole report to mxkeel's maintainers.")
    return all(verdicts)
