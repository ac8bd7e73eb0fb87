"""The `MXKeel` functions: limits, statistics and injected faults."""

import contextlib
import ctypes
import gc

from harness import library

KINDS = (
    None,
    "out of memory",
    "invalid argument",
    "invalid handle",
    "device unavailable",
    "device lost",
    "io",
    "bad file",
    "not implemented",
    "internal",
)


def last_kind():
    return KINDS[library.c_api().MXKeelGetLastErrorKind()]


def _codes(context):
    return (context.device_typeid, context.device_id) if context else (1, 0)


def statistic(name, context=None):
    value = ctypes.c_uint64()
    library.call("MXKeelGetStatistic", *_codes(context), name.encode(), ctypes.byref(value))
    return value.value


def live_bytes(context=None):
    gc.collect()
    return statistic("live_bytes", context)


@contextlib.contextmanager
def peak(context=None):
    """Gives a function that says how far the live bytes have risen since the start."""
    start = live_bytes(context)
    library.call("MXKeelResetPeakMemory", *_codes(context))
    yield lambda: statistic("peak_bytes", context) - start


@contextlib.contextmanager
def headroom(size, context=None):
    """Limits the pool to `size` bytes more than it can't give back now."""
    gc.collect()
    library.call("MXStorageEmptyCache", *_codes(context))
    limit = statistic("live_bytes", context) + statistic("cached_bytes", context) + size
    library.call("MXKeelSetMemoryLimit", *_codes(context), str(limit).encode())
    try:
        yield
    finally:
        library.call("MXKeelSetMemoryLimit", *_codes(context), b"")


def inject(place, nth, persistent=False):
    """Returns how often the fault at `place` fired since the last call."""
    fired = ctypes.c_uint64()
    arguments = ctypes.c_uint64(nth), ctypes.c_bool(persistent), ctypes.byref(fired)
    library.call("MXKeelInjectFault", place.encode(), *arguments)
    return fired.value


@contextlib.contextmanager
def fault(place, nth=1, persistent=False):
    inject(place, nth, persistent)
    try:
        yield
    finally:
        inject(place, 0)
