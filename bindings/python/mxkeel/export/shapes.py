"""Shapes in and after subgraphs. The library leaves a loop's open if it holds a condition."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence

from .. import model_graph
from ..model_graph import Entry, Graph, Shape
from .nodes import RULES, Node, Unsupported
from .values import FLOAT32, Value


def bound(graph: Graph, inputs: Sequence[Value]) -> tuple[Graph, dict[str, Value]]:
    """A subgraph, and the value of each of its variables."""
    nodes, variables = list(graph.nodes), {}
    for at, value in zip((at for at, node in enumerate(nodes) if node.op == "null"), inputs):
        # Two may have one name, and the shape that one declares may be that of its sequence.
        nodes[at] = nodes[at]._replace(name=f"{nodes[at].name}/{at}", attrs={})
        variables[nodes[at].name] = value
    return graph._replace(nodes=nodes), variables


def require_all(graph: Graph, shapes: Mapping[Entry, Shape]) -> None:
    if not all(entry in shapes for entry in graph.entries()):
        raise Unsupported("shapes that don't follow from those of its inputs")


def _stand_ins(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    graph, variables = bound(graph, inputs)
    shapes = shapes_of(graph, {name: x.shape for name, x in variables.items()})
    require_all(graph, shapes)
    return [Value(FLOAT32, shape=shapes[head]) for head in graph.heads]


def _settled(graph: Graph, at: int, shapes: Mapping[Entry, Shape]) -> Graph:
    """In place of a node, zeros of the shapes that its rule gives."""
    source, nodes = graph.nodes[at], list(graph.nodes)
    node = Node(source.op, source.attrs, None, None)
    node.subgraphs = [functools.partial(_stand_ins, each) for each in source.subgraphs]
    outputs = RULES[node.op].convert(
        node, *(Value(FLOAT32, shape=shapes[x]) for x in source.inputs)
    )
    zeros = [model_graph.Node("_zeros", "zeros", {"shape": str(x.shape)}) for x in outputs]
    body = graph._replace(nodes=zeros, heads=[(index, 0) for index in range(len(zeros))])
    nodes[at] = model_graph.Node("_CachedOp", source.name, {}, (), [body])
    return graph._replace(nodes=nodes)


def shapes_of(graph: Graph, known: Mapping[str, Shape]) -> dict[Entry, Shape]:
    """As `Graph.shapes`, if each loop's states keep their shapes and each two branches agree."""
    shapes = graph.shapes(known)
    for at, index in graph.entries():
        node = graph.nodes[at]
        is_open = node.subgraphs and node.op in RULES and (at, index) not in shapes
        if is_open and all(entry in shapes for entry in node.inputs):
            with contextlib.suppress(Unsupported):
                graph = _settled(graph, at, shapes)
                read = {graph.nodes[source].name for source, _ in graph.entries()}
                shapes.update(graph.shapes({x: known[x] for x in known if x in read}))
    return shapes
