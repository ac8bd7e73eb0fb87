"""Tells from the errors that a rank has met how many steps it has missed.

A loop that catches an error goes on to its next batch, and so never comes to the exchange at which
the other ranks wait. They must give that step up too, or they would sum different steps.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import MXNetError, OutOfMemoryError

_OF_A_BATCH = 1, 2, 7
"""The kinds of error that cost a step: out of memory, an invalid argument and a bad file."""
_MOST = 1000


class Setback(NamedTuple):
    message: str
    is_shortage: bool

    @staticmethod
    def of(error: BaseException) -> Setback:
        is_shortage = isinstance(error, MemoryError) or "OutOfMemoryError" in str(error)
        return Setback(str(error) or repr(error), is_shortage)

    def error(self, lead: str) -> Exception:
        return (OutOfMemoryError if self.is_shortage else MXNetError)(f"{lead}: {self.message}")


class Account(NamedTuple):
    missed: list[Setback]
    """One for each step."""
    doubtful: Setback | None = None
    """It came from a later line, so it has cost a step only if the others are waiting elsewhere."""
    spoilt: Setback | None = None
    """No backward pass has followed it, so the present step has no gradients."""


def _lines() -> list[tuple[Any, int]]:
    """Each function that is running and its line, from the outermost on."""
    return [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe())][::-1]


def _is_later(first: list[tuple[Any, int]], second: list[tuple[Any, int]]) -> bool:
    parting = next((pair for pair in zip(first, second) if pair[0] != pair[1]), None)
    return parting is not None and parting[0][0] is parting[1][0] and parting[0][1] > parting[1][1]


class _Log:
    """What has happened since the last exchange."""

    def __init__(self) -> None:
        self.setbacks: list[tuple[Setback, list[tuple[Any, int]]]] = []
        self.before_backward: int | None = None
        """How many of them came before the last backward pass, if one has been completed."""
        self.latest: str | None = None
        """The last message in this pass. A deferred failure may be raised by several reads."""
        self.is_in_step = False
        self.awaits_step = False
        """Whether a backward pass has come since the last step."""

    def end_backward(self, status: int, *_call: Any) -> int:
        if status == 0:
            self.before_backward, self.latest, self.awaits_step = len(self.setbacks), None, True
        return status


_LOG = _Log()


def note(error: BaseException, is_new: bool = False) -> None:
    setback = Setback.of(error)
    is_new = (is_new and setback.is_shortage) or setback.message != _LOG.latest
    if is_new and len(_LOG.setbacks) < _MOST:
        _LOG.setbacks.append((setback, _lines()))
    _LOG.latest = setback.message


def forget() -> None:
    _LOG.setbacks, _LOG.before_backward = [], None


def is_in_step() -> bool:
    return _LOG.is_in_step


def awaits_step() -> bool:
    return _LOG.awaits_step


@contextlib.contextmanager
def in_step() -> Iterator[None]:
    """Around the exchanges of a `Trainer` or a `Module`, which follow a backward pass."""
    outer, _LOG.is_in_step = _LOG.is_in_step, True
    try:
        yield
    finally:
        _LOG.is_in_step = _LOG.awaits_step = outer


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Around an exchange that belongs to no step, although it is made within one."""
    kept = _LOG.setbacks, _LOG.before_backward
    forget()
    try:
        yield
    finally:
        _LOG.setbacks, _LOG.before_backward = kept


def take(is_step: bool) -> Account:
    setbacks, count = _LOG.setbacks, _LOG.before_backward
    forget()
    if not (is_step and setbacks):
        return Account([setback for setback, _ in setbacks])
    here = _lines()
    # What has failed since the backward pass has left the gradients whole, or has marked them.
    earlier = [setback for setback, lines in setbacks[:count] if not _is_later(lines, here)]
    later = next((setback for setback, lines in setbacks[:count] if _is_later(lines, here)), None)
    if count is None and earlier and _LOG.is_in_step:
        return Account(earlier[:-1], later, earlier[-1])
    return Account(earlier, later)


def watch(mx: Any) -> None:
    base, scope = mx.base, mx.autograd._RecordingStateScope
    last_error, enter = base.get_last_ffi_error, scope.__enter__

    def noted_error() -> BaseException:
        kind, error = base._LIB.MXKeelGetLastErrorKind(), last_error()
        if kind in _OF_A_BATCH:
            note(error, is_new=True)
        return error

    def begin_pass(self: Any) -> None:
        if self._enter_is_record:
            _LOG.latest = None
        enter(self)

    base.get_last_ffi_error, scope.__enter__ = noted_error, begin_pass
    for function in base._LIB.MXAutogradBackwardEx, base._LIB.MXExecutorBackwardEx:
        function.errcheck = _LOG.end_backward
