"""Runs an exported file in ONNX Runtime, and compares its results with mxkeel's.

Sorting, suppression and thresholds can turn a rounding error into any difference, and can hide a
real one behind their padding. So a graph that has them is also run in stages: their inputs are
compared, and then replaced with mxkeel's.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime

from ..model_graph import Entry, Graph
from ..model_inputs import Example
from ..predictor import Predictor
from .onnx_file import OnnxFile


class Mismatch(Exception):
    """The file doesn't run, or gives other results."""


class Agreement(NamedTuple):
    difference: float
    """The largest, as a share of the largest value of its output."""
    moved: float
    """The share of the outputs' values that agree only when the graph is run in stages."""


def _gaps(actual: Any, expected: Any) -> Any:
    """For the values that differ. Integers, infinities and NaN must be equal."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.array([np.inf])
    differs = (actual != expected) & ~((actual != actual) & (expected != expected))
    gaps = np.abs(actual[differs].astype(float) - expected[differs])
    if expected.dtype.kind != "f":
        return np.full_like(gaps, np.inf)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.where(np.isnan(gaps), np.inf, gaps) / (largest or 1)


def _run(model: onnx.ModelProto, folder: Path | None, inputs: Mapping[str, Any]) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    with contextlib.ExitStack() as stack:
        source = model.SerializeToString()
        if folder:
            file = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".onnx", dir=folder))
            Path(file.name).write_bytes(source)
            source = file.name
        try:
            session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
            return list(session.run(None, inputs))
        except Exception as error:  # Its errors share no narrower class.
            raise Mismatch(f"ONNX Runtime fails: {' '.join(str(error).split())}") from None


def _worst(names: Sequence[str], actual: Any, expected: Any) -> tuple[float, str]:
    return max(zip((float(gaps.max(initial=0)) for gaps in map(_gaps, actual, expected)), names))


class Checker:
    """`folder` holds the weights, if they are not in the model."""

    def __init__(
        self, file: OnnxFile, folder: Path | None, graph: Graph, weights: Mapping[str, Any]
    ) -> None:
        self._model, self._folder, self._graph, self._weights = file.model, folder, graph, weights
        self._outputs = [output.name for output in file.model.graph.output]
        # An operator that changes nothing gives two entries one value.
        values = {x: entry for entry, x in file.translation.jumps.items() if x in file.names}
        self._cuts: dict[str, Entry] = {file.names[x]: entry for x, entry in values.items()}
        self._staged = onnx.ModelProto()
        if values:
            self._staged.CopyFrom(file.model)
        for node in self._staged.graph.node:
            node.input[:] = [f"{x}/given" if x in self._cuts else x for x in node.input]
        for value in values:
            self._staged.graph.input.append(file.describe(f"{file.names[value]}/given", value))
            self._staged.graph.output.append(file.describe(file.names[value], value))

    def _expected(self, inputs: Mapping[str, Any]) -> list[Any]:
        graph = self._graph._replace(heads=[*self._graph.heads, *self._cuts.values()])
        arrays = {**self._weights, **inputs}
        dtypes = {name: array.dtype for name, array in arrays.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        return Predictor(graph, None, shapes, dtypes=dtypes)(**arrays)

    def check(self, example: Example, tolerance: float) -> Agreement:
        inputs, expected = example.inputs, self._expected({**example.defaults, **example.inputs})
        if any(x.size and np.isnan(x).all() for x in expected[: len(self._outputs)]):
            raise Mismatch("an output is all NaN, which proves nothing; give --input NAME=FILE.npy")
        actual = _run(self._model, self._folder, inputs)
        whole = worst = _worst(self._outputs, actual, expected)
        if self._cuts:
            given = {f"{x}/given": y for x, y in zip(self._cuts, expected[len(self._outputs) :])}
            staged = _run(self._staged, self._folder, {**inputs, **given})
            worst = _worst([*self._outputs, *self._cuts], staged, expected)
        if worst[0] > tolerance:
            raise Mismatch(
                f"in ONNX Runtime, {worst[1]} differs from mxkeel's by {worst[0]:.2g} of its "
                f"largest value, and the tolerance is {tolerance:g}"
            )
        if whole[0] <= tolerance:
            return Agreement(max(worst, whole)[0], 0)
        moved = sum((_gaps(*pair) > tolerance).sum() for pair in zip(actual, expected))
        return Agreement(worst[0], moved / sum(output.size for output in actual))
