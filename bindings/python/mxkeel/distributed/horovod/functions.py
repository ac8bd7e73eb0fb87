"""Horovod's operations on Python's objects."""

from __future__ import annotations

import pickle
from typing import Any

from .collectives import position_of
from .exchanges import exchange
from .processes import global_process_set, rank

__all__ = ["allgather_object", "broadcast_object"]


def _pickled(obj: Any) -> bytes:
    """As in Horovod, lambdas and local classes travel too."""
    import cloudpickle

    return bytes(cloudpickle.dumps(obj))


def broadcast_object(obj: Any, root_rank: int = 0, name: Any = None) -> Any:
    def prepare() -> bytes | None:
        return _pickled(obj) if position_of(root_rank, global_process_set) == rank() else None

    def move(communicator: Any, own: bytes | None) -> Any:
        data = communicator.bcast(own, root_rank)
        return obj if own else pickle.loads(data)

    return exchange("broadcast_object", name, global_process_set, prepare, move, str(root_rank))


def allgather_object(obj: Any, name: Any = None) -> list[Any]:
    def move(communicator: Any, own: bytes) -> list[Any]:
        return [pickle.loads(data) for data in communicator.allgather(own)]

    return exchange("allgather_object", name, global_process_set, lambda: _pickled(obj), move)
