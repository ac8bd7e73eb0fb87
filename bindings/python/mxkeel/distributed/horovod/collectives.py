"""Horovod's operations on arrays and objects. Ranks must make them in the same order."""

from __future__ import annotations

import enum
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from .. import setbacks
from .processes import ProcessSet, global_process_set

__all__ = [
    "Adasum",
    "Average",
    "Max",
    "Min",
    "Product",
    "Sum",
    "allgather",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "alltoall",
    "barrier",
    "broadcast",
    "broadcast_",
    "broadcast_object",
    "grouped_allgather",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_reducescatter",
    "reducescatter",
]
_ALL = global_process_set


class Reduction(enum.IntEnum):
    AVERAGE, SUM, ADASUM, MIN, MAX, PROD = range(6)


Average, Sum, Adasum, Min, Max, Product = Reduction


def _kind() -> Any:
    """An exchange between a backward pass and its step, as of the loss, is a part of the step."""
    from ..ranks import Kind

    return Kind.STEP if setbacks.awaits_step() else Kind.OTHER


def _scaled(array: Any, factor: float) -> None:
    if factor != 1 and np.dtype(array.dtype).kind == "f":
        array *= factor
    elif factor != 1:
        array[:] = (array.asnumpy() * factor).astype(array.dtype)


def reduce_into(
    targets: Sequence[Sequence[Any]] | None,
    values: Sequence[Sequence[Any]],
    process_set: ProcessSet,
    operation: Reduction = Sum,
    factors: tuple[float, float] = (1, 1),
    is_step: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Each list has the arrays of several devices. Without targets, the results are new."""
    from ..buckets import deliver, place_of, specs_of
    from ..launch import mpi
    from ..ranks import Kind

    ranks, buckets = process_set._parts()
    if operation == Adasum:
        raise NotImplementedError("Adasum is not supported; use Average or Sum")
    specs, kind = specs_of(dict(enumerate(values))), Kind.STEP if is_step else _kind()
    action = f"allreduce {name!r}" if name else "allreduce"
    with ranks.agreed(place_of(action, kind, specs, int(operation))), mx.autograd.pause():
        if operation > Adasum and any(spec.is_sparse for spec in specs.values()):
            raise NotImplementedError("sparse arrays can only be summed or averaged")
        made = [[mx.nd.zeros_like(own[0].as_nd_ndarray())] for own in values if targets is None]
        for packed in buckets.pack(values):
            if packed is not None:
                _scaled(packed, factors[0])
    results = buckets.reduce(getattr(mpi, Reduction(max(operation, Sum)).name))
    with mx.autograd.pause():
        for result, own in zip(results, made if targets is None else targets):
            _scaled(result, factors[1] * (1 if result.stype == "default" else factors[0]))
            if operation == Average and np.dtype(result.dtype).kind == "f":
                result /= ranks.size
            elif operation == Average:
                result[:] = result.asnumpy() // ranks.size
            deliver(result, own)
    return [_like(value[0], own[0]) for value, own in zip(values, made)]


def _like(original: Any, array: Any) -> Any:
    return array.as_np_ndarray() if isinstance(original, mx.np.ndarray) else array


def _grouped(in_place: bool) -> Callable[..., list[Any]]:
    def reduce(
        tensors: Sequence[Any],
        average: bool | None = None,
        name: str | None = None,
        priority: int = 0,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = _ALL,
        op: Reduction | None = None,
    ) -> list[Any]:
        if op is not None and average is not None:
            raise ValueError("give either op or average")
        operation = (Average if average or average is None else Sum) if op is None else op
        values, factors = [[tensor] for tensor in tensors], (prescale_factor, postscale_factor)
        made = reduce_into(
            values if in_place else None, values, process_set, operation, factors, name=name
        )
        return list(tensors) if in_place else made

    return reduce


grouped_allreduce, grouped_allreduce_ = _grouped(in_place=False), _grouped(in_place=True)


def allreduce(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_allreduce([tensor], *arguments, **named)[0]


def allreduce_(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_allreduce_([tensor], *arguments, **named)[0]


def broadcast_into(
    values: Sequence[Sequence[Any]], root: int, process_set: ProcessSet = _ALL
) -> None:
    """`root` is a rank of the whole job."""
    from ..buckets import deliver, place_of, specs_of
    from ..ranks import Kind

    ranks, buckets = process_set._parts()
    numbers = process_set.ranks or []
    with ranks.agreed(place_of("broadcast", Kind.OTHER, specs_of(dict(enumerate(values))), root)):
        if root not in numbers:
            raise ValueError(f"root_rank is {root}, but the ranks are {numbers}")
        buckets.pack([own[:1] for own in values])
    for result, own in zip(buckets.broadcast(numbers.index(root)), values):
        deliver(result, own)


def broadcast_(
    tensor: Any, root_rank: int, name: Any = None, priority: int = 0, process_set: ProcessSet = _ALL
) -> Any:
    broadcast_into([[tensor]], root_rank, process_set)
    return tensor


def broadcast(tensor: Any, *arguments: Any, **named: Any) -> Any:
    with mx.autograd.pause():
        return broadcast_(tensor.copy(), *arguments, **named)


def _exchange(
    action: str, process_set: ProcessSet, make: Callable[[], Any], *details: Any
) -> tuple[Any, Any]:
    """Gives the communicator and what `make` has made, once all ranks have done that."""
    from ..ranks import Place

    ranks, _ = process_set._parts()
    with ranks.agreed(Place(action, _kind(), details)):
        made = make()
    return ranks.communicator, made


def _elements(tensor: Any) -> Any:
    from ..buckets import sound

    return np.atleast_1d(sound(tensor).asnumpy())


def _array(original: Any, elements: Any) -> Any:
    make = mx.np.array if isinstance(original, mx.np.ndarray) else mx.nd.array
    return make(elements, ctx=original.as_nd_ndarray().context, dtype=elements.dtype)


def barrier(process_set: ProcessSet = _ALL) -> None:
    from ..ranks import Kind, Place

    process_set._parts()[0].vote(Place("a barrier", Kind.OTHER))


def grouped_allgather(
    tensors: Sequence[Any], name: Any = None, priority: int = 0, process_set: ProcessSet = _ALL
) -> list[Any]:
    """The first axis may differ between the ranks."""
    rest = [(tensor.shape[1:], np.dtype(tensor.dtype).name) for tensor in tensors]
    ranks, own = _exchange("an allgather", process_set, lambda: list(map(_elements, tensors)), rest)
    parts = zip(*ranks.allgather(own))
    return [_array(tensor, np.concatenate(each)) for tensor, each in zip(tensors, parts)]


def allgather(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_allgather([tensor], *arguments, **named)[0]


def alltoall(
    tensor: Any,
    splits: Any = None,
    name: Any = None,
    priority: int = 0,
    process_set: ProcessSet = _ALL,
) -> Any:
    """With `splits`, it also returns how many rows came from each rank."""

    def split() -> list[Any]:
        elements, size = _elements(tensor), process_set.size() or 1
        given = splits.asnumpy() if hasattr(splits, "asnumpy") else splits
        counts = np.array([len(elements) // size] * size if splits is None else given, int)
        if counts.shape != (size,) or counts.min() < 0 or counts.sum() != len(elements):
            raise ValueError(f"{len(elements)} rows can't be split into {counts} for {size} ranks")
        return list(np.split(elements, counts.cumsum()[:-1]))

    rest = tensor.shape[1:], np.dtype(tensor.dtype).name
    ranks, own = _exchange("an alltoall", process_set, split, rest)
    parts = ranks.alltoall(own)
    result = _array(tensor, np.concatenate(parts))
    return (
        result
        if splits is None
        else (result, _array(tensor, np.array(list(map(len, parts)), "i4")))
    )


def grouped_reducescatter(
    tensors: Sequence[Any],
    op: Reduction = Average,
    name: Any = None,
    priority: int = 0,
    process_set: ProcessSet = _ALL,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Any]:
    """The first ranks get one row more, if the rows can't be shared evenly."""
    values, factors = [[tensor] for tensor in tensors], (prescale_factor, postscale_factor)
    totals, (ranks, _) = reduce_into(None, values, process_set, op, factors), process_set._parts()
    return [_array(each, np.array_split(each.asnumpy(), ranks.size)[ranks.rank]) for each in totals]


def reducescatter(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_reducescatter([tensor], *arguments, **named)[0]


def broadcast_object(obj: Any, root_rank: int = 0, name: Any = None) -> Any:
    def pickled() -> bytes | None:
        if root_rank not in (_ALL.ranks or ()):
            raise ValueError(f"root_rank is {root_rank}, but the ranks are {_ALL.ranks}")
        return pickle.dumps(obj) if _ALL.rank() == root_rank else None

    ranks, own = _exchange("the broadcast of an object", _ALL, pickled, root_rank)
    data = ranks.bcast(own, root_rank)
    return obj if own else pickle.loads(data)


def allgather_object(obj: Any, name: Any = None) -> list[Any]:
    ranks, own = _exchange("the allgather of objects", _ALL, lambda: pickle.dumps(obj))
    return [pickle.loads(data) for data in ranks.allgather(own)]
