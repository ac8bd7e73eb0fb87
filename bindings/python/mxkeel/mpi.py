"""Importing this module registers the key-value store "mpi", which only sums and broadcasts."""

from __future__ import annotations

from typing import Any

import mxnet as mx

from .distributed.buckets import Buckets, deliver, place_of, specs_of
from .distributed.ranks import Kind, Ranks, world
from .distributed.store import Member, by_key


@mx.kv.KVStoreBase.register
class MPI(Member, mx.kv.KVStoreBase):
    def __init__(self, communicator: Any = None) -> None:
        self._ranks = world() if communicator is None else Ranks(communicator)
        self._buckets = Buckets(self._ranks)

    @property
    def type(self) -> str:
        return "mpi"

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Each rank's `Trainer` runs the optimizer."""
        return False

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Gives every rank the values of rank 0."""
        grouped = by_key(key, value)
        with self._ranks.agreed(
            place_of("broadcast", self._kind_of_broadcast(), specs_of(grouped))
        ):
            self._buckets.pack([arrays[:1] for arrays in grouped.values()])
        for result, targets in zip(self._buckets.broadcast(0), by_key(key, out).values()):
            deliver(result, targets)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Sums the values of all devices and ranks into `out`, or else in place."""
        grouped = by_key(key, value)
        with self._ranks.agreed(place_of("sum", Kind.STEP, specs_of(grouped))):
            self._buckets.pack(list(grouped.values()))
        outs = grouped if out is None else by_key(key, out)
        for result, targets in zip(self._buckets.reduce(), outs.values()):
            deliver(result, targets)
