"""Which variables are labels or begin states, their shapes, and a graph without its labels."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Container, Iterator, Mapping

from .errors import MXNetError
from .model_graph import Entry, Graph, Node, Shape
from .model_layers import with_heads

_OUTPUT_LAYER = re.compile(r"(Softmax|SVM|(Linear|Logistic|MAE)Regression)Output")
"""These read their label only for the gradient."""
_LOSS = re.compile(
    rf"{_OUTPUT_LAYER.pattern}|softmax_cross_entropy|CTCLoss|_contrib_MultiBoxTarget"
)
"""The second input of each is its label."""
LABEL_NAME = re.compile(r".*labels?[\d_]*")
_STATE_NAME = re.compile(r".*(states?|state_cell|init_[ch])[\d_]*|h0|c0|hx|cx")
"""The two are the names that a predictor takes for labels and begin states."""
_FREE_SHAPES: dict[str, Callable[..., Shape]] = {
    "CTCLoss": lambda scores, *_: (scores[1], max(scores[0] // 2, 1)),
    "_contrib_MultiBoxTarget": lambda anchors, label, scores: (scores[0], 2, 5),
}
"""From the shapes of the inputs, one for a label that may hold any number of letters or boxes."""
_MOST_GUESSES = 32


def _is_only(graph: Graph, at: int, holds: Callable[[Node, int], bool]) -> bool:
    """Whether every use of a variable is of one kind. It may be moved or scaled on the way."""
    shown = graph._replace(nodes=[*graph.nodes, Node("outputs", "", {}, graph.heads)])
    uses = shown.uses(at, lambda x: x.moves or (len(x.inputs) == 1 and x.op != "outputs"))
    return all(holds(*use) for use in uses)


def is_label(graph: Graph, at: int) -> bool:
    return not graph.nodes[at].is_parameter and (
        bool(LABEL_NAME.fullmatch(graph.nodes[at].name))
        or _is_only(graph, at, lambda node, place: place == 1 and bool(_LOSS.fullmatch(node.op)))
    )


def is_optional(graph: Graph, at: int) -> bool:
    """Whether zeros will do for a variable, as a label or a begin state."""
    return not graph.nodes[at].is_parameter and (
        is_label(graph, at)
        or bool(_STATE_NAME.fullmatch(graph.nodes[at].name))
        or _is_only(graph, at, lambda node, place: place > 1 and node.op == "RNN")
    )


def _guesses(graph: Graph, variable: int, shapes: Mapping[Entry, Shape]) -> Iterator[Shape]:
    """The shapes of what the variable becomes and meets, and those less an axis of classes."""
    reached, is_hot = {variable}, False
    for at, node in enumerate(graph.nodes):
        if not any(source in reached for source, _ in node.inputs):
            continue
        reached.add(at)
        if node.op in _FREE_SHAPES:
            with contextlib.suppress(IndexError):
                yield _FREE_SHAPES[node.op](*(shapes.get(entry, ()) for entry in node.inputs))
        for entry in sorted(node.inputs, key=lambda entry: entry[0] not in reached):
            if shape := shapes.get(entry):
                yield from [shape, shape[:-1], shape[:1] + shape[2:]][is_hot:]
        is_hot |= node.op == "one_hot"
    # It meets nothing, so one for each sample.
    yield from (shape[:1] for shape in itertools.islice(shapes.values(), 1))


def fitting_shape(
    graph: Graph, at: int, known: Mapping[str, Shape], shapes: Mapping[Entry, Shape]
) -> Shape | None:
    """For a variable that `shapes` leaves open, the likeliest shape that the graph accepts."""
    for shape in [*dict.fromkeys(filter(None, _guesses(graph, at, shapes)))][:_MOST_GUESSES]:
        with contextlib.suppress(MXNetError, ValueError):
            graph.shapes({**known, graph.nodes[at].name: shape})
            return shape
    return None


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
        ops = [graph.nodes[reader].op for reader, _ in readers[at]]
        is_read = not ops or not all(map(_OUTPUT_LAYER.fullmatch, ops))
        if name not in given and is_read and is_label(graph, at):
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
