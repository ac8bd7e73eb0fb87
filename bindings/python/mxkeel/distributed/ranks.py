"""The vote before each exchange, by which it happens on all the ranks or on none."""

from __future__ import annotations

import atexit
import contextlib
import enum
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..errors import MXNetError
from . import setbacks
from .launch import EXIT, PROCESS, abort, in_lockstep, mpi, share_cores
from .setbacks import Account, Setback

_MOST_REFUSALS = 1000
"""After a rank has ended, a loop that repeats its step until that succeeds would never end."""
_SHARED = "_mxkeel_shared"
"""Marks an error that the other ranks know of, so that an enclosing block doesn't vote again."""


class Kind(enum.Enum):
    STEP = "a part of a training step, which a loop may give up"
    BLOCK = "the end of `together`, where an error stands for whatever the block had left to do"
    OTHER = "a barrier or the like, which waits for steps that the others have left"
    END = "the end of the program"


class Place(NamedTuple):
    """Where in the program a rank is."""

    text: str
    kind: Kind
    details: object = None
    """What else must be the same on all ranks."""
    request: Any = None
    """Asks ranks that are elsewhere to take part: a number of `Ranks.services`, and arguments."""

    def digest(self) -> int:
        data = repr((self.text, self.details)).encode(errors="replace")
        return int.from_bytes(hashlib.blake2s(data, digest_size=6).digest(), "little")


class _Ballot(NamedTuple):
    place: Place
    """With its digest for details."""
    error: Setback | None
    missed: Setback | None
    """That of the first step that the rank has missed, and not yet answered for."""
    doubtful: Setback | None = None

    @property
    def is_stepping(self) -> bool:
        return self.place.kind in (Kind.STEP, Kind.BLOCK)


def failure(rank: int, setback: Setback) -> Exception:
    return shared(setback.error(f"rank {rank} failed"))


def shared(error: Exception) -> Exception:
    setattr(error, _SHARED, True)
    return error


def _objection(own: _Ballot, ballots: list[_Ballot]) -> Exception | None:
    """What a rank raises after a round that was not unanimous. Otherwise it votes again."""
    if own.missed or own.place.kind is Kind.END:
        return None
    for rank, other in enumerate(ballots):
        is_here = other.place.details == own.place.details or other.place.kind is Kind.BLOCK
        if other.missed and own.is_stepping and not own.place.request:
            return failure(rank, other.missed)
        if other.error and not other.missed and is_here:
            return failure(rank, other.error)
    is_in_doubt = any(other.missed or other.error or other.place.request for other in ballots)
    for rank, other in enumerate(() if is_in_doubt else ballots):
        waits = not own.is_stepping and any(each.is_stepping for each in ballots)
        if other.place.details != own.place.details and not waits:
            more = ", with other arrays" if other.place.text == own.place.text else ""
            text = (
                f"rank {rank} is at {other.place.text}{more}, but this one is at {own.place.text}"
            )
            return shared(MXNetError(text))
    return None


