"""SQLite's way with memory: fail allocation 1, then 2, then 3, until none fails."""

import gc
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness import keel, library
from harness.compare import to_numpy

PLACES = "pool_allocation", "heap_allocation"


class Task(NamedTuple):
    act: Callable
    """The calls that are made to fail."""
    kept: object = ()
    """Arrays that a failure must leave alone, or a function that gives such values."""
    observe: Callable = lambda result: result
    """Turns what `act` returned into arrays and plain values."""


def identical(first, second):
    if isinstance(first, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(identical, first, second))
    return first == second


def sweep(trials, name, prepare, positions=lambda: itertools.count(1), ways=None):
    """Fails the `Task` that `prepare()` gives at each position, once and from there on.

    It must give its usual result, or run out of memory, change nothing and work when repeated.
    """
    task = prepare()
    expected = to_numpy(task.observe(task.act()))
    del task
    for place, persistent in ways or itertools.product(PLACES, (False, True)):
        kind = f"{place.replace('_', ' ')} fails {'from there on' if persistent else 'once'}"
        # A cache may fill during one round. A leak grows in every round.
        for _ in range(3):
            before = usage()
            for nth in positions():
                trials.begin(kind, f"{name}, at {nth}")
                if not _trial(trials, prepare(), expected, (place, nth, persistent)):
                    trials.counts[kind] -= 1
                    break
            growth = {key: now - before[key] for key, now in usage().items() if now > before[key]}
            if not growth:
                break
        trials.check(not growth, f"it leaks {growth}")


def usage():
    gc.collect()
    library.call("MXStorageEmptyCache", 1, 0)
    return {name: keel.statistic(name) for name in ("live_bytes", "live_handles", "heap_blocks")}


def _trial(trials, task, expected, fault):
    """Returns whether the fault fired."""

    def kept():
        return to_numpy(task.kept() if callable(task.kept) else task.kept)

    before, message = kept(), None
    # A remembered kernel would skip the allocations of parsing and inference.
    library.call("MXStorageEmptyCache", 1, 0)
    keel.inject(*fault)
    try:
        result = task.act()
    except Exception as error:
        message = str(error)
    finally:
        fired = keel.inject(fault[0], 0)
    if message is not None:
        is_shortage = keel.last_kind() == "out of memory" and "out of memory on cpu(" in message
        trials.check(fired and is_shortage, f"the wrong error: {message}")
        if not trials.check(identical(kept(), before), f"it changed its arguments: {message}"):
            return fired
        result = task.act()
    trials.check(identical(to_numpy(task.observe(result)), expected), "the result is wrong")
    return fired
