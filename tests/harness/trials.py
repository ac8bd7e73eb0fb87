"""Runs a sweep's trials in a forked process, so that a crash or a hang fails one test by name."""

import gc
import mmap
import os
import pickle
import resource
import signal
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from harness import keel, library

TOTALS = Counter()
"""How many trials of each kind this run has made."""

_NOTE_BYTES = 1000


class Trials:
    def __init__(self, note, patience):
        self._note, self._patience, self._current = note, patience, ""
        self.counts, self.faults = Counter(), []

    def begin(self, kind, description):
        """Starts one trial, and gives it a limited time."""
        self.counts[kind] += 1
        self._current = f"{kind}: {description}"
        self._note[:] = self._current.encode()[:_NOTE_BYTES].ljust(_NOTE_BYTES)
        signal.alarm(self._patience)

    def check(self, holds, complaint):
        """Notes a fault of the current trial. The sweep goes on, so that it finds them all."""
        if not holds:
            self.faults.append(f"{self._current[:300]}\n    {complaint[:400]}")
        return holds

    def check_no_bug(self, error):
        return self.check(keel.last_kind() != "internal", f"a caught bug: {error}")


def limit_memory(pool, process):
    """Lets the pool grow by `pool` bytes, and the address space by `process`."""
    held = keel.statistic("live_bytes") + keel.statistic("cached_bytes")
    library.call("MXKeelSetMemoryLimit", 1, 0, str(held + pool).encode())
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (mapped + process, mapped + process))


def run_trials(sweep, *arguments, patience=60):
    """Calls `sweep(trials, *arguments)`, and fails if it finds a fault, tries nothing or dies."""
    with mmap.mmap(-1, _NOTE_BYTES) as note, tempfile.TemporaryFile() as report:
        child = os.fork()
        if child == 0:
            _in_child(Trials(note, patience), report, sweep, arguments)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        ending = "hung" if status == -signal.SIGALRM else f"died with status {status}"
        assert status == 0, f"{ending} in {note[:].decode(errors='replace').strip()}"
        report.seek(0)
        counts, faults = pickle.load(report)
    TOTALS.update(counts)
    assert not faults, f"{len(faults)} faults, such as\n" + "\n".join(faults[:8])
    assert counts, "nothing was tried"


def _in_child(trials, report, sweep, arguments):
    status = 1
    try:
        # Collections then look only at what the sweep makes.
        gc.freeze()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(600)
        library.call("MXStorageEmptyCache", 1, 0)
        try:
            sweep(trials, *arguments)
        except Exception:
            trials.check(False, "the sweep raised")
            trials.faults.insert(0, trials.faults.pop() + "\n" + traceback.format_exc(limit=-4))
        pickle.dump((trials.counts, trials.faults), report)
        report.flush()
        status = 0
    finally:
        os._exit(status)
