"""The options of `mxkeel export`, and its report."""

from __future__ import annotations

import argparse
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..array import load
from ..errors import MXNetError
from ..model_graph import Graph
from ..model_inputs import Input, listed, read_weights, stem
from ..model_labels import LABEL_NAME, without_labels, without_losses
from ..model_layers import select
from ..model_options import add_model_arguments
from ..units import size
from .files import plain_names, replacing, require_writable, weights_writer
from .pairing import names_conflict, shapes_conflict
from .translation import Refusals

if TYPE_CHECKING:
    from .model import Exported

_EXTRA = "onnx", "onnxruntime", "safetensors"


def _named_axis(argument: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=(\d+)", argument)):
        raise argparse.ArgumentTypeError(f"{argument!r} does not read like data=1")
    return match[1], int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(
        parser,
        params="its .params",
        tolerance="a share of each output's largest value; by default 1e-3, or 2e-2 with float16",
    )
    add = parser.add_argument
    add(
        *("-o", "--output"),
        type=Path,
        required=True,
        help="the ONNX file; one that ends in .safetensors or .npz gets the weights alone",
    )
    add(
        "--layer",
        metavar="NAME",
        action="append",
        help="an inner layer to give in place of the model's outputs; may be repeated",
    )
    batch = parser.add_mutually_exclusive_group().add_argument
    batch(
        "--batch-axis",
        metavar="NAME=AXIS",
        type=_named_axis,
        action="append",
        default=[],
        help="the axis that varies, once for each input that has one; by default, it is found",
    )
    batch("--fixed-batch", action="store_true", help="keep every shape as it is given")
    add("--random-weights", action="store_true", help="make the weights up, in place of params")


def _say(topic: str, text: str) -> None:
    print(f"{topic:<10}{text}")


def _export_weights(options: argparse.Namespace, write: Any) -> None:
    try:
        graph, refusal = Graph.load(options.symbol), None
    except (MXNetError, NotImplementedError) as error:
        # The weights of a model with a custom operator are worth having too.
        written = Graph.as_written(options.symbol)
        if written is None or options.layer:
            raise
        graph, refusal = written, error
    graph = select(graph, options.layer) if options.layer else graph
    arrays = plain_names({name: array.numpy() for name, array in load(options.params).items()})
    stored, needed = {stem(name): x.shape for name, x in arrays.items()}, graph.variables()
    conflict = names_conflict(graph, stored, options.input)
    if not conflict and not refusal:
        conflict = shapes_conflict(graph, stored, options.input)
    if conflict:
        raise ValueError(f"{options.params} does not belong to {options.symbol}: {conflict}")
    if refusal:
        _say("checked", f"only the names, since {refusal}")
    if options.layer:
        arrays = {name: array for name, array in arrays.items() if stem(name) in needed}
    elif spare := [name for name in stored if name not in needed]:
        _say("unused", f"{listed(spare)}: written, but not in the symbol")
    with replacing(options.output) as path:
        write(arrays, path)
    _say("wrote", f"{options.output}: {len(arrays)} arrays, {size(options.output.stat().st_size)}")


def _batch_axes(given: list[tuple[str, int]], inputs: list[Input]) -> dict[str, int]:
    shapes = {each.name: each.shape for each in inputs}
    for name, axis in given:
        if axis >= len(shapes.get(name, ())):
            raise ValueError(f"--batch-axis names axis {axis} of {name}, which no input has")
    if len({shapes[name][axis] for name, axis in given}) > 1:
        raise ValueError("the axes that --batch-axis names must have one length")
    return dict(given)


def _report(exported: Exported) -> None:
    model, batch = exported.file.model, exported.batch
    values = exported.file.translation.inputs + [x for _, x in exported.file.translation.outputs]
    ports = [("input", x) for x in model.graph.input] + [("output", x) for x in model.graph.output]
    for (topic, port), value in zip(ports, values):
        lengths = (dim.dim_param or str(dim.dim_value) for dim in port.type.tensor_type.shape.dim)
        _say(topic, f"{port.name}: {value.dtype} ({', '.join(lengths)})")
    if states := [name for name in exported.example.defaults if not name.endswith("/label")]:
        _say("zeros", f"{', '.join(states)}; --input makes one an input")
    if isinstance(batch, str):
        _say("batch", f"fixed: {batch}")
    else:
        multiple = f", in multiples of {batch.step}" * (batch.step > 1)
        _say("batch", f"dynamic{multiple}; checked at {batch.size} and {batch.size + batch.step}")
    worst = max(agreement.difference for agreement in exported.agreements)
    _say(
        "checked", f"ONNX Runtime is within {worst:.1e} of mxkeel, as a share of the largest value"
    )
    if moved := max(agreement.moved for agreement in exported.agreements):
        _say(
            "", "if each sort and threshold gets equal inputs. Left to rounding, their close calls"
        )
        _say("", f"reorder or change {100 * moved:.2g}% of the output values")


def _export_model(options: argparse.Namespace) -> int:
    from .checking import Mismatch
    from .model import export_onnx
    from .onnx_file import OPSET

    try:
        whole = Graph.load(options.symbol)
    except (MXNetError, NotImplementedError):
        # The library names only the first operator that it lacks.
        if written := Graph.as_written(options.symbol):
            Refusals(written).raise_any()
        raise
    if not whole.heads:
        raise ValueError(f"{options.symbol} has no outputs")
    weights = read_weights(options.params) if options.params else {}
    graph = without_labels(select(whole, options.layer) if options.layer else whole)
    graph, losses = without_losses(graph, {*weights, *(each.name for each in options.input)})
    needed, known = graph.variables(), whole.variables()
    unused = [x.name for x in options.input if x.name not in needed]
    unused = [name for name in unused if name in known or LABEL_NAME.fullmatch(name)]
    inputs = [each for each in options.input if each.name not in unused]
    try:
        exported = export_onnx(
            *(graph, None if options.random_weights else weights, inputs, options.output),
            batch_axes=_batch_axes(options.batch_axis, inputs),
            fixed_batch=options.fixed_batch,
            tolerance=options.tolerance,
        )
    except Mismatch as error:
        print(f"mxkeel: nothing was written: {error}", file=sys.stderr)
        return 1
    _report(exported)
    if losses or unused:
        _say("dropped", ", ".join([*losses, *unused]))
    if options.random_weights:
        _say("weights", "random")
    if not exported.file.is_whole:
        _say(
            "weights", f"in {options.output.resolve().name}.data, which must stay beside the model"
        )
    _say("wrote", f"{options.output}: opset {OPSET}, {size(options.output.stat().st_size)}")
    return 0


def run(options: argparse.Namespace) -> int:
    """The status is 1 if the file fails its check."""
    write = weights_writer(options.output)
    if options.params is None and (write or not options.random_weights):
        hint = "" if write else ", or --random-weights"
        raise ValueError(f"give the model's .params file after its symbol{hint}")
    if options.params and options.random_weights:
        raise ValueError("--random-weights takes the place of the .params file")
    for source in filter(None, (options.symbol, options.params)):
        if source.stat() and options.output.exists() and options.output.samefile(source):
            raise ValueError(f"the output would replace {source}")
    require_writable(options.output)
    # So that the unfinished file is removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if write:
            _export_weights(options, write)
            return 0
        return _export_model(options)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        raise ValueError(f"this needs {error.name}: pip install 'mxkeel[onnx]'") from None
    except MemoryError as error:
        raise ValueError(str(error) or "out of memory") from None
    finally:
        signal.signal(signal.SIGTERM, previous)
