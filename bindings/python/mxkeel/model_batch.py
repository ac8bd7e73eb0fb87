"""Which axis of each input is the batch, and how every length in the graph follows it.

The library infers the shapes for several batch sizes. For export, a length that differs between
them must be a linear function of the batch size.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .errors import MXNetError
from .model_flow import Flow
from .model_graph import Entry, Graph, Shape
from .model_labels import with_defaults

_FAR = 1009
"""So many steps away, a length that only seemed linear has given itself away."""
_MOST_GUESSES = 64
TIME = "the first axis is time"


class Batch(NamedTuple):
    axes: Mapping[str, int]
    """For the inputs that have a batch axis."""
    size: int
    step: int
    """The batch size must be a multiple of this, as when a video's frames are grouped."""
    slopes: Mapping[Entry, Shape]
    """By how much each length grows when the batch grows by a step."""


def resized(shape: Shape, axis: int | None, size: int) -> Shape:
    return tuple(size if at == axis else length for at, length in enumerate(shape))


def measure(
    graph: Graph,
    at_size: Callable[[int], Mapping[Entry, Shape]],
    shapes: Mapping[Entry, Shape],
    axes: Mapping[str, int],
    size: int,
    allowed_steps: list[int],
    is_linear: bool = True,
) -> Batch | str:
    """The batch, or why there is none. `at_size` gives the graph's shapes for a batch size."""

    def infer(size: int) -> Mapping[Entry, Shape] | str:
        try:
            found = at_size(size)
        except (MXNetError, ValueError) as error:
            return f"with a batch of {size}, {error}"
        changed = (at for at in shapes if at not in found or len(found[at]) != len(shapes[at]))
        return next(
            (f"the rank of {graph.nodes[at].name} depends on it" for at, _ in changed), found
        )

    reason = ""
    for step in allowed_steps:
        larger = infer(size + step)
        if isinstance(larger, str):
            reason = reason or larger
            continue
        slopes = {at: tuple(b - a for a, b in zip(shapes[at], larger[at])) for at in shapes}
        for steps in {1 - size // step, _FAR} - {0} if is_linear else ():
            other = infer(size + steps * step)
            if isinstance(other, str):
                continue
            for at, shape in shapes.items():
                if other[at] != tuple(a + steps * b for a, b in zip(shape, slopes[at])):
                    return f"the shape of {graph.nodes[at[0]].name} is no linear function of it"
        return Batch(axes, size, step, slopes)
    return reason or "the batch is empty"


def _guesses(inputs: Mapping[str, Shape], lead: int) -> Iterator[dict[str, int]]:
    """The first input's axis `lead`, with any axis of that length in each other input, or none."""
    first, *others = inputs
    if lead >= len(inputs[first]):
        return
    choices = []
    for name in others:
        fitting = [at for at, length in enumerate(inputs[name]) if length == inputs[first][lead]]
        choices.append([*sorted(fitting, key=lambda axis: axis != lead), None])
    for axes in itertools.islice(itertools.product(*choices), _MOST_GUESSES):
        yield {first: lead, **{x: axis for x, axis in zip(others, axes) if axis is not None}}


def _sequences(flow: Flow) -> list[Entry]:
    """What has time as its first axis. A loop without a state may as well go over the samples."""
    return [
        node.inputs[0]
        for at, node in enumerate(flow.nodes)
        if node.op in ("RNN", "_npx_rnn")
        or "interleaved_matmul" in node.op
        or (at in flow.slices and flow.slices[at].states)
        or (
            node.op.endswith("take") and not node.number("axis", 0) and flow.counts(node.inputs[-1])
        )
    ]


def find_batch(
    graph: Graph,
    inputs: Mapping[str, Shape],
    weights: Mapping[str, Shape],
    axes: Mapping[str, int] | None = None,
    is_linear: bool = True,
) -> Batch | str:
    """The batch along `axes`, or along the likeliest ones. Failing that, the reason."""
    known = {**weights, **inputs}
    shapes = with_defaults(graph, known)[1]

    def at_size(axes: Mapping[str, int], size: int) -> dict[Entry, Shape]:
        return with_defaults(graph, {x: resized(known[x], axes.get(x), size) for x in known})[1]

    def along(axes: Mapping[str, int]) -> Batch | str:
        size = next(known[name][axis] for name, axis in axes.items())
        divisors = [step for step in range(1, size + 1) if size % step == 0]
        infer = functools.partial(at_size, axes)
        return measure(graph, infer, shapes, axes, size, divisors, is_linear)

    if axes:
        return along(axes)
    flow = Flow(graph, shapes)
    sequences = _sequences(flow)

    def objection(batch: Batch) -> str | None:
        larger = {x: tuple(map(operator.add, shapes[x], batch.slopes[x])) for x in shapes}
        before, after = flow.shapes, Flow(graph, larger).shapes
        if any(before.get(x, ())[:1] != after.get(x, ())[:1] for x in sequences):
            return TIME
        if any(before.get(x) != after.get(x) for x in flow.conditions):
            return "a condition must stay one element"
        return None

    reasons: list[str] = []
    # No output follows these, as with a mean loss, or with the steps that a loop reads.
    unseen: list[Batch] = []
    for lead in (0, 1) if inputs else ():
        for guess in _guesses(inputs, lead):
            batch = along(guess)
            if isinstance(batch, str):
                reasons.append(batch)
            elif reason := objection(batch):
                reasons.append(reason)
            elif any(any(batch.slopes.get(head, ())) for head in graph.heads):
                return batch
            else:
                unseen.append(batch)
        if not sequences and not unseen:
            break
    return unseen[0] if unseen else next(iter(reasons), "no input has an axis for it")
