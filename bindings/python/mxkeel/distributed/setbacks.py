"""Tells from the errors that a rank has met how many steps it has missed.

A loop that catches an error goes on to its next batch, and so never comes to the exchange at which
the other ranks wait. They must give that step up too, or they would sum different steps.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import MXNetError, OutOfMemoryError

_OF_A_BATCH = 1, 2, 7
"""The kinds of error that cost a step: out of memory, an invalid argument and a bad file."""
_MOST = 10_000


class Setback(NamedTuple):
    message: str
    is_shortage: bool

    @staticmethod
    def of(error: BaseException) -> Setback:
        is_shortage = isinstance(error, MemoryError) or "OutOfMemoryError" in str(error)
        return Setback(str(error) or repr(error), is_shortage)

    def error(self, lead: str) -> Exception:
        return (OutOfMemoryError if self.is_shortage else MXNetError)(f"{lead}: {self.message}")


class _Log:
    """What has happened since the last exchange."""

    def __init__(self) -> None:
        self.setbacks: list[Setback] = []
        self.before_backward: int | None = None
        """How many of them came before the last backward pass, if one has been completed."""
        self.latest: str | None = None
        """The last message in this pass. A deferred failure may be raised by several reads."""
        self.is_in_step = False

    def note(self, error: BaseException, is_new: bool = False) -> None:
        setback = Setback.of(error)
        is_new = is_new and setback.is_shortage
        if (is_new or setback.message != self.latest) and len(self.setbacks) < _MOST:
            self.setbacks.append(setback)
        self.latest = setback.message

    def end_backward(self, status: int, *_call: Any) -> int:
        if status == 0:
            self.before_backward, self.latest = len(self.setbacks), None
        return status


_LOG = _Log()


def forget() -> None:
    _LOG.setbacks, _LOG.before_backward = [], None


def is_in_step() -> bool:
    return _LOG.is_in_step


@contextlib.contextmanager
def in_step() -> Iterator[None]:
    """Around the exchanges of a `Trainer` or a `Module`, which follow a backward pass."""
    outer, _LOG.is_in_step = _LOG.is_in_step, True
    try:
        yield
    finally:
        _LOG.is_in_step = outer


def take(is_step: bool) -> tuple[list[Setback], Setback | None]:
    """Those of the steps that were missed, and the one that has spoilt the present step, if any."""
    setbacks, count = _LOG.setbacks, _LOG.before_backward
    forget()
    if is_step and count is not None:
        # What has failed since then has left the gradients whole, or has marked them.
        return setbacks[:count], None
    if is_step and setbacks and _LOG.is_in_step:
        return setbacks[:-1], setbacks[-1]
    return setbacks, None


def watch(mx: Any) -> None:
    base, scope = mx.base, mx.autograd._RecordingStateScope
    last_error, enter, leave = base.get_last_ffi_error, scope.__enter__, scope.__exit__

    def noted_error() -> BaseException:
        kind, error = base._LIB.MXKeelGetLastErrorKind(), last_error()
        if kind in _OF_A_BATCH:
            _LOG.note(error, is_new=True)
        return error

    def begin_pass(self: Any) -> None:
        if self._enter_is_record:
            _LOG.latest = None
        enter(self)

    def end_pass(self: Any, kind: Any, error: Any, traceback: Any) -> None:
        leave(self, kind, error, traceback)
        if self._enter_is_record and isinstance(error, Exception):
            _LOG.note(error)

    base.get_last_ffi_error, scope.__enter__, scope.__exit__ = noted_error, begin_pass, end_pass
    for function in base._LIB.MXAutogradBackwardEx, base._LIB.MXExecutorBackwardEx:
        function.errcheck = _LOG.end_backward
