"""Horovod's sums, averages and the like."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from .exchanges import array_like, arrays, exchange
from .processes import ProcessSet, global_process_set

__all__ = [
    "Adasum",
    "Average",
    "Max",
    "Min",
    "Product",
    "Sum",
    "allreduce",
    "allreduce_",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_reducescatter",
    "reducescatter",
]


class Reduction(enum.IntEnum):
    AVERAGE, SUM, ADASUM, MIN, MAX, PROD = range(6)


Average, Sum, Adasum, Min, Max, Product = Reduction


def reduce_into(
    targets: Sequence[Sequence[Any]] | None,
    values: Sequence[Sequence[Any]],
    process_set: ProcessSet,
    name: Any,
    op: Reduction = Sum,
    before: float = 1,
    after: float = 1,
    is_step: bool = False,
    operation: str = "allreduce",
) -> list[Any]:
    """Each list has the arrays of several devices. Without targets, the results are new."""
    from ..buckets import deliver
    from ..launch import mpi

    ranks, buckets = process_set._parts()
    if op not in (Average, Sum, Min, Max, Product):
        reason = "as in Horovod, MXNet has no Adasum" if op == Adasum else f"op is {op!r}"
        raise ValueError(f"{reason}; use hvd.Average, Sum, Min, Max or Product")
    factors = float(before), float(after) / (ranks.size if op == Average else 1)

    def prepare() -> list[Any]:
        if op > Adasum and any(own[0].stype == "row_sparse" for own in values):
            raise NotImplementedError("sparse arrays can only be summed or averaged")
        made = [[mx.nd.zeros_like(own[0].as_nd_ndarray())] for own in values if targets is None]
        buckets.pack(values)
        return made

    def move(_communicator: Any, made: list[Any]) -> list[Any]:
        results = buckets.reduce(getattr(mpi, Reduction(max(op, Sum)).name), *factors)
        for result, own in zip(results, made if targets is None else targets):
            deliver(result, own)
        return [_like(value[0], own[0]) for value, own in zip(values, made)]

    kind = "STEP" if is_step else None
    return exchange(operation, name, process_set, prepare, move, int(op), values, kind)


def _like(original: Any, array: Any) -> Any:
    return array.as_np_ndarray() if isinstance(original, mx.np.ndarray) else array


def _grouped(in_place: bool) -> Callable[..., Any]:
    def allreduce(
        tensors: Sequence[Any],
        average: bool | None = None,
        name: str | None = None,
        priority: int = 0,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        op: Reduction | None = None,
    ) -> Any:
        if op is not None and average is not None:
            raise ValueError("give either op or average")
        op = (Average if average or average is None else Sum) if op is None else op
        values, factors = [[tensor] for tensor in tensors], (prescale_factor, postscale_factor)
        if not values:
            return tensors
        made = reduce_into(values if in_place else None, values, process_set, name, op, *factors)
        return tensors if in_place else made

    return allreduce


grouped_allreduce, grouped_allreduce_ = _grouped(in_place=False), _grouped(in_place=True)


def allreduce(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_allreduce([tensor], *arguments, **named)[0]


def allreduce_(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_allreduce_([tensor], *arguments, **named)[0]


def grouped_reducescatter(
    tensors: Sequence[Any],
    op: Reduction = Average,
    name: Any = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Any]:
    """The first ranks get one row more, if the rows can't be shared evenly."""
    if any(tensor.shape == () for tensor in arrays(tensors)):
        raise ValueError("reducescatter shares out the first axis, which a scalar lacks")
    values, factors = [[tensor] for tensor in tensors], (prescale_factor, postscale_factor)
    totals = reduce_into(None, values, process_set, name, op, *factors, operation="reducescatter")
    ranks, _ = process_set._parts()
    return [
        array_like(each, np.array_split(each.asnumpy(), ranks.size)[ranks.rank]) for each in totals
    ]


def reducescatter(tensor: Any, *arguments: Any, **named: Any) -> Any:
    return grouped_reducescatter([tensor], *arguments, **named)[0]
