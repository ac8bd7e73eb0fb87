"""Which variables are labels or begin states, their shapes, and a graph without its labels."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from .errors import MXNetError
from .model_flow import SINK, Flow
from .model_graph import Entry, Graph, Node, Shape
from .model_layers import with_heads
from .model_shapes import shapes_of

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


def _is_only(flow: Flow, name: str, holds: Callable[[Node, int], bool]) -> bool:
    """Whether every use of a variable is of one kind. It may be moved or scaled on the way."""
    uses = list(flow.uses(name, lambda x, place: x.moves(place) or len(x.inputs) == 1))
    return bool(uses) and all(holds(*use) for use in uses)


def _is_label(flow: Flow, name: str) -> bool:
    return not flow.nodes[flow.variables[name]].is_parameter and (
        bool(LABEL_NAME.fullmatch(name))
        or _is_only(flow, name, lambda node, place: place == 1 and bool(_LOSS.fullmatch(node.op)))
    )


def optional(graph: Graph, names: Iterable[str], is_deep: bool = True) -> list[str]:
    """Those of some variables for which zeros will do, as labels or begin states."""
    flow = Flow(graph, is_deep=is_deep)
    return [
        name
        for name in names
        if not flow.nodes[flow.variables[name]].is_parameter
        and (
            _is_label(flow, name)
            or _STATE_NAME.fullmatch(name)
            or _is_only(flow, name, lambda node, place: place > 1 and node.op == "RNN")
        )
    ]


def _guesses(flow: Flow, name: str) -> Iterator[Shape]:
    """The shapes of what the variable becomes and meets, and those less an axis of classes."""
    # Each node that it reaches, with the axes that loops have sliced off on the way.
    reached: dict[int, Shape] = {flow.variables[name]: ()}
    shapes, is_hot = flow.shapes, False
    for at, node in enumerate(flow.nodes):
        leads = [reached[source] for source, _ in node.inputs if source in reached]
        if not leads or node.op == SINK:
            continue
        lead = reached[at] = (*leads[0], flow.slices[at].steps) if at in flow.slices else leads[0]
        if node.op in _FREE_SHAPES:
            with contextlib.suppress(IndexError):
                yield lead + _FREE_SHAPES[node.op](*(shapes.get(x, ()) for x in node.inputs))
        for entry in sorted(node.inputs, key=lambda entry: entry[0] not in reached):
            if shape := shapes.get(entry):
                yield from [lead + x for x in (shape, shape[:-1], shape[:1] + shape[2:])][is_hot:]
        is_hot |= node.op == "one_hot"
    # It meets nothing, so one for each sample.
    yield from (shapes[entry][:1] for entry in sorted(shapes)[:1])


def with_defaults(
    graph: Graph, known: Mapping[str, Shape]
) -> tuple[dict[str, Shape], dict[Entry, Shape]]:
    """The likeliest shape of each label or begin state that is left open, and then all shapes."""
    guessed: dict[str, Shape] = {}
    shapes, variables = shapes_of(graph, known), graph.variables()
    for name in optional(graph, [x for x, at in variables.items() if (at, 0) not in shapes]):
        if name in known or (variables[name], 0) in shapes:
            continue
        guesses = dict.fromkeys(filter(None, _guesses(Flow(graph, shapes), name)))
        for shape in itertools.islice(guesses, _MOST_GUESSES):
            with contextlib.suppress(MXNetError, ValueError):
                shapes = shapes_of(graph, {**known, **guessed, name: shape})
                guessed[name] = shape
                break
    return guessed, shapes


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
    flow, labels = Flow(graph), set()
    for name, at in graph.variables().items():
        ops = [node.op for node, _ in flow.uses(name)]
        is_read = not ops or not all(map(_OUTPUT_LAYER.fullmatch, ops))
        if name not in given and is_read and _is_label(flow, name):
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
