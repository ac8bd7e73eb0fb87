"""Data-parallel training over MPI. Importing this module registers the key-value store "mpi"."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import mxnet as mx
import numpy as np
from mpi4py import MPI as mpi

from .errors import MXNetError, OutOfMemoryError
from .training import make_trainer_states

_SHARED = "_mxkeel_shared"
_END = "the end of its program"
_PROCESS = os.getpid()

_Vote = tuple[str, str | None, bool]
"""Where a rank is, its error if it has one, and whether that is a shortage of memory."""

_COMMUNICATORS: list[mpi.Intracomm] = []
"""Those of all the stores. Another rank may still use one that this rank has dropped."""


def _vote(ranks: mpi.Intracomm, vote: _Vote) -> list[_Vote]:
    # A rank that is ending waits at the barriers of all its stores at once.
    ranks.Ibarrier().Wait()
    return ranks.allgather(vote)


@atexit.register
def _take_leave() -> None:
    """Answers every vote until all ranks are ending, so that none waits for this one in vain."""
    if mpi.Is_finalized() or os.getpid() != _PROCESS:
        return
    barriers = [ranks.Ibarrier() for ranks in _COMMUNICATORS]
    while (index := mpi.Request.Waitany(barriers)) != mpi.UNDEFINED:
        ranks = _COMMUNICATORS[index]
        if any(place != _END for place, _, _ in ranks.allgather((_END, None, False))):
            barriers[index] = ranks.Ibarrier()


def _end_job(*exception: Any, report: Any = sys.excepthook) -> None:
    """An exception that ends one rank ends them all, wherever the others are waiting."""
    try:
        report(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        if not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1 and os.getpid() == _PROCESS:
            mpi.COMM_WORLD.Abort(1)


sys.excepthook = _end_job


def _elements(array: Any) -> Any:
    """An array that has failed raises here, however often it has been read."""
    mx.base.check_call(mx.base._LIB.MXKeelCheckArray(array.handle))
    return array.asnumpy()


def _shared(error: Exception) -> Exception:
    """Marks an error that all ranks know of, so that an enclosing block doesn't vote again."""
    setattr(error, _SHARED, True)
    return error


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _by_key(key: Any, *arrays: Any) -> list[tuple[Any, ...]]:
    """One key has an array or a list of them, and a list of keys has one of those for each."""
    if not isinstance(key, list | tuple):
        return [(key, *map(_listed, arrays))]
    return [(each, *map(_listed, own)) for each, *own in zip(key, *arrays, strict=True)]


@mx.kv.KVStoreBase.register
class MPI(mx.kv.KVStoreBase):
    """Sums over all ranks. They vote before and after each exchange, so it fails on all or none."""

    def __init__(self, communicator: mpi.Intracomm = mpi.COMM_WORLD) -> None:
        self._ranks = communicator.Dup()
        self._trainer: Any = None
        _COMMUNICATORS.append(self._ranks)

    @property
    def type(self) -> str:
        return "mpi"

    @property
    def rank(self) -> int:
        return int(self._ranks.rank)

    @property
    def num_workers(self) -> int:
        return int(self._ranks.size)

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Each rank runs its own optimizer."""
        return False

    @contextlib.contextmanager
    def together(self, trainer: Any = None) -> Iterator[None]:
        """If the block raises on one rank, it raises on all, as `OutOfMemoryError` if it was that.

        Given the `Trainer`, it makes the optimizer's states before the gradients are summed. A step
        then changes the weights on all ranks or on none.
        """
        self._trainer = trainer
        with self._agreed("the end of a step"):
            yield

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Gives every rank the values of rank 0."""
        for name, values, targets in _by_key(key, value, out):
            with self._agreed(f"the broadcast of {name!r}, {values[0].shape}"):
                buffer = _elements(values[0])
            self._ranks.Bcast(buffer.reshape(-1).view(np.uint8))
            self._deliver(name, buffer, targets)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Sums the values of all devices and ranks into `out`, or else in place."""
        for name, values, targets in _by_key(key, value, value if out is None else out):
            dtype = np.dtype(values[0].dtype)
            with self._agreed(f"the sum of {name!r}, {dtype} {values[0].shape}"):
                self._make_states()
                # MPI has no float16.
                buffer = _elements(values[0]).astype("f4" if dtype == "f2" else dtype, copy=False)
                for other in values[1:]:
                    buffer += _elements(other)
            self._ranks.Allreduce(mpi.IN_PLACE, buffer)
            self._deliver(name, buffer, targets)

    def _deliver(self, name: Any, buffer: Any, targets: list[Any]) -> None:
        with self._agreed(f"the result of {name!r}"):
            for target in targets:
                target._sync_copyfrom(buffer)

    def _make_states(self) -> None:
        """`Trainer` would make them in its first update, when other ranks can no longer stop."""
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            make_trainer_states(trainer)

    @contextlib.contextmanager
    def _agreed(self, place: str) -> Iterator[None]:
        """Ends with a vote. A rank that has failed joins whichever vote the others reach next."""
        try:
            yield
        except Exception as error:
            if not getattr(error, _SHARED, False):
                is_shortage = isinstance(error, MemoryError) or "OutOfMemoryError" in str(error)
                _vote(self._ranks, (place, str(error) or repr(error), is_shortage))
                _shared(error)
            raise
        votes = _vote(self._ranks, (place, None, False))
        for rank, (_, message, is_shortage) in enumerate(votes):
            if message is not None:
                kind = OutOfMemoryError if is_shortage else MXNetError
                raise _shared(kind(f"rank {rank} failed: {message}"))
        for rank, (other, _, _) in enumerate(votes):
            if other != place:
                raise _shared(MXNetError(f"rank {rank} is at {other}, but this one is at {place}"))
