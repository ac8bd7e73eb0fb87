"""How a process that holds one library answers compare.py's requests for timings."""

import sys
import time
from collections.abc import Callable

Step = Callable[[], object]
Workloads = dict[str, Callable[[], Step]]

# A step that takes longer than this averages the noise out by itself, and is timed once.
LONG_SECONDS = 2


def best_time(step: Step, seconds: float) -> float:
    """The shortest time of one step, over batches of at least a millisecond, after a warm-up."""
    step()
    start = time.perf_counter()
    step()
    if (first := time.perf_counter() - start) > LONG_SECONDS:
        return first
    batch = max(1, int(1e-3 / first))
    best, deadline, batches = float("inf"), time.perf_counter() + seconds, 0
    while batches < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            step()
        best = min(best, (time.perf_counter() - start) / batch)
        batches += 1
    return best


def serve(version: str, workloads: Workloads) -> None:
    """Answers each line `name seconds` with a time, or `nan` for an unknown workload."""
    print(version, flush=True)
    current: dict[str, Step] = {}
    for line in sys.stdin:
        name, seconds = line.rsplit(maxsplit=1)
        if name in workloads and name not in current:
            current.clear()
            current[name] = workloads[name]()
        best = best_time(current[name], float(seconds)) if name in current else "nan"
        # Some libraries' threads spin for a while, which would slow down whoever comes next.
        time.sleep(0.05 if name in current else 0)
        print(best, flush=True)
