"""A trace of the exchanges, in the format of chrome://tracing and Perfetto."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

_END = b"\n]\n"


class _Trace:
    """The file is whole JSON after each event, since a trace is most wanted of a job that hangs."""

    def __init__(self, path: str, mark_cycles: bool) -> None:
        self.file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self.path, self.mark_cycles = path, mark_cycles
        self.length, self.origin = 0, time.perf_counter()
        self.rows: dict[str, int] = {}

    def write(self, name: str, phase: str, **more: Any) -> None:
        now = round((time.perf_counter() - self.origin) * 1e6, 1)
        event = json.dumps({"name": name, "ph": phase, "ts": now, "pid": 0, "tid": 0, **more})
        data = ((",\n" if self.length else "[\n") + event).encode()
        try:
            if os.pwrite(self.file, data + _END, self.length) < len(data + _END):
                raise OSError("the disk is full")
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(self.file, self.length)
                os.pwrite(self.file, _END if self.length else b"[]", self.length)
            raise
        self.length += len(data)


_OPEN: list[_Trace] = []


@contextlib.contextmanager
def _optional(path: str) -> Iterator[None]:
    """Training goes on without its trace."""
    try:
        yield
    except OSError as error:
        print(f"mxkeel: the timeline can't be written to {path}: {error}", file=sys.stderr)
        stop()


def start(path: str, mark_cycles: bool) -> None:
    stop()
    with _optional(path):
        _OPEN.append(_Trace(path, mark_cycles))
        _OPEN[0].write("process_name", "M", args={"name": "rank 0"})


def stop() -> None:
    if _OPEN:
        os.close(_OPEN.pop().file)


def _record(row: str, name: str, phase: str, **more: Any) -> None:
    for trace in _OPEN:
        with _optional(trace.path):
            if row not in trace.rows:
                trace.rows[row] = len(trace.rows)
                trace.write("thread_name", "M", tid=trace.rows[row], args={"name": row})
            trace.write(name, phase, tid=trace.rows[row], **more)


def mark_cycle() -> None:
    """There is no background loop, so each exchange is a cycle."""
    if _OPEN and _OPEN[0].mark_cycles:
        _record("cycles", "CYCLE_START", "i", s="g")


@contextlib.contextmanager
def span(row: str, name: str, text: str) -> Iterator[None]:
    _record(row, name, "B", args={"what": text})
    try:
        yield
    finally:
        _record(row, name, "E")
