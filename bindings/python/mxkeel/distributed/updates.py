"""Keeps the ranks' weights the same when one of them fails in the middle of an update."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..training import arrays_in
from . import setbacks
from .buckets import Spec, deliver, from_rows, rows_of
from .launch import in_lockstep
from .ranks import Kind, Place, Ranks, failure, shared
from .setbacks import Setback


@contextlib.contextmanager
def alike(ranks: Ranks, weights: Callable[[], Any], updaters: Sequence[Any]) -> Iterator[None]:
    """Around an update, once all ranks have agreed to make it.

    One that is several operators may run out of memory halfway. That rank then copies the result of
    another, and the step has succeeded. Any other failure is raised, once the ranks are alike.
    """
    error = None
    try:
        yield
    except Exception as caught:
        error = caught
    setbacks.forget()
    with in_lockstep():
        outcomes = ranks.communicator.allgather(error and Setback.of(error))
        if not any(outcomes):
            return
        _copy(ranks, outcomes.index(None) if None in outcomes else 0, weights(), updaters)
    for rank, setback in enumerate(outcomes):
        if setback and not (setback.is_shortage and None in outcomes):
            raise shared(error) if error else failure(rank, setback)


def _copy(ranks: Ranks, source: int, weights: Any, updaters: Sequence[Any]) -> None:
    """By way of numpy, so that dense arrays need nothing of the pool that has just run short."""
    is_source, stock = ranks.rank == source, [own for own in updaters if hasattr(own, "states")]
    states = [[own.states[key] for key in sorted(own.states, key=repr)] for own in stock]
    for array in arrays_in([weights, states]):
        spec = Spec.of(array)
        values = (rows_of(array) if spec.is_sparse else array.asnumpy()) if is_source else None
        values = ranks.communicator.bcast(values, source)
        if is_source:
            continue
        if spec.is_sparse:
            deliver(from_rows(spec, [values]), [array])
        else:
            array._sync_copyfrom(values)
    for updater in stock:
        optimizer = getattr(updater.optimizer, "_optimizer", updater.optimizer)
        counts = {
            name: value
            for name, value in vars(optimizer).items()
            if isinstance(value, (int, float)) or "update_count" in name
        }
        vars(optimizer).update(ranks.communicator.bcast(counts, source))


@contextlib.contextmanager
def agreed_update(
    ranks: Ranks, make_states: Callable[[], None], weights: Any, updaters: Sequence[Any]
) -> Iterator[None]:
    """Around an update that follows the sum, and whatever the program does to that."""
    setbacks.forget()
    with ranks.agreed(Place("an update", Kind.STEP)):
        make_states()
    with alike(ranks, lambda: weights, updaters):
        yield
