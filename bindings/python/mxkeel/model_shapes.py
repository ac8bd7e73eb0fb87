"""Shapes in and after subgraphs. The library leaves a loop's open if it holds a condition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .model_graph import Entry, Graph, Node, Shape


class Wiring(NamedTuple):
    """How a loop or a condition joins its subgraphs to its inputs and outputs."""

    sources: Sequence[Sequence[int]]
    """For each variable of each subgraph, which input of the node it is."""
    conditions: int = 0
    """So many of the first subgraphs only decide. The others give the node's outputs."""
    sliced: int = 0
    """Of so many of the first inputs, an iteration gets one slice."""
    stacked: int = 0
    """So many of the first outputs are stacked over the iterations."""
    states: Sequence[int] = ()
    """For each further output of a loop, the input that it replaces in the next iteration."""
    steps: int = 0
    """The most iterations, if that is known."""
    shapes: Sequence[Shape | None] = ()
    """Those of the inputs, as an iteration sees them."""


def wiring(node: Node, shapes: Sequence[Shape | None]) -> Wiring | None:
    """`shapes` are those of the node's inputs. A node that is no control flow has none."""
    if node.op == "_CachedOp":
        return Wiring([range(len(node.inputs))], shapes=shapes)
    if node.op == "_cond":
        parts = [node.numbers(f"{part}_input_locs") for part in ("cond", "then", "else")]
        return Wiring(parts, 1, shapes=shapes)
    if node.op == "_while_loop":
        parts = [node.numbers(f"{part}_input_locs") for part in ("cond", "func")]
        states = [parts[1][at] for at in node.numbers("func_var_locs")]
        stacked, steps = (int(node.number(key, 0)) for key in ("num_out_data", "max_iterations"))
        return Wiring(parts, 1, 0, stacked, states, steps, shapes)
    if node.op != "_foreach":
        return None
    data, carried, rest = (node.numbers(f"{x}_locs") for x in ("in_data", "in_state", "remain"))
    places, sliced = data + carried + rest, len(data)
    return Wiring(
        [sorted(range(len(places)), key=places.__getitem__)],
        sliced=sliced,
        stacked=int(node.number("num_out_data", 0)),
        states=range(sliced, sliced + len(carried)),
        steps=next((shape[0] for shape in shapes[:sliced] if shape), 0),
        # A slice of a vector has shape (1,).
        shapes=[*(x and (x[1:] or (1,)) for x in shapes[:sliced]), *shapes[sliced:]],
    )


def bound(graph: Graph) -> Graph:
    """A subgraph whose variables can be given shapes by name."""
    # Two may have one name, and the shape that one declares may be that of its sequence.
    nodes = [
        node._replace(name=f"{node.name}/{at}", attrs={}) if node.op == "null" else node
        for at, node in enumerate(graph.nodes)
    ]
    return graph._replace(nodes=nodes)


def inner_shapes(node: Node, wires: Wiring, part: int) -> dict[Entry, Shape]:
    """Those in one of a node's subgraphs, in the first iteration."""
    graph = bound(node.subgraphs[part])
    given = zip(graph.variables(), (wires.shapes[source] for source in wires.sources[part]))
    return shapes_of(graph, {name: shape for name, shape in given if shape is not None})


def _steady_shapes(node: Node, wires: Wiring) -> list[Shape] | None:
    """Those of the outputs, if the states keep their shapes and the branches agree."""
    results = []
    for part in range(wires.conditions, len(node.subgraphs)):
        shapes, heads = inner_shapes(node, wires, part), node.subgraphs[part].heads
        if not all(head in shapes for head in heads):
            return None
        results.append([shapes[head] for head in heads])
    rows, rest = results[0][: wires.stacked], results[0][wires.stacked :]
    if results[0] != results[-1] or any(x != wires.shapes[at] for x, at in zip(rest, wires.states)):
        return None
    return [(wires.steps, *shape) for shape in rows] + rest


def shapes_of(graph: Graph, known: Mapping[str, Shape]) -> dict[Entry, Shape]:
    """As `Graph.shapes`, if each loop's states keep their shapes and each two branches agree."""
    shapes = graph.shapes(known)
    for at, index in graph.entries():
        node = graph.nodes[at]
        if (at, index) in shapes or not all(x in shapes for x in node.inputs):
            continue
        wires = wiring(node, [shapes[entry] for entry in node.inputs])
        if wires and (outputs := _steady_shapes(node, wires)):
            # Zeros of those shapes take the node's place.
            zeros = [Node("_zeros", "zeros", {"shape": str(shape)}) for shape in outputs]
            body = graph._replace(nodes=zeros, heads=[(each, 0) for each in range(len(zeros))])
            call = Node("_CachedOp", node.name, {}, (), [body])
            graph = graph._replace(nodes=[*graph.nodes[:at], call, *graph.nodes[at + 1 :]])
            read = {graph.nodes[source].name for source, _ in graph.entries()}
            shapes.update(graph.shapes({x: known[x] for x in known if x in read}))
    return shapes
