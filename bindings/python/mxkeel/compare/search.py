"""Finds out why two runs of a model differ.

That every node agrees on its own proves little, since a library fuses them. So a difference is
put down to ties only if the reference, made to decide each tie as the subject did, gives the
subject's very outputs, and comes to each decision with the subject's values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..model_graph import Entry
from ..model_inputs import Example
from ..model_shapes import shapes_of
from ..model_weights import generator
from .agreement import NOISE, Gap, gap, is_whole
from .causes import DOCUMENTED, TIE, UNEXPLAINED, Cause, cause, chooses, jumps, leaves_stray_memory
from .process import Failure, Library, Result, Task
from .rewrite import alone, tapped

NUDGE = 1e-6
"""By this share the weights and inputs are changed, to see how much rounding can do."""
MARGIN = 10
"""A difference is rounding if it is at most so many times what the nudge does."""


class Finding(NamedTuple):
    at: int
    kind: str
    text: str


class Replay(NamedTuple):
    """The reference's run with the subject's decisions."""

    task: Task
    pins: dict[Entry, Any]
    ours: list[Any]
    """The outputs, then what was pinned, then the gradients."""
    theirs: list[Any]
    gaps: dict[int, Gap]
    """Where those still differ."""
    findings: list[Finding]
    error: float
    """The largest among the rest."""


class Search:
    def __init__(
        self,
        sides: tuple[Library, Library],
        task: Task,
        values: Example,
        results: tuple[Result, Result],
        tolerance: float,
    ) -> None:
        (self.subject, self.reference), self.task, self.results = sides, task, results
        self.nodes, self.tolerance, self.discrete = task.graph.nodes, tolerance, values.discrete
        self.arrays = {**values.weights, **task.values}
        self.outputs: dict[int, list[int]] = {}
        for at, index in task.graph.entries():
            self.outputs.setdefault(at, []).append(index)
        self.live = sorted(at for at in self.outputs if self.nodes[at].op != "null")
        self.jumping = [at for at in self.live if jumps(self.nodes[at], bool(task.wrt))]

    def _finding(self, at: int, reason: Cause, what: str) -> Finding:
        node = self.nodes[at]
        text = f"{node.name} ({node.op}): {what}" + (f"; {reason.text}" if reason.text else "")
        return Finding(at, reason.kind, text)

    def _inputs(self, at: int, known: Mapping[Entry, Any]) -> list[Any]:
        return [
            known[entry] if entry in known else self.arrays[self.nodes[entry[0]].name]
            for entry in self.nodes[at].inputs
        ]

    def _judge(
        self, at: int, inputs: list[Any], wrt: Sequence[int], which: int, pair: tuple[Any, Any]
    ) -> Finding:
        """`which` counts through the node's outputs, and then the gradients of the inputs `wrt`."""
        node, outputs = self.nodes[at], self.outputs[at]

        def rerun(others: list[Any]) -> Any:
            return self.reference.run(alone(self.task, node, others, outputs, wrt)).arrays[which]

        is_gradient = which >= len(outputs)
        reason = cause(node, inputs, pair, rerun, is_gradient, not self.reference.is_mxkeel)
        part = f" in the gradient of input {wrt[which - len(outputs)]}," if is_gradient else ""
        what = f"given equal inputs,{part} {gap(*pair, self.tolerance)}"
        return self._finding(at, reason, what)

    def replay(self, explained: Sequence[int] = ()) -> Replay:
        """Pins the inputs of discontinuous nodes, and the outputs of choices and `explained`."""
        cut = {*explained, *(at for at in self.live if chooses(self.nodes[at]))}
        pinned = {entry for at in {*cut, *self.jumping} for entry in self.nodes[at].inputs}
        pinned |= {(at, index) for at in cut for index in self.outputs[at]}
        taps = sorted(entry for entry in pinned if self.nodes[entry[0]].op != "null")
        count, task, (ours, theirs) = len(self.task.graph.heads), self.task, self.results
        pins: dict[Entry, Any] = {}
        if taps:
            seen = self.subject.run(tapped(task, taps)).outputs[count:]
            pins = {entry: seen[position] for position, entry in enumerate(taps)}
            uncut = [at for at in self.jumping if at not in cut]
            if stray := [
                at for at in uncut if leaves_stray_memory(self.nodes[at], self._inputs(at, pins))
            ]:
                return self.replay([*explained, *stray])
            task = tapped(task, taps, pins)
            theirs = self.reference.run(task)
        # The outputs and gradients to match are those of the subject's first, untouched run.
        arrays = [*ours.outputs, *pins.values(), *ours.gradients]
        gaps, findings, error = {}, [], 0.0
        for position, other in enumerate(theirs.arrays):
            found = gap(arrays[position], other, self.tolerance)
            at, index = taps[position - count] if 0 <= position - count < len(taps) else (-1, 0)
            if not found:
                error = max(error, found.error)
                continue
            if at in cut:
                which, pair = self.outputs[at].index(index), (arrays[position], other)
                finding = self._judge(at, self._inputs(at, pins), (), which, pair)
                if finding.kind != UNEXPLAINED:
                    findings.append(finding)
                    continue
            elif position >= count + len(taps) and not self.reference.is_mxkeel:
                name = task.wrt[position - count - len(taps)]
                if fault := self._slope_fault(name, arrays[position], other):
                    findings.append(fault)
                    continue
            gaps[position] = found
        return Replay(task, pins, arrays, theirs.arrays, gaps, findings, error)

    def _slope_fault(self, name: str, ours: Any, theirs: Any) -> Finding | None:
        """1.9.1 may write PReLU's data gradient over the head gradient, and then read that."""
        for at in self.live:
            node = self.nodes[at]
            is_slope = (
                node.attrs.get("act_type") == "prelu"
                and self.nodes[node.inputs[-1][0]].name == name
            )
            if is_slope and not gap(ours * self.arrays[name], theirs, self.tolerance):
                reason = Cause(DOCUMENTED, "1.9.1's is the true one times the slope")
                return self._finding(at, reason, f"the gradient of {name} differs")
        return None

    def first_tie(self, replay: Replay) -> tuple[Finding | None, bool]:
        """The first decision that the reference, left to itself, takes otherwise.

        Also whether a replay with the reference's own values gives its first results. If not, the
        rewritten graph avoids a fault of the reference, and the ties are not the whole cause.
        """
        taps, first = list(replay.pins), self.results[1]
        if not taps:
            return None, True
        seen = self.reference.run(tapped(self.task, taps)).outputs[len(first.outputs) :]
        own = {entry: seen[position] for position, entry in enumerate(taps)}
        tie = next(filter(None, (self._turned(at, replay.pins, own) for at in self.jumping)), None)
        again = self.reference.run(tapped(self.task, taps, own)).arrays
        return tie, not any(
            gap(x, again[position], MARGIN * self.tolerance)
            for position, x in enumerate([*first.outputs, *seen, *first.gradients])
            if position not in replay.gaps
        )

    def _turned(self, at: int, ours: dict[Entry, Any], theirs: dict[Entry, Any]) -> Finding | None:
        node, sides = self.nodes[at], [self._inputs(at, known) for known in (ours, theirs)]
        gaps = [gap(x, sides[1][position], self.tolerance) for position, x in enumerate(sides[0])]
        if not 0 < (error := max((each.error for each in gaps), default=0)) <= NOISE:
            return None
        wrt = () if jumps(node, in_gradient=False) else [0]
        tasks = (alone(self.task, node, inputs, self.outputs[at], wrt) for inputs in sides)
        one, other = (self.reference.run(task).arrays for task in tasks)
        for position, x in enumerate(one):
            if found := gap(x, other[position], self.tolerance):
                what = f"its inputs are within {error:.1e}, which turns {found.beyond:,} of the "
                what += f"{found.size:,} values of its {'gradient' if wrt else 'output'}"
                return self._finding(at, Cause(TIE), what)
        return None

    def noise(self, replay: Replay) -> dict[int, Gap] | None:
        """What a nudge does to each array that still differs, if that covers them all."""
        if any(found.mismatch for found in replay.gaps.values()):
            return None
        values = dict(replay.task.values)
        for name, x in self.arrays.items():
            if name not in self.discrete and not is_whole(x):
                share = max(NUDGE, float(np.finfo(x.dtype).eps))
                signs = generator(name, 1).integers(0, 2, x.shape, np.int8) * 2 - 1
                values[name] = x + (x * share * signs).astype(x.dtype)
        nudged = self.reference.run(replay.task._replace(values=values)).arrays
        moves = {}
        for position, found in replay.gaps.items():
            ours, theirs = replay.ours[position], replay.theirs[position]
            move = moves[position] = gap(nudged[position], theirs, self.tolerance)
            is_covered = (
                found.error <= MARGIN * move.error and found.distance <= MARGIN * move.distance
            )
            if move.mismatch or (is_whole(ours) and is_whole(theirs)):
                return None
            if not is_covered and not self._is_zero_gradient(replay, position, move):
                return None
        return moves

    def _is_zero_gradient(self, replay: Replay, position: int, move: Gap) -> bool:
        """Such as a bias's before BatchNorm, for which each side has only its own rounding."""
        first = len(replay.ours) - len(self.task.wrt)
        if position < first or (move.error <= NOISE and replay.theirs[position].any()):
            return False
        usual = np.median([np.abs(x).max(initial=0) for x in replay.theirs[first:]])
        return bool(replay.gaps[position].distance <= self.tolerance * usual)

    def walk(self) -> tuple[list[Finding], float]:
        """Runs each node alone on both sides, up to the first that differs for no known reason.

        Returns those that differ, and the largest error among the others.
        """
        graph, error = self.task.graph, 0.0
        findings: list[Finding] = []
        shapes = shapes_of(graph, {name: x.shape for name, x in self.arrays.items()})
        readers = Counter(entry for at in self.live for entry in self.nodes[at].inputs)
        has_gradient = {at for name, at in graph.variables().items() if name in self.task.wrt}
        known: dict[Entry, Any] = {}
        for at in self.live:
            node, inputs = self.nodes[at], self._inputs(at, known)
            if not inputs and "shape" in node.attrs and (at, 0) in shapes:
                # A begin state leaves its batch size to the rest of the graph.
                node = node._replace(attrs={**node.attrs, "shape": str(shapes[at, 0])})
            wrt = [
                position
                for position, (source, _) in enumerate(node.inputs)
                if source in has_gradient and inputs[position].dtype.kind == "f"
            ]
            if wrt and not chooses(node) and node.op != "BlockGrad":
                has_gradient.add(at)
            else:
                wrt = []
            task = alone(self.task, node, inputs, self.outputs[at], wrt)
            try:
                ours, theirs = self.subject.run(task).arrays, self.reference.run(task).arrays
            except Failure as failure:
                return [*findings, self._finding(at, Cause(UNEXPLAINED), str(failure))], error
            for which, x in enumerate(ours):
                if found := gap(x, theirs[which], self.tolerance):
                    findings.append(self._judge(at, inputs, wrt, which, (x, theirs[which])))
                    if findings[-1].kind == UNEXPLAINED:
                        return findings, error
                else:
                    error = max(error, found.error)
            for position, index in enumerate(self.outputs[at]):
                known[at, index] = ours[position]
            readers.subtract(node.inputs)
            known = {entry: x for entry, x in known.items() if readers[entry]}
        return findings, error

    def bisect(self, replay: Replay) -> Finding | None:
        """The first node that differs when the graph ends with it, though it agrees alone."""
        graph = self.task.graph
        entries = [*graph.heads, *replay.pins]
        if not (differing := [entries[each] for each in replay.gaps if each < len(entries)]):
            return None
        culprit = min(differing)
        found = replay.gaps[next(each for each in replay.gaps if entries[each] == culprit)]
        suspects = (graph.ancestors([culprit]) & set(self.live)) - {culprit[0]}
        while suspects:
            at = sorted(suspects)[len(suspects) // 2]
            entry = at, self.outputs[at][0]
            task = self.task._replace(graph=graph._replace(heads=[entry]), wrt=(), source=None)
            ours, theirs = (side.run(task).outputs[0] for side in (self.subject, self.reference))
            if now := gap(ours, theirs, self.tolerance):
                culprit, found = entry, now
                suspects = (suspects & graph.ancestors([entry])) - {at}
            else:
                suspects -= graph.ancestors([entry])
        what = f"no node differs alone, but run with those before it, {found}"
        return self._finding(culprit[0], Cause(UNEXPLAINED), what)
