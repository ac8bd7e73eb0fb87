"""Limits, statistics and the history of the library's memory."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from .library import CPU, Device, call, get, get_json, text


class MemoryStatistics(NamedTuple):
    live_bytes: int
    cached_bytes: int
    peak_bytes: int
    limit_bytes: int
    """0 if there is none."""
    allocations: int
    failed_allocations: int
    evicted_bytes: int
    """Saved values that tapes have given up so far, to compute them again."""
    recomputed_bytes: int
    moved_bytes: int
    """Saved values that have gone from a GPU to the host instead."""


def memory_statistics(device: Device = CPU) -> MemoryStatistics:
    names = map(text, MemoryStatistics._fields)
    return MemoryStatistics(
        *(get(ctypes.c_uint64, "MXKeelGetStatistic", *device, n) for n in names)
    )


def set_memory_limit(limit: int | str | None, device: Device = CPU) -> None:
    """The limit is in bytes, or reads like "512MiB" or "80%". None removes it."""
    call("MXKeelSetMemoryLimit", *device, text("" if limit is None else limit))


def reset_peak_memory(device: Device = CPU) -> None:
    call("MXKeelResetPeakMemory", *device)


def empty_cache(device: Device = CPU) -> None:
    """Returns cached memory to the system."""
    call("MXStorageEmptyCache", *device)


def keep_memory_history(events: int = 100_000) -> None:
    """Starts a history of the latest allocations and frees. 0 ends it."""
    call("MXKeelSetMemoryHistory", ctypes.c_uint64(events))


def memory_snapshot() -> dict[str, Any]:
    """The history. Saved as JSON, it is the input of `mxkeel memory-report`."""
    snapshot: dict[str, Any] = get_json("MXKeelGetMemorySnapshot")
    return snapshot
