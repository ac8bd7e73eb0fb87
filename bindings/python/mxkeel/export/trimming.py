"""What is left of a training graph once it has no labels."""

from __future__ import annotations

import re
from collections.abc import Container

from ..model_graph import Graph, Node
from ..model_layers import with_heads

_OUTPUT_LAYER = re.compile(r"Softmax|.*Output")
"""These read their second input, the label, only for the gradient."""
_LOSS = re.compile(r"softmax_cross_entropy|.*(CTCLoss|ctc_loss|MultiBoxTarget|multibox_target)")
_LABEL = re.compile(r".*labels?[\d_]*")


def without_labels(graph: Graph) -> Graph:
    """Each output layer gets a label of its own, so nothing that computes the old one is needed."""
    nodes: list[Node] = []
    moved: list[int] = []
    for node in graph.nodes:
        inputs = [(moved[at], index) for at, index in node.inputs]
        if _OUTPUT_LAYER.fullmatch(node.op):
            inputs[1] = len(nodes), 0
            nodes.append(Node("null", f"{node.name}/{len(nodes)}/label", {}))
        moved.append(len(nodes))
        nodes.append(node._replace(inputs=inputs))
    return with_heads(graph._replace(nodes=nodes), [(moved[at], i) for at, i in graph.heads])


def without_losses(graph: Graph, given: Container[str]) -> tuple[Graph, list[str]]:
    """Leaves out the outputs that need a label which is not `given`, and names them too."""
    readers, labels = graph.readers(), set()
    for name, at in graph.variables().items():
        uses = [(graph.nodes[reader].op, position) for reader, position in readers[at]]
        is_target = any(position == 1 and _LOSS.fullmatch(op) for op, position in uses)
        is_read = not uses or not all(_OUTPUT_LAYER.fullmatch(op) for op, _ in uses)
        if name not in given and is_read and (is_target or _LABEL.fullmatch(name)):
            labels.add(at)
    is_loss = [bool(labels & graph.ancestors([head])) for head in graph.heads]
    if all(is_loss):
        names = " and ".join(sorted(graph.nodes[at].name for at in labels))
        raise ValueError(
            f"every output depends on the label {names}: choose an earlier one with --layer, "
            "or make the label an input with --input"
        )
    kept = [head for head, dropped in zip(graph.heads, is_loss) if not dropped]
    losses = [name for name, dropped in zip(graph.names("Outputs"), is_loss) if dropped]
    return with_heads(graph, kept), losses
