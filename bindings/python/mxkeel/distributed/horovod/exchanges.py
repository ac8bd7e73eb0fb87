"""What Horovod's operations have in common. Ranks must make them in the same order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx

from .. import setbacks
from . import timeline
from .processes import ProcessSet


def exchange(
    operation: str,
    name: Any,
    process_set: ProcessSet,
    prepare: Callable[[], Any],
    move: Callable[[Any, Any], Any],
    details: Any = None,
    values: Sequence[Sequence[Any]] = (),
    kind: str | None = None,
) -> Any:
    """Once all ranks have run `prepare`, gives the communicator and its result to `move`.

    The ranks must have the same name and details, and the same shapes and types in `values`.
    Without a `kind`, one between a backward pass and its step, as of the loss, is a part of that.
    """
    from ..buckets import place_of, specs_of
    from ..ranks import Kind, Place

    ranks, _ = process_set._parts()
    is_named = isinstance(name, str)
    action = f"{operation} {name!r}" if is_named else operation
    row = f"{operation}.{name}" if is_named else operation
    part = Kind[kind or ("STEP" if setbacks.awaits_step() else "OTHER")]
    specs = specs_of(dict(enumerate(map(arrays, values))))
    place = (
        place_of(action, part, specs, details) if specs else Place(f"the {action}", part, details)
    )
    timeline.mark_cycle()
    with mx.autograd.pause():
        with timeline.span(row, f"NEGOTIATE_{operation.upper()}", place.text), ranks.agreed(place):
            own = prepare()
        with timeline.span(row, operation.upper(), place.text):
            return move(ranks.communicator, own)


def arrays(tensors: Sequence[Any]) -> Sequence[Any]:
    for tensor in tensors:
        if not isinstance(tensor, mx.nd.NDArray):
            raise TypeError(f"Horovod takes MXNet's arrays, but this is of {type(tensor)}")
    return tensors


def array_like(original: Any, elements: Any) -> Any:
    make = mx.np.array if isinstance(original, mx.np.ndarray) else mx.nd.array
    return make(elements, ctx=original.as_nd_ndarray().context, dtype=elements.dtype)
