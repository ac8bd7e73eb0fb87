"""Lengths that follow the batch size, as expressions that the ONNX graph computes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..model_batch import Batch, measure
from ..model_graph import Entry, Graph, Shape
from ..model_shapes import shapes_of
from .values import NeedsFixedBatch, Value, Varying


def follow(batch: Batch, shapes: Mapping[Entry, Shape], unit: Value) -> dict[Entry, Any]:
    """`unit` is the batch size in steps."""
    steps = batch.size // batch.step
    return {
        entry: tuple(
            Varying(unit, slope, length - slope * steps) if slope else length
            for length, slope in zip(shape, batch.slopes[entry])
        )
        for entry, shape in shapes.items()
    }


def within(batch: Batch, graph: Graph, known: Mapping[str, Any]) -> Mapping[Entry, Any]:
    """The shapes in a subgraph, from those of its variables, which may follow the batch."""

    def at_size(size: int) -> dict[str, Shape]:
        steps = size // batch.step
        return {
            name: tuple(x.scale * steps + x.offset if isinstance(x, Varying) else x for x in y)
            for name, y in known.items()
        }

    shapes = shapes_of(graph, at_size(batch.size))
    units = [x.unit for shape in known.values() for x in shape if isinstance(x, Varying)]
    if not units:
        return shapes
    inner = measure(
        graph, lambda size: shapes_of(graph, at_size(size)), shapes, {}, batch.size, [batch.step]
    )
    if isinstance(inner, str):
        raise NeedsFixedBatch(inner)
    return follow(inner, shapes, units[0])
