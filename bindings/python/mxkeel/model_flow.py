"""Where a graph's values go, into its loops and conditions and out of them again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from .model_graph import Entry, Graph, Node, Shape
from .model_shapes import Wiring, inner_shapes, wiring

SINK = "outputs"
"""The operator of a node that reads the graph's heads, or what decides a loop or a branch."""


class Flow:
    """The graph with one iteration of each loop, and both of each two branches, written out.

    It is for analysis, and can't run. Nodes that only move elements stand for the slicing of a
    loop's data, for its states and for its outputs.
    """

    def __init__(
        self, graph: Graph, shapes: Mapping[Entry, Shape] | None = None, is_deep: bool = True
    ) -> None:
        """`shapes` are the graph's. Unless it `is_deep`, a loop or a condition stays one node."""
        self.nodes: list[Node] = []
        self.shapes: dict[Entry, Shape] = {}
        self.slices: dict[int, Wiring] = {}
        """The nodes that slice a loop's data, each with its loop."""
        self.conditions: list[Entry] = []
        self._states: dict[int, tuple[Entry, int]] = {}
        """For each state's node, its next value and the loop's number of steps."""
        self._is_deep = is_deep
        self._add(Node(SINK, "", {}, self._inline(graph, shapes or {}, None)))
        self.graph = graph._replace(nodes=self.nodes, heads=self.nodes[-1].inputs)
        self.variables = self.graph.variables()
        self._readers = self.graph.readers()
        for state, ((source, _), _) in self._states.items():
            self._readers[source].append((state, 0))

    def _add(self, node: Node, shape: Shape | None = None) -> Entry:
        self.nodes.append(node)
        if shape is not None:
            self.shapes[len(self.nodes) - 1, 0] = shape
        return len(self.nodes) - 1, 0

    def _inline(
        self, graph: Graph, shapes: Mapping[Entry, Shape], arguments: Iterator[Entry] | None
    ) -> list[Entry]:
        """Returns the heads. A subgraph has `arguments` for its variables."""
        outputs: list[Sequence[Entry] | int] = []

        def moved(entry: Entry) -> Entry:
            place = outputs[entry[0]]
            new = (place, entry[1]) if isinstance(place, int) else place[entry[1]]
            if entry in shapes:
                self.shapes[new] = shapes[entry]
            return new

        for node in graph.nodes:
            known = [shapes.get(entry) for entry in node.inputs]
            node = node._replace(inputs=list(map(moved, node.inputs)))
            if node.op == "null" and arguments is not None:
                outputs.append([next(arguments)])
            elif self._is_deep and (wires := wiring(node, known)):
                outputs.append(self._open(node, wires, bool(shapes)))
            else:
                outputs.append(self._add(node)[0])
        return list(map(moved, graph.heads))

    def _open(self, node: Node, wires: Wiring, has_shapes: bool) -> list[Entry]:
        inputs, results = list(node.inputs), []
        for at in (*range(wires.sliced), *wires.states):
            inputs[at] = self._add(Node("slice", node.name, {}, [inputs[at]]), wires.shapes[at])
        self.slices.update({at: wires for at, _ in inputs[: wires.sliced]})
        for part, sources in enumerate(wires.sources):
            shapes = inner_shapes(node, wires, part) if has_shapes else {}
            arguments = (inputs[source] for source in sources)
            results.append(self._inline(node.subgraphs[part], shapes, arguments))
        for heads in results[: wires.conditions]:
            self.conditions += heads
            self._add(Node(SINK, node.name, {}, heads))
        for at, head in zip(wires.states, results[-1][wires.stacked :]):
            self._states[inputs[at][0]] = head, wires.steps
        branches = zip(*results[wires.conditions :])
        return [self._add(Node("stack", node.name, {}, heads)) for heads in branches]

    def uses(
        self, name: str, passes: Callable[[Node, int], bool] = Node.moves
    ) -> Iterator[tuple[Node, int]]:
        """The nodes that compute with a variable's elements, and as which of their inputs."""
        pending, seen = [self.variables[name]], set()
        while pending:
            for at, position in self._readers[pending.pop()]:
                if self.nodes[at].op == SINK or not passes(self.nodes[at], position):
                    yield self.nodes[at], position
                elif at not in seen:
                    seen.add(at)
                    pending.append(at)

    def counts(self, entry: Entry) -> int:
        """If it changes with a loop's iterations and with no variable, the loop's steps, or 0."""
        pending, seen, steps = [entry[0]], set(), 0
        while pending:
            if (at := pending.pop()) in seen:
                continue
            if self.nodes[at].op == "null":
                return 0
            seen.add(at)
            pending += [source for source, _ in self.nodes[at].inputs]
            if at in self._states:
                pending.append(self._states[at][0][0])
                steps = steps or self._states[at][1]
            elif at in self.slices:
                steps = steps or self.slices[at].steps
        return steps