class Ranks:
    """The processes of a communicator."""

    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator.Dup()
        self.rank, self.size = int(communicator.rank), int(communicator.size)
        self.services: list[Callable[..., None]] = []
        _GROUPS.append(self)

    @contextlib.contextmanager
    def agreed(self, place: Place, settings: list[float] | None = None) -> Iterator[None]:
        """The block prepares an exchange. It is left normally on all ranks or on none, and the two
        `settings` are then those of rank 0.
        """
        account = setbacks.take(place.kind is Kind.STEP)
        try:
            yield
            if account.spoilt:
                raise account.spoilt.error("no backward pass has followed this error")
        except Exception as error:
            if not getattr(error, _SHARED, False):
                self._vote(place, Setback.of(error), account, None)
            shared(error)
            raise
        if objection := self._vote(place, None, account, settings):
            raise objection

    def vote(self, place: Place) -> None:
        with self.agreed(place):
            pass

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises on one rank, it raises on all."""
        setbacks.forget()
        with self.agreed(Place("the end of a step", Kind.BLOCK)):
            yield

    def _post(self, place: Place, has_news: bool, settings: list[float] | None) -> tuple[Any, Any]:
        """Starts the usual part of a round: one small collective."""
        rows = np.zeros((self.size, 4))
        rows[self.rank] = [place.digest(), has_news, *(settings or (0, 0))]
        return self.communicator.Iallgather(mpi.IN_PLACE, rows), rows

    def _ballots(self, rows: Any, own: _Ballot) -> list[_Ballot]:
        """Ends a round. There are none if it was unanimous."""
        if (rows[:, :2] == [rows[0, 0], False]).all():
            return []
        place = own.place._replace(details=own.place.digest())
        ballots: list[_Ballot] = self.communicator.allgather(own._replace(place=place))
        if rows[:, 1].any():
            return ballots
        # The ranks are merely at different places, which a doubtful error may explain.
        return [each._replace(missed=each.missed or each.doubtful) for each in ballots]

    def _serve(self, ballots: list[_Ballot]) -> None:
        """Takes part in the first exchange that another rank has asked all to take part in."""
        asked = next((ballot.place for ballot in ballots if ballot.place.request), None)
        if asked and asked.details != ballots[self.rank].place.details:
            service, *arguments = asked.request
            # A failure there is raised by the rank that asked.
            with contextlib.suppress(Exception):
                self.services[service](*arguments)

    def _vote(
        self,
        place: Place,
        error: Setback | None,
        account: Account,
        settings: list[float] | None,
    ) -> Exception | None:
        missed, doubtful, _ = account
        while True:
            with in_lockstep():
                own = _Ballot(place, error, missed[0] if missed else None, doubtful)
                request, rows = self._post(place, bool(own.error or own.missed), settings)
                request.Wait()
                ballots = self._ballots(rows, own)
            setbacks.forget()
            EXIT.status = None
            if not ballots:
                if settings is not None:
                    settings[:] = rows[0, 2:].tolist()
                return None
            objection = _objection(ballots[self.rank], ballots)
            if objection or (error and not missed):
                return objection
            # A step that no rank is waiting at was not one.
            missed = missed[1:] if any(ballot.is_stepping for ballot in ballots) else []
            doubtful = None if ballots[self.rank].missed else doubtful
            self._serve(ballots)


_GROUPS: list[Ranks] = []
"""Another rank may still use one that this rank has dropped."""


@functools.lru_cache(maxsize=None)
def world() -> Ranks:
    """Every process must make the first call, so a Horovod job of only some never does."""
    share_cores(mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED))
    return Ranks(mpi.COMM_WORLD)


@atexit.register
def _take_leave() -> None:
    """Answers every vote until all ranks are ending, so that none waits for this one in vain."""
    if mpi.Is_finalized() or os.getpid() != PROCESS:
        return
    rank = mpi.COMM_WORLD.rank
    if EXIT.status not in (None, 0):
        status = int(EXIT.status) if isinstance(EXIT.status, int) else 1
        if mpi.COMM_WORLD.size > 1:
            print(f"mxkeel: rank {rank} ends the job with status {status}", file=sys.stderr)
        abort(status)
    end, refusals = Place("the end of its program", Kind.END), 0
    missed = iter(setbacks.take(is_step=False).missed)
    rounds = [ranks._post(end, False, None) for ranks in _GROUPS]
    while (index := mpi.Request.Waitany([request for request, _ in rounds])) != mpi.UNDEFINED:
        ranks = _GROUPS[index]
        if ballots := ranks._ballots(rounds[index][1], _Ballot(end, None, next(missed, None))):
            ranks._serve(ballots)
            refusals += not any(ballot.place.request for ballot in ballots)
            if refusals == _MOST_REFUSALS:
                print(f"mxkeel: rank {rank} has ended, but others go on", file=sys.stderr)
                abort(1)
            rounds[index] = ranks._post(end, False, None)
