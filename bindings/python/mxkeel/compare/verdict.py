"""Runs one task on both sides, prints what comes of it, and decides."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import MXNetError
from ..model_inputs import Example
from ..units import size
from .agreement import NOISE, Gap, emptiness, gap, is_coarse
from .causes import HARMLESS, ROUNDING, UNEXPLAINED
from .process import Failure, Library, Result, Task
from .search import NUDGE, Finding, Replay, Search

_SHOWN = 8


class Verdict(enum.Enum):
    """From the best to the worst."""

    SAME = "they agree"
    CLOSE = "they agree, but for ties or rounding"
    SETTING = "they agree, but only with the setting above"
    UNPROVEN = "nothing is proven"
    EXPLAINED = "they differ, for a known reason"
    DIFFERENT = "they differ"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Attempt(NamedTuple):
    """The two sides, as the user has them or with a setting that avoids a known difference."""

    subject: Library
    reference: Library
    setting: str = ""
    only_after_failure: bool = False


def say(label: str, text: object) -> None:
    print(f"{label:<16} {text}", flush=True)


def _duration(result: Result) -> str:
    seconds = result.seconds
    amount = f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
    return amount if result.runs else f"{amount} (first run)"


def _odd(arrays: Sequence[Any]) -> str:
    count = sum(np.count_nonzero(~np.isfinite(x)) for x in arrays)
    return f"; {count:,} values are NaN or infinite" if count else ""


class Comparison:
    def __init__(
        self,
        task: Task,
        values: Example,
        tolerance: float,
        seconds: float,
        timeout: float | None,
    ) -> None:
        self.task, self.values, self.tolerance = task, values, tolerance
        self.seconds, self.timeout = seconds, timeout
        self.results: dict[Library, Result] = {}
        self.names = task.graph.names("Outputs")

    def decide(self, attempts: Sequence[Attempt]) -> Verdict:
        """Goes on to the next attempt while the reference fails, or differs for no known reason."""
        pending: tuple[Attempt, Search, Replay | None] | None = None
        has_failed = False
        for attempt in attempts:
            if attempt.only_after_failure and not has_failed:
                break
            if has_failed:
                say("again with", attempt.setting)
            try:
                ours = self._result(attempt.subject, self.timeout)
            except Failure as failure:
                return self._blame_subject(attempt.reference, failure)
            try:
                limit = self.timeout or max(120, 100 * ours.seconds)
                theirs = self._result(attempt.reference, limit)
            except Failure as failure:
                say("finding", f"with {attempt.setting}: {failure}" if pending else failure)
                has_failed = True
                continue
            if pending is None:
                self._show_costs(attempt)
            elif self._are_alike(pending[1].results, (ours, theirs)):
                break
            elif not has_failed:
                say("again with", attempt.setting)
            has_failed, replay = False, None
            search = Search(attempt[:2], self.task, self.values, (ours, theirs), self.tolerance)
            try:
                if not self._show_gaps(ours, theirs):
                    return self._weigh(search, Verdict.SAME, attempt)
                replay = search.replay()
                if (verdict := self._explain(search, replay)) is not None:
                    return self._weigh(search, verdict, attempt)
            except Failure as failure:
                say("finding", f"while the cause was sought, {failure}")
            pending = attempt, search, replay
        if pending is None:
            # The settings did not help, and may bring failures of their own.
            subject, reference = attempts[0][:2]
            ours = self.results[subject]
            say("finding", f"{subject.name} runs it, in {_duration(ours)}")
            search = Search(
                (subject, reference), self.task, self.values, (ours, ours), self.tolerance
            )
            self._show(search.walk()[0])
            return Verdict.UNPROVEN
        try:
            return self._weigh(pending[1], self._trace(*pending[1:]), pending[0])
        except Failure as failure:
            say("finding", f"while the cause was sought, {failure}")
            return Verdict.DIFFERENT

    def _result(self, side: Library, timeout: float | None) -> Result:
        side.timeout = timeout and timeout + self.seconds
        if side not in self.results:
            # A fresh process, for its peak of memory.
            side.stop()
            self.results[side] = side.run(self.task, self.seconds)
            side.stop()
        return self.results[side]

    def _are_alike(self, before: Sequence[Result], now: Sequence[Result]) -> bool:
        return not any(
            gap(x, now[side].arrays[at], self.tolerance)
            for side, result in enumerate(before)
            for at, x in enumerate(result.arrays)
        )

    def _blame_subject(self, reference: Library, failure: Failure) -> Verdict:
        try:
            self._result(reference, self.timeout or 600)
        except Failure as other:
            raise MXNetError(f"the model runs on neither side: {failure}; {other}") from None
        say("finding", f"{failure}; {reference.name} runs it")
        return Verdict.DIFFERENT

    def _show_costs(self, attempt: Attempt) -> None:
        sides = [(side.name, self.results[side]) for side in attempt[:2]]
        say("time", ", ".join(f"{_duration(result)} on {name}" for name, result in sides))
        peaks = [f"{size(result.peak)} on {name}" for name, result in sides]
        if on_device := sides[0][1].gpu_peak:
            peaks[0] = (
                f"{size(on_device)} on {sides[0][0]} with {size(sides[0][1].peak)} of the host's"
            )
        say("peak memory", ", ".join(peaks))

    def _show_gaps(self, ours: Result, theirs: Result) -> bool:
        """Returns whether anything differs."""
        gaps = [gap(x, theirs.arrays[at], self.tolerance) for at, x in enumerate(ours.arrays)]
        count = len(self.names)
        shown = sorted(sorted(range(count), key=lambda at: not gaps[at])[:_SHOWN])
        for at in shown:
            reason = None if gaps[at] else emptiness(ours.outputs[at])
            note = f", but {reason}, which proves nothing" if reason else _odd([ours.outputs[at]])
            say("output", f"{self.names[at]} {ours.outputs[at].shape}: {gaps[at]}{note}")
        if rest := [gaps[at] for at in range(count) if at not in shown]:
            say("output", f"of {len(rest)} more, {sum(map(bool, rest))} differ")
        if gradients := gaps[count:]:
            say("gradients", self._summary(gradients) + _odd(ours.gradients))
        return any(gaps)

    def _summary(self, gaps: list[Gap]) -> str:
        worst = max(range(len(gaps)), key=lambda at: (bool(gaps[at]), gaps[at].error))
        if not gaps[worst]:
            return f"all {len(gaps)}: {gaps[worst]}"
        counts = f"{sum(map(bool, gaps))} of {len(gaps)} differ"
        return f"{counts}, most of all that of {self.task.wrt[worst]}: {gaps[worst]}"

    def _show(self, findings: Sequence[Finding]) -> None:
        """The first of each kind."""
        for kind in dict.fromkeys(finding.kind for finding in findings):
            first, *others = (finding for finding in findings if finding.kind == kind)
            more = len({finding.at for finding in others} - {first.at})
            label = "first node" if first is findings[0] else "later node"
            say(label, f"[{kind}] {first.text}" + (f" (and {more} more nodes)" if more else ""))

    def _walk(self, search: Search) -> list[Finding]:
        findings, error = search.walk()
        if not findings:
            say("nodes", f"all {len(search.live)}, given equal inputs: {Gap(error)}")
        return findings

    def _explain(
        self, search: Search, replay: Replay, walked: Sequence[Finding] | None = None
    ) -> Verdict | None:
        """A verdict, if the replay accounts for all of the difference."""
        moves = search.noise(replay) if replay.gaps else {}
        if moves is None:
            return None
        findings = [*(walked or ()), *replay.findings]
        if all(finding.kind in HARMLESS for finding in findings):
            tie, is_faithful = search.first_tie(replay)
            if not is_faithful:
                return None
            findings += [tie] if tie else []
        if walked is None and (moves or not findings):
            # A sensitive model would hide a small fault, so each node must pass too.
            findings += self._walk(search)
        self._show(sorted(set(findings)))
        kinds = {finding.kind for finding in findings}
        if UNEXPLAINED in kinds:
            return Verdict.DIFFERENT
        if replay.pins:
            where = f"{search.subject.name}'s values at {len(replay.pins)} of the nodes"
            rest = "all but the following" if moves else "everything"
            say("replay", f"given {where}, {rest} is {Gap(replay.error)}")
        if not findings and not moves:
            say(ROUNDING, "it adds up from each of those nodes to the next")
        noise = [at for at, move in moves.items() if move.error > NOISE or not move.distance]
        if len(moves) > len(noise):
            errors = [(replay.gaps[at].error, moves[at].error) for at in moves if at not in noise]
            say(
                ROUNDING,
                f"up to {max(errors)[0]:.1e} remains, in {len(errors)} of the arrays; a change of "
                f"{NUDGE:g} in the weights moves {search.reference.name} by {max(errors)[1]:.1e}",
            )
        if noise:
            first = len(replay.ours) - len(self.task.wrt)
            if min(noise) < first or len(noise) == len(self.task.wrt):
                say(ROUNDING, "the model amplifies rounding until no digit is left to compare")
                return Verdict.UNPROVEN
            example = self.task.wrt[noise[0] - first]
            say(
                ROUNDING,
                f"{len(noise)} of the gradients, as of {example}, hold nothing but rounding",
            )
        return Verdict.CLOSE if kinds <= HARMLESS else Verdict.EXPLAINED

    def _trace(self, search: Search, replay: Replay | None) -> Verdict:
        findings = self._walk(search)
        kinds = {finding.kind for finding in findings}
        if findings and UNEXPLAINED not in kinds:
            replay = search.replay([finding.at for finding in findings])
            if (verdict := self._explain(search, replay, findings)) is not None:
                return verdict
        self._show(findings)
        if kinds - HARMLESS and UNEXPLAINED not in kinds:
            say("replay", "every other node agrees alone, but no replay can undo this difference")
            return Verdict.EXPLAINED
        if UNEXPLAINED not in kinds:
            if culprit := replay and search.bisect(replay):
                self._show([culprit])
            else:
                say("finding", "the difference arises only when the nodes run together")
        return Verdict.DIFFERENT

    def _weigh(self, search: Search, verdict: Verdict, attempt: Attempt) -> Verdict:
        """Agreement counts only if the outputs could have shown a difference."""
        if verdict.rank > Verdict.CLOSE.rank:
            return verdict
        ours = search.results[0]
        telling: list[Any] = ours.gradients or ours.outputs
        is_weak = any(map(emptiness, ours.outputs)) or all(map(is_coarse, ours.outputs))
        if verdict is Verdict.SAME and is_weak:
            findings = self._walk(search)
            self._show(findings)
            kinds = {finding.kind for finding in findings}
            if kinds - HARMLESS:
                return Verdict.DIFFERENT if UNEXPLAINED in kinds else Verdict.EXPLAINED
        if all(map(emptiness, telling)):
            what = "gradient" if ours.gradients else "output"
            say("finding", f"no {what} varies: give real data, with --input NAME=FILE.npy")
            return Verdict.UNPROVEN
        return Verdict.SETTING if attempt.setting else verdict
