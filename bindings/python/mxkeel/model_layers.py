"""A graph's inner layers, by the names that MXNet gives their outputs."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from .model_graph import Entry, Graph


def layers(graph: Graph) -> list[tuple[str, Entry]]:
    """Each output of an operator that the graph uses, in the order in which they are computed."""
    entries = [entry for entry in graph.entries() if graph.nodes[entry[0]].op != "null"]
    return list(zip(graph._replace(heads=entries).names("Outputs"), entries)) if entries else []


def with_heads(graph: Graph, heads: Sequence[Entry]) -> Graph:
    """The graph of these entries, without the nodes that they don't need."""
    moved = {at: position for position, at in enumerate(sorted(graph.ancestors(heads)))}
    nodes = [graph.nodes[at] for at in moved]
    nodes = [x._replace(inputs=[(moved[at], index) for at, index in x.inputs]) for x in nodes]
    return graph._replace(nodes=nodes, heads=[(moved[at], index) for at, index in heads])


def select(graph: Graph, wanted: Sequence[str]) -> Graph:
    """The graph of some layers, whose ending `_output` may be left out."""
    if not wanted:
        raise ValueError("name at least one layer")
    known, heads = layers(graph), []
    for layer in wanted:
        found = [entry for name, entry in known if name in (layer, f"{layer}_output")]
        if len(found) > 1:
            raise ValueError(f"{len(found)} layers of the model are named {layer!r}")
        if not found:
            close = difflib.get_close_matches(f"{layer}_output", dict(known), 3, 0)
            raise ValueError(f"the model has no layer named {layer!r}; the closest are {close}")
        heads += found
    return with_heads(graph, heads)
