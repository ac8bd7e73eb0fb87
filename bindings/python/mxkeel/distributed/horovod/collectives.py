"""Horovod's operations that move arrays and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from .exchanges import array_like, arrays, exchange
from .processes import ProcessSet, global_process_set

__all__ = ["allgather", "alltoall", "barrier", "broadcast", "broadcast_", "grouped_allgather"]
_ALL = global_process_set


def position_of(root: int, process_set: ProcessSet) -> int:
    """`root` is a rank of the whole job."""
    numbers = process_set._added_ranks()
    if root not in numbers:
        raise mx.MXNetError(f"root_rank is {root!r}, but the ranks are {numbers}")
    return numbers.index(root)


def broadcast_into(
    values: Sequence[Sequence[Any]], root: int, name: Any, process_set: ProcessSet = _ALL
) -> None:
    from ..buckets import deliver

    _, buckets = process_set._parts()

    def prepare() -> int:
        buckets.pack([own[:1] for own in values])
        return position_of(root, process_set)

    def move(_communicator: Any, position: int) -> None:
        for result, own in zip(buckets.broadcast(position), values):
            deliver(result, own)

    exchange("broadcast", name, process_set, prepare, move, str(root), values, "OTHER")


def broadcast_(
    tensor: Any, root_rank: int, name: Any = None, priority: int = 0, process_set: ProcessSet = _ALL
) -> Any:
    broadcast_into([[tensor]], root_rank, name, process_set)
    return tensor


def broadcast(tensor: Any, *arguments: Any, **named: Any) -> Any:
    with mx.autograd.pause():
        return broadcast_(tensor.copy(), *arguments, **named)


def barrier(process_set: ProcessSet = _ALL) -> None:
    from ..ranks import Kind, Place

    process_set._parts()[0].vote(Place("a barrier", Kind.OTHER))


def _elements(tensor: Any) -> Any:
    from ..buckets import sound

    return np.atleast_1d(sound(tensor).asnumpy())


def _rows(tensors: Sequence[Any]) -> list[Any]:
    """What must be the same on all ranks, where the first axis may differ."""
    return [(tensor.shape[1:], np.dtype(tensor.dtype).name) for tensor in arrays(tensors)]


def grouped_allgather(
    tensors: Sequence[Any], name: Any = None, priority: int = 0, process_set: ProcessSet = _ALL
) -> list[Any]:
    def prepare() -> list[Any]:
        return [_elements(tensor) for tensor in tensors]

    def move(communicator: Any, own: list[Any]) -> list[Any]:
        parts = zip(*communicator.allgather(own))
        return [array_like(tensor, np.concatenate(each)) for tensor, each in zip(tensors, parts)]

    return exchange("allgather", name, process_set, prepare, move, _rows(tensors))


def allgather(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_allgather([tensor], *arguments, **named)[0]


def alltoall(
    tensor: Any,
    splits: Any = None,
    name: Any = None,
    priority: int = 0,
    process_set: ProcessSet = _ALL,
) -> Any:
    """With `splits`, which may leave the last rows out, it also returns how many came from each."""

    def prepare() -> list[Any]:
        elements, size = _elements(tensor), len(process_set._added_ranks())
        given = splits.asnumpy() if hasattr(splits, "asnumpy") else splits
        counts = np.array([] if given is None else given, int)
        if not counts.size and len(elements) % size == 0:
            return list(np.split(elements, size))
        if counts.shape != (size,) or counts.min() < 0 or counts.sum() > len(elements):
            how = f"into {counts.tolist()}" if counts.size else "evenly"
            raise mx.MXNetError(f"{len(elements)} rows can't be split {how} for {size} ranks")
        return list(np.split(elements, counts.cumsum())[:-1])

    def move(communicator: Any, own: list[Any]) -> Any:
        parts = communicator.alltoall(own)
        result = array_like(tensor, np.concatenate(parts))
        if splits is None:
            return result
        return result, mx.nd.array([len(part) for part in parts], mx.cpu(), "int32")

    return exchange("alltoall", name, process_set, prepare, move, _rows([tensor]))
