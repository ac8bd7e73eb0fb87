"""Runs trials on both libraries, and finds where 1.9.1 has a repeatable answer that ours isn't.

A trial may crash 1.9.1, hang it or make it read stray memory. So trials run in forked processes,
and one whose answers differ runs again, on a heap that is filled and laid out in another way.
"""

import contextlib
import ctypes
import math
import mmap
import os
import pickle
import re
import resource
import signal
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mxnet as mx
import numpy as np

from harness import library
from harness.compare import assert_same
from harness.oracle import Oracle
from harness.trials import TOTALS, limit_memory

MAX_ELEMENTS = 1 << 18
"""A larger result counts as no answer, since the memory limit may be what decides."""

# This engine raises an error in the call that it belongs to, and has no threads to lose in a fork.
naive_oracle = Oracle(MXNET_ENGINE_TYPE="NaiveEngine", DMLC_LOG_STACK_TRACE_DEPTH="0")
naive_oracle.patience = 1200


class Trial(NamedTuple):
    subject: str
    """An operator, an iterator or a function."""
    change: str
    function: Callable
    arguments: tuple
    origin: str = ""
    """The valid call that was changed."""
    tolerance: object = None
    is_heavy: bool = False
    """Whether 1.9.1 needs threads and large buffers for it, and so a process of its own."""


class Outcome(NamedTuple):
    answer: object = None
    error: str | None = None


class Difference(NamedTuple):
    trial: Trial
    refused: bool
    complaint: str
    expected: object

    def __str__(self):
        trial, verb = self.trial, "is refused" if self.refused else "differs"
        return (
            f"{trial.subject} with {trial.change} {verb}: {self.complaint}\n    in {trial.origin}"
        )


def fits_32_bits(value):
    """1.9.1 wraps the integers of a parameter, or the sizes made from them, without a word."""
    return not re.search(r"\d{10}", str(value))


def described(value):
    """`value` with each NDArray in it replaced by its values, storage type and device."""
    if isinstance(value, mx.nd.NDArray):
        if math.prod(value.shape) > MAX_ELEMENTS:
            raise OverflowError("the result is too large to compare")
        return {"storage": value.stype, "device": str(value.context), "values": value.asnumpy()}
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    return value


def _attempt(trial):
    try:
        return Outcome(described(trial.function(*trial.arguments)))
    except Exception as error:
        with contextlib.suppress(Exception):
            mx.nd.waitall()
        return Outcome(error=f"{type(error).__name__}: {error}"[:500])


def _confine(fill, is_heavy):
    """`fill` is None on mxkeel, and on 1.9.1 the byte that its free memory gets."""
    for number in signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGABRT, signal.SIGALRM:
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    np.seterr(all="ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if fill is None:
        limit_memory(pool=64 << 20, process=1 << 30)
        return
    m_perturb, m_arena_max = -6, -8
    ctypes.CDLL(None).mallopt(m_perturb, 0 if is_heavy else fill)
    ctypes.CDLL(None).mallopt(m_arena_max, 1)
    room = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    room += (1024 if is_heavy else 160) << 20
    resource.setrlimit(resource.RLIMIT_AS, (room, room))


def outcomes(trials, fill=None):
    """A process that dies is replaced, and the next one starts after the trial that ended it."""
    library.assert_loaded(ours=fill is None)
    found = []
    while len(found) < len(trials):
        is_heavy = fill is not None and trials[len(found)].is_heavy
        end = len(found) + 1 if is_heavy else len(trials)
        reading, writing = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                _confine(fill, is_heavy)
                with os.fdopen(writing, "wb") as pipe:
                    for trial in trials[len(found) : end]:
                        signal.alarm(60 if fill is None else 5)
                        signal.setitimer(
                            signal.ITIMER_PROF, 20 if fill is None else 0.25 + is_heavy
                        )
                        pipe.write(pickle.dumps(_attempt(trial)))
                        pipe.flush()
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe, contextlib.suppress(EOFError, pickle.PickleError):
            while True:
                found.append(pickle.load(pipe))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if len(found) < end:
            found.append(Outcome(error=f"the process died with status {status}"))
    return found


def _complaint(actual, expected, tolerance):
    if actual.error:
        return actual.error
    try:
        with np.errstate(all="ignore"):
            assert_same(actual.answer, expected.answer, tolerance)
    except AssertionError as error:
        return " ".join(str(error).split())[:500]
    return None


def differences(kind, batches):
    """Each batch of trials starts in new processes. `kind` is what the trials are counted as."""
    before = TOTALS[f"{kind} that 1.9.1 answers"]
    found = [each for trials in batches for each in _differences(kind, trials)]
    assert TOTALS[f"{kind} that 1.9.1 answers"] > before, "1.9.1 answers no trial"
    return found


def _differences(kind, trials):
    theirs = naive_oracle(outcomes, trials, 0x5A)
    answered = [pair for pair in zip(trials, theirs, strict=True) if not pair[1].error]
    TOTALS.update({f"{kind} on 1.9.1": len(trials), f"{kind} that 1.9.1 answers": len(answered)})
    ours = outcomes([trial for trial, _ in answered])
    suspects = [
        (Difference(trial, bool(actual.error), complaint, expected.answer), expected)
        for (trial, expected), actual in zip(answered, ours, strict=True)
        if (complaint := _complaint(actual, expected, trial.tolerance))
    ]
    for fill in 0xC1, 0x03:
        suspects.reverse()
        again = naive_oracle(outcomes, [suspect.trial for suspect, _ in suspects], fill)
        suspects = [
            (suspect, expected)
            for (suspect, expected), repeated in zip(suspects, again, strict=True)
            if not _complaint(repeated, expected, 0)
        ]
    return [suspect for suspect, _ in suspects]
