"""The options of `mxkeel compare`, and the tasks that they ask for."""

from __future__ import annotations

import argparse
import contextlib
import math
import tempfile
import zipfile
from ctypes import c_int
from pathlib import Path

from ..array import Array, save
from ..errors import MXNetError
from ..library import get, gpu
from ..model_graph import Graph
from ..model_inputs import Example, OpenShape, example, read_weights
from ..model_labels import without_labels
from ..model_options import add_model_arguments, between
from ..paths import library_path
from .agreement import TOLERANCES
from .process import Library, Task, find_stock
from .rewrite import without_dropout
from .verdict import Attempt, Comparison, Verdict, say

_NO_PASSES = {"MXNET_SUBGRAPH_BACKEND": "NONE"}
_PLAIN = {**_NO_PASSES, "MXNET_MKLDNN_ENABLED": "0", "MXNET_ENGINE_TYPE": "NaiveEngine"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(
        parser,
        params="its .params; without them, the weights are made up",
        tolerance="by default 1e-4, or 1e-2 if the model uses float16, or 1e-9 if only float64",
    )
    add = parser.add_argument
    add("--gradients", action="store_true", help="compare a training step's gradients too")
    other = parser.add_mutually_exclusive_group().add_argument
    other(
        "--gpu",
        metavar="N",
        type=between(int, 0, 2**31),
        nargs="?",
        const=0,
        help="compare this GPU, by default the first, with the CPU, both on mxkeel",
    )
    other("--stock-library", metavar="FILE", type=Path, help="by default, the mxnet package's")
    add("--strict", action="store_true", help="fail even for ties, rounding or a needed setting")
    add("--seed", type=between(int, 0, 2**31), default=0, help="for all that is random")
    add(
        "--seconds",
        type=between(float, 0, 10**6),
        default=1.0,
        help="for how long each side is timed; by default 1",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=between(float, 0.001, 10**6),
        help="after which a run has hung; by default, 100 times mxkeel's time and at least 120",
    )


def _attempts(options: argparse.Namespace) -> list[Attempt]:
    if options.gpu is not None:
        count = get(c_int, "MXGetGPUCount")
        if options.gpu >= count:
            raise ValueError(f"there is no {gpu(options.gpu)}; `mxkeel doctor` lists the GPUs")
        device = Library(str(gpu(options.gpu)), library_path(), True, gpu(options.gpu))
        host = Library("the CPU", library_path(), True)
        exact = device.with_settings({"MXNET_CUDA_ALLOW_TENSOR_CORE": "0"})
        reason = "MXNET_CUDA_ALLOW_TENSOR_CORE=0, since tensor cores round float32 to TF32"
        return [Attempt(device, host), Attempt(exact, host, reason)]
    path = find_stock() if options.stock_library is None else options.stock_library.resolve()
    ours, stock = Library("mxkeel", library_path(), True), Library("stock MXNet", path, False)
    reason = "MXNET_SUBGRAPH_BACKEND=NONE, since 1.9.1's oneDNN graph passes have documented faults"
    plain = " ".join(f"{name}={value}" for name, value in _PLAIN.items())
    return [
        Attempt(ours, stock),
        Attempt(ours, stock.with_settings(_NO_PASSES), reason),
        Attempt(ours, stock.with_settings(_PLAIN), plain, only_after_failure=True),
    ]


def _training(task: Task, values: Example) -> Task:
    arrays = {**values.weights, **values.inputs}
    wrt = [
        name
        for name in task.graph.names("Arguments")
        if name in arrays and name not in values.discrete and arrays[name].dtype.kind == "f"
    ]
    if not wrt:
        raise ValueError("the model has no floating-point weight or input to differentiate by")
    return task._replace(graph=without_dropout(task.graph), wrt=wrt, is_training=True, source=None)


def _tolerance(graph: Graph, values: Example) -> float:
    """That of the coarsest type, since its rounding reaches all that comes after."""
    types = graph.types({name: x.dtype for name, x in {**values.weights, **values.inputs}.items()})
    return max(TOLERANCES.get(dtype.name, 0) for dtype in types.values()) or TOLERANCES["float32"]


def _describe(options: argparse.Namespace, values: Example) -> None:
    own = {each.name for each in options.input if each.values is not None}
    for name, x in values.inputs.items():
        say("input", f"{name} {x.shape}: {x.dtype}, {'yours' if name in own else 'random'}")
    for name, x in values.defaults.items():
        say("not given", f"{name} {x.shape}: {'random' if options.gradients else 'zeros'}")
    count = sum(math.prod(x.shape) for x in values.weights.values())
    say("weights", f"{count:,}, {'made up' if options.params is None else 'from the file'}")


def run(options: argparse.Namespace) -> int:
    """The status is 0 if the two sides agree, and 1 if they differ or nothing is proven."""
    try:
        verdict = _compare(options)
    except MemoryError as error:
        raise MXNetError(f"out of memory: {error}") from None
    print()
    say("verdict", verdict.value)
    return int(verdict.rank > (Verdict.SAME if options.strict else Verdict.SETTING).rank)


def _compare(options: argparse.Namespace) -> Verdict:
    source, written = options.symbol.read_bytes(), Graph.as_written(options.symbol)
    if written and any(node.op == "Custom" for node in written.operators()):
        raise NotImplementedError(
            "the model has a custom operator, which only its own program can run; "
            "save the part of the graph before that operator, and compare that"
        )
    graph = Graph.load(options.symbol)
    weights = None if options.params is None else read_weights(options.params)
    try:
        values = example(graph, weights, options.input, options.seed, options.gradients)
    except OpenShape as error:
        if options.gradients:
            raise
        # An output layer predicts the same whatever its label is.
        graph, source = without_labels(graph), None
        needed = [each for each in options.input if each.name in graph.variables()]
        try:
            values = example(graph, weights, needed, options.seed)
        except OpenShape:
            raise error from None
    attempts, verdicts = _attempts(options), []
    with contextlib.ExitStack() as resources:
        for attempt in attempts:
            resources.callback(attempt.subject.stop)
            resources.callback(attempt.reference.stop)
        for side in attempts[0][:2]:
            side.start()
            say(side.name, side.path if side.is_mxkeel else f"{side.path} ({side.version})")
        _describe(options, values)
        tolerance = options.tolerance or _tolerance(graph, values)
        say("tolerance", f"{tolerance:g}")
        params = options.params
        if values.weights and (params is None or zipfile.is_zipfile(params)):
            # Both sides read a file, as they would in service, so that their peaks are true.
            # 1.9.1 can't read an npz.
            params = Path(resources.enter_context(tempfile.TemporaryDirectory()), "model.params")
            with graph.shape_mode():
                save(params, {name: Array(x) for name, x in values.weights.items()})
        given = {**values.inputs, **values.defaults}
        tasks = {"prediction": Task(graph, given, params, seed=options.seed, source=source)}
        if options.gradients:
            tasks["training step"] = _training(tasks["prediction"], values)
        for title, task in tasks.items():
            print(f"\n{title}")
            limits = options.seconds, options.timeout
            verdicts.append(Comparison(task, values, tolerance, *limits).decide(attempts))
            if options.gpu is not None and verdicts[-1] is Verdict.SETTING:
                # The setting must not hide a fault. TF32 has as many digits as float16.
                coarse = max(tolerance, TOLERANCES["float16"])
                print(f"\n{title} with TF32, at a tolerance of {coarse:g}")
                verdicts.append(Comparison(task, values, coarse, *limits).decide(attempts[:1]))
    return max(verdicts, key=lambda each: each.rank)
