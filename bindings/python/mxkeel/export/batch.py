"""Which axis of each input is the batch, and how every length in the graph follows it.

The library infers the shapes for several batch sizes. A length that differs between them must be a
linear function of the batch size, which the ONNX graph then computes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import MXNetError
from ..model_graph import Entry, Graph, Shape
from .shapes import shapes_of
from .values import NeedsFixedBatch, Value, Varying

_FAR = 1009
"""So many steps away, a length that only seemed linear has given itself away."""
_MOST_GUESSES = 64


class Batch(NamedTuple):
    axes: Mapping[str, int]
    """For the inputs that have a batch axis."""
    size: int
    step: int
    """The batch size must be a multiple of this, as when a video's frames are grouped."""
    slopes: Mapping[Entry, Shape]
    """By how much each length grows when the batch grows by a step."""

    def follow(self, entry: Entry, shape: Shape, unit: Value) -> tuple[Any, ...]:
        """`unit` is the batch size in steps."""
        steps = self.size // self.step
        return tuple(
            Varying(unit, slope, length - slope * steps) if slope else length
            for length, slope in zip(shape, self.slopes[entry])
        )

    def within(self, graph: Graph, known: Mapping[str, Any]) -> Mapping[Entry, Any]:
        """The shapes in a subgraph, from those of its variables, which may follow the batch."""

        def at_size(size: int) -> dict[str, Shape]:
            steps = size // self.step
            return {
                name: tuple(x.scale * steps + x.offset if isinstance(x, Varying) else x for x in y)
                for name, y in known.items()
            }

        shapes = shapes_of(graph, at_size(self.size))
        units = [x.unit for shape in known.values() for x in shape if isinstance(x, Varying)]
        if not units:
            return shapes
        inner = _measure(graph, at_size, shapes, {}, self.size, [self.step])
        if isinstance(inner, str):
            raise NeedsFixedBatch(inner)
        return {entry: inner.follow(entry, shape, units[0]) for entry, shape in shapes.items()}


def resized(shape: Shape, axis: int | None, size: int) -> Shape:
    return tuple(size if at == axis else length for at, length in enumerate(shape))


def _measure(
    graph: Graph,
    at_size: Callable[[int], Mapping[str, Shape]],
    shapes: Mapping[Entry, Shape],
    axes: Mapping[str, int],
    size: int,
    allowed_steps: list[int],
) -> Batch | str:
    """The batch, or why there is none. `at_size` gives the variables' shapes for a batch size."""

    def infer(size: int) -> Mapping[Entry, Shape] | str:
        try:
            found = shapes_of(graph, at_size(size))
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
        for steps in {1 - size // step, _FAR} - {0}:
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


def find_batch(
    graph: Graph,
    inputs: Mapping[str, Shape],
    weights: Mapping[str, Shape],
    axes: Mapping[str, int] | None = None,
) -> Batch | str:
    """The batch along `axes`, or along the likeliest ones. Failing that, the reason."""
    known = {**weights, **inputs}
    shapes = shapes_of(graph, known)

    def along(axes: Mapping[str, int]) -> Batch | str:
        def at_size(size: int) -> dict[str, Shape]:
            return {x: resized(known[x], axes.get(x), size) for x in known}

        size = next(known[name][axis] for name, axis in axes.items())
        divisors = [step for step in range(1, size + 1) if size % step == 0]
        return _measure(graph, at_size, shapes, axes, size, divisors)

    if axes:
        return along(axes)
    # These operators put time first, which tells the two apart. A loop without a state may as well
    # go over the samples.
    sequences = [
        node.inputs[0]
        for node in graph.nodes
        if node.op in ("RNN", "_npx_rnn")
        or "interleaved_matmul" in node.op
        or node.numbers("in_state_locs")
    ]
    reasons = []
    for lead in range(2 if sequences else 1) if inputs else ():
        for guess in _guesses(inputs, lead):
            batch = along(guess)
            if isinstance(batch, str):
                reasons.append(batch)
            elif any(batch.slopes.get(entry, (0,))[0] for entry in sequences):
                reasons.append("the first axis is time; --batch-axis can free it")
            else:
                return batch
    return reasons[0] if reasons else "no input has an axis for it"
