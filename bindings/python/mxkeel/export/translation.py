"""Applies the rules to a graph's nodes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import MXNetError
from ..model_batch import Batch
from ..model_graph import Entry, Graph
from ..model_inputs import Example
from ..model_shapes import bound, shapes_of
from . import rules as rules
from .batch import follow, within
from .nodes import RULES, Node, Unsupported, describe
from .values import INT64, NeedsFixedBatch, Value, cast, constant, filled, op, take


class Translation(NamedTuple):
    inputs: list[Value]
    outputs: list[tuple[str, Value]]
    jumps: dict[Entry, Value]
    """The computed inputs of the operators that can turn a rounding error into a large one."""
    batch: Batch | None


class Refusals:
    """Collects what can't be exported, so that one message names all of it."""

    def __init__(self, graph: Graph) -> None:
        """Starts with the operators that have no rule."""
        self._nodes: dict[str, list[str]] = defaultdict(list)
        for node in graph.operators():
            if not _has_rule(node.op):
                self.add(node.kind, node.name)

    def add(self, what: str, node: str) -> None:
        self._nodes[what].append(node)

    def raise_any(self) -> None:
        listed = [
            f"{what} (in {nodes[0]}{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
            for what, nodes in sorted(self._nodes.items())
        ]
        if listed:
            raise NotImplementedError(f"unsupported in ONNX export: {'; '.join(listed)}")


def _has_rule(operator: str) -> bool:
    try:
        return describe(operator)[0] in RULES
    except MXNetError:
        return False


def _claim(value: Value, scope: str) -> None:
    """Names the calls that a rule has made after its node."""
    pending = [value]
    while pending:
        call = pending.pop().call
        if call and call.scope is None:
            call.scope = scope
            pending += filter(None, call.inputs)


def _apply(node: Node, inputs: list[Value], count: int) -> list[Value]:
    rule = RULES[node.op]
    result = rule.convert(node, *inputs)
    node.require_read(rule.settled)
    outputs = result if isinstance(result, list) else [result]
    if len(outputs) < count:
        raise Unsupported(f"a use of output {count - 1}")
    return outputs


class _Translator:
    """`jumps` has only those of the outermost graph, since no other's values can be shown."""

    def __init__(self, graph: Graph, batch: Batch | None) -> None:
        self.graph, self.batch, self.refusals = graph, batch, Refusals(graph)
        self.jumps: dict[Entry, Value] = {}
        self.unsettled: list[str] = []

    def inner(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """The outputs of a loop's or a condition's subgraph."""
        graph = bound(graph)
        variables = dict(zip(graph.variables(), inputs))
        known = {name: x.shape for name, x in variables.items()}
        shapes = within(self.batch, graph, known) if self.batch else shapes_of(graph, known)
        if not all(entry in shapes for entry in graph.entries()):
            raise Unsupported("shapes that don't follow from those of its inputs")
        return self.outputs(graph, variables, shapes)

    def outputs(
        self, graph: Graph, variables: dict[str, Value], shapes: Mapping[Entry, Any]
    ) -> list[Value]:
        """A variable that has no value is zeros."""
        types = graph.types({name: x.dtype for name, x in variables.items()})
        used: Mapping[int, list[Entry]] = defaultdict(list)
        for entry in graph.entries():
            used[entry[0]].append(entry)
        values: dict[Entry, Value] = {}
        for at, source in enumerate(graph.nodes):
            entries = used[at]
            # Stand-ins let the nodes after a refused one be tried too.
            values.update({x: Value(types[x], shape=shapes.get(x)) for x in entries})
            if not all(entry in shapes for entry in [*entries, *source.inputs]):
                hint = "; give its own with --input" * (source.op == "null")
                self.unsettled.append(
                    f"the shapes in {source.name} don't follow from those of the inputs{hint}"
                )
            elif source.op == "null":
                zeros = filled(0, shapes[at, 0], types[at, 0])
                values[at, 0] = variables.setdefault(source.name, zeros)
                values[at, 0].shape = shapes[at, 0]
            elif _has_rule(source.op):
                node = Node(source.op, source.attrs, shapes[entries[0]], types[entries[0]])
                node.subgraphs = [functools.partial(self.inner, x) for x in source.subgraphs]
                inputs = [values[x] for x in source.inputs]
                try:
                    with graph.shape_mode():
                        outputs = _apply(node, inputs, entries[-1][1] + 1)
                except Unsupported as reason:
                    self.refusals.add(f"{source.op} with {reason}", source.name)
                    continue
                except NeedsFixedBatch as reason:
                    cause = str(reason) or f"{source.op} in {source.name} needs its length"
                    raise NeedsFixedBatch(cause) from None
                for entry in entries:
                    value = values[entry] = cast(outputs[entry[1]], types[entry])
                    value.shape, value.name = shapes[entry], value.name or source.name
                    _claim(value, source.name)
                if RULES[node.op].jumps and graph is self.graph:
                    self.jumps.update({x: values[x] for x in source.inputs if values[x].call})
        return [values[head] for head in graph.heads]


def translate(graph: Graph, example: Example, batch: Batch | None) -> Translation:
    """Raises NotImplementedError for all that has no rule, or else NeedsFixedBatch."""
    known = {**example.weights, **example.inputs}
    shapes: dict[Entry, Any] = shapes_of(graph, {name: x.shape for name, x in known.items()})
    variables = {name: constant(x, name=name) for name, x in example.weights.items()}
    variables.update({name: Value(x.dtype, name=name) for name, x in example.inputs.items()})
    if batch:
        name, axis = next(iter(batch.axes.items()))
        unit = take(op("Shape", variables[name], dtype=INT64), axis, 0)
        unit = unit if batch.step == 1 else unit / batch.step
        _claim(unit, "batch_size")
        shapes = follow(batch, shapes, unit)
    translator = _Translator(graph, batch)
    outputs = translator.outputs(graph, variables, shapes)
    translator.refusals.raise_any()
    if translator.unsettled:
        raise ValueError(translator.unsettled[0])
    named = list(zip(graph.names("Outputs"), outputs))
    return Translation([variables[name] for name in example.inputs], named, translator.jumps, batch)
