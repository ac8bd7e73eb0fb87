"""From a graph and its weights to a checked ONNX file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import MXNetError
from ..model_batch import TIME, Batch, find_batch, resized
from ..model_graph import Graph
from ..model_inputs import Example, Input, example
from .checking import Agreement, Checker, Mismatch
from .files import replacing
from .onnx_file import OnnxFile
from .translation import Refusals, translate
from .values import NeedsFixedBatch

TOLERANCE, HALF_TOLERANCE = 1e-3, 2e-2


class Exported(NamedTuple):
    file: OnnxFile
    example: Example
    batch: Batch | str
    """A text says why the batch is fixed."""
    agreements: list[Agreement]
    """For the given inputs, and then for a batch that is one step larger."""


def _larger(inputs: Sequence[Input], first: Example, batch: Batch) -> list[Input]:
    """The user's own samples repeat, and random ones are drawn again."""
    size, larger = batch.size + batch.step, []
    for name, shape, _, values in inputs:
        axis = batch.axes.get(name)
        if values is not None and axis is not None:
            values = np.take(values, np.arange(size), axis, mode="wrap")
        larger.append(Input(name, resized(shape, axis, size), first.inputs[name].dtype, values))
    return larger


def export_onnx(
    graph: Graph,
    weights: Mapping[str, Any] | None,
    inputs: Sequence[Input],
    target: Path,
    *,
    batch_axes: Mapping[str, int] | None = None,
    fixed_batch: bool = False,
    tolerance: float | None = None,
) -> Exported:
    """With None for `weights`, they are made up. Unless it returns, `target` is as it was."""
    try:
        first = example(graph, weights, inputs)
    except (MXNetError, ValueError):
        # No change of the inputs would help with those.
        Refusals(graph).raise_any()
        raise
    if empty := [name for name, array in first.inputs.items() if not array.size]:
        raise ValueError(f"the input {empty[0]} is empty, so it can't check the export")
    types = graph.types({x: y.dtype for x, y in {**first.weights, **first.inputs}.items()})
    usual = HALF_TOLERANCE if np.dtype("float16") in types.values() else TOLERANCE
    limit = usual if tolerance is None else tolerance

    def check(file: OnnxFile, folder: Path | None) -> list[Agreement]:
        checker, batch = Checker(file, folder, graph, first.weights), file.translation.batch
        agreements = [checker.check(first, limit)]
        if batch:
            try:
                second = example(graph, first.weights, _larger(inputs, first, batch), seed=1)
                agreements.append(checker.check(second, limit))
            except (Mismatch, MXNetError, ValueError) as error:
                raise NeedsFixedBatch(
                    f"with a batch of {batch.size + batch.step}, {error}"
                ) from None
        return agreements

    def attempt(batch: Batch | str) -> Exported:
        translation = translate(graph, first, batch if isinstance(batch, Batch) else None)
        file = OnnxFile(translation, target.stem)
        # Checking first leaves nothing behind even if the runtime takes the process down.
        agreements = check(file, None) if file.is_whole else None
        with replacing(target) as path:
            file.save(path)
            return Exported(file, first, batch, agreements or check(file, path.parent))

    shapes = ({x: y.shape for x, y in part.items()} for part in (first.inputs, first.weights))
    batch = "as asked" if fixed_batch else find_batch(graph, next(shapes), next(shapes), batch_axes)
    if isinstance(batch, Batch):
        try:
            return attempt(batch)
        except NeedsFixedBatch as reason:
            batch = str(reason)
    if batch_axes:
        raise ValueError(f"the batch can't vary along those axes: {batch}")
    return attempt(f"{TIME}; --batch-axis can free it" if batch == TIME else batch)
