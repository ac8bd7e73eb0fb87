"""Tasks that look inside a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..model_graph import Entry, Graph, Node
from .process import Task


def without_dropout(graph: Graph) -> Graph:
    """The two sides would draw different masks in training."""

    def calm(node: Node) -> Node:
        if node.op in ("Dropout", "RNN"):
            return node._replace(attrs={**node.attrs, "p": "0"})
        if node.attrs.get("act_type") == "rrelu" and node.op == "LeakyReLU":
            slope = str((node.number("lower_bound", 0.125) + node.number("upper_bound", 0.334)) / 2)
            return node._replace(attrs={**node.attrs, "lower_bound": slope, "upper_bound": slope})
        return node._replace(subgraphs=list(map(without_dropout, node.subgraphs)))

    return graph._replace(nodes=list(map(calm, graph.nodes)))


def tapped(task: Task, taps: Sequence[Entry], pins: Mapping[Entry, Any] | None = None) -> Task:
    """The task with the `taps` as further outputs.

    Whatever reads an entry of `pins` gets that value instead, exactly, and its gradient still
    flows back to the entry. A tap shows what the entry was before it was pinned.
    """
    nodes: list[Node] = []
    values = dict(task.values)
    moved: dict[int, int] = {}
    replaced: dict[Entry, Entry] = {}

    def add(op: str, *inputs: Entry) -> Entry:
        nodes.append(Node(op, f"mxkeel_compare_{len(nodes)}", {}, inputs))
        return len(nodes) - 1, 0

    def own(entry: Entry) -> Entry:
        return moved[entry[0]], entry[1]

    def read(entry: Entry) -> Entry:
        if pins and entry in pins and entry not in replaced:
            replaced[entry] = add("null")
            values[nodes[-1].name] = pins[entry]
            if task.wrt and pins[entry].dtype.kind == "f":
                zero = add("elemwise_sub", own(entry), add("BlockGrad", own(entry)))
                replaced[entry] = add("elemwise_add", replaced[entry], zero)
        return replaced.get(entry) or own(entry)

    for at, node in enumerate(task.graph.nodes):
        nodes.append(node._replace(inputs=list(map(read, node.inputs))))
        moved[at] = len(nodes) - 1
    heads = list(map(read, task.graph.heads))
    heads += [add("BlockGrad", own(entry)) if task.wrt else own(entry) for entry in taps]
    graph = task.graph._replace(nodes=nodes, heads=heads)
    return task._replace(graph=graph, values=values, taps=len(taps), source=None)


def alone(
    task: Task, node: Node, inputs: Sequence[Any], outputs: Sequence[int], wrt: Sequence[int] = ()
) -> Task:
    """One node on these inputs. `outputs` and `wrt` are positions among its outputs and inputs."""
    names = [f"mxkeel_compare_{position}" for position in range(len(inputs))]
    nodes = [Node("null", name, {}) for name in names]
    nodes.append(node._replace(inputs=[(position, 0) for position in range(len(inputs))]))
    graph = task.graph._replace(nodes=nodes, heads=[(len(inputs), index) for index in outputs])
    values = {name: inputs[position] for position, name in enumerate(names)}
    return Task(graph, values, None, [names[each] for each in wrt], task.is_training, task.seed)
