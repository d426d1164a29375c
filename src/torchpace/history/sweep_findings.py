"""Findings: the changed cases of a sweep that have one cause, and what became of them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ..stats.comparison import CHANGED, Comparison
from ..stats.sweep_screen import operator_in
from ..stats.verdicts import Verdict
from .side_files import StoredSweep


@dataclass
class SweepFinding:
    cause: str
    verdict: Verdict
    cases: list[Comparison]
    """The largest change first."""
    step: int = 0
    """Its place among the sweeps of a history."""
    left: list[dict[int, float]] = field(default_factory=list)
    """For each case, the absolute logarithm of its change: at its step, and at each later one that
    takes some of it back. Less than the threshold is 0."""
    undoes: list[dict[int, float]] = field(default_factory=list)
    """For each case and its earlier changes, the latest first: how far that change and those after
    it had moved the case the other way."""

    def undone_at(self, down_to: float = 0.0) -> int | None:
        """The step by which no case has more than `down_to` left."""
        steps = [[at for at, size in left.items() if size <= down_to] for left in self.left]
        return max(map(min, steps)) if all(steps) else None

    @property
    def size(self) -> float:
        """The logarithm of its largest change."""
        return _size(self.cases[0])

    @property
    def now(self) -> float:
        """The most that is left of a case in the newest revision."""
        return max(min(left.values()) for left in self.left)

    @property
    def reverted(self) -> int | None:
        """The step of its largest case's last change, if half of it only takes that one back."""
        step, part = next(iter(self.undoes[0].items()), (None, 0.0))
        return step if 2 * part >= abs(self.size) else None

    def net(self, case: int) -> dict[int, dict[int, float]]:
        """For each step of the case's `undoes`: its `left`, for a move that starts before that."""
        least = math.log1p(self.cases[case].threshold)
        return {
            earlier: {
                at: size - undone if size - undone >= least else 0.0
                for at, size in self.left[case].items()
            }
            for earlier, undone in self.undoes[case].items()
        }

    @property
    def operators(self) -> list[str]:
        """Those that its cases call."""
        return list(dict.fromkeys(map(operator_in, self.values("operator"))))

    def values(self, parameter: str) -> list[str]:
        found = (case.screening.params.get(parameter) for case in self.cases if case.screening)
        return list(dict.fromkeys(filter(None, found)))


def findings_of(cases: Iterable[Comparison]) -> list[SweepFinding]:
    """The largest change first.

    A case whose profile names no cause goes with most others of its operator, or else under that.
    """
    changed = [
        (case, case.screening.own_operator(case.name), case.screening.operator)
        for case in cases
        if case.verdict in CHANGED and case.ratio and case.screening
    ]
    changed.sort(key=lambda one: -abs(_size(one[0])))
    named: dict[tuple[str, Verdict], list[str]] = defaultdict(list)
    for case, own, cause in changed:
        if cause and "::" in cause:
            named[own, case.verdict].append(cause)
    groups: dict[tuple[str, Verdict], list[Comparison]] = defaultdict(list)
    for case, own, cause in changed:
        usual = statistics.mode(named[own, case.verdict] or [own])
        groups[cause or usual, case.verdict].append(case)
    return [SweepFinding(cause, verdict, own) for (cause, verdict), own in groups.items()]


def followed(steps: Sequence[Sequence[Comparison]]) -> list[SweepFinding]:
    """Of sweeps that follow each other. Only confirmed changes count."""
    found = [replace(one, step=at) for at, cases in enumerate(steps) for one in findings_of(cases)]
    sizes: dict[str, dict[int, float]] = defaultdict(dict)
    for finding in found:
        for case in finding.cases:
            sizes[case.name][finding.step] = _size(case)
    for finding in found:
        finding.left = [_left(one, finding.step, sizes[one.name]) for one in finding.cases]
        finding.undoes = [_undoes(finding.step, sizes[one.name]) for one in finding.cases]
    return found


def _left(case: Comparison, step: int, sizes: Mapping[int, float]) -> dict[int, float]:
    """It never grows again: a later change in its direction is a finding of its own."""
    sign = math.copysign(1, sizes[step])
    left, level = {step: abs(sizes[step])}, abs(sizes[step])
    for later in (at for at in sizes if at > step):
        level += sign * sizes[later]
        if level < (least := min(left.values())) and least:
            left[later] = level if level >= math.log1p(case.threshold) else 0.0
    return left


def _undoes(step: int, sizes: Mapping[int, float]) -> dict[int, float]:
    sign = math.copysign(1, sizes[step])
    earlier = sorted((at for at in sizes if at < step), reverse=True)
    sums = accumulate(-sign * sizes[at] for at in earlier)
    undone = {at: max(0.0, total) for at, total in zip(earlier, sums, strict=True)}
    return undone if any(undone.values()) else {}


def _size(case: Comparison) -> float:
    return math.log(case.ratio or 1)


def in_a_row(sweeps: Iterable[StoredSweep], order: Sequence[str]) -> list[StoredSweep]:
    """Sweeps that don't overlap, oldest first.

    They cover the most cases and revisions, and do so in the most steps.
    """
    place = {commit: at for at, commit in enumerate(order)}
    ending: dict[str, list[StoredSweep]] = defaultdict(list)
    for sweep in sweeps:
        if place.get(sweep.commits[0], len(order)) < place.get(sweep.commits[1], 0):
            ending[sweep.commits[1]].append(sweep)
    best: list[tuple[int, list[StoredSweep]]] = []
    for at, commit in enumerate(order):
        rows = best[-1:] or [(0, [])]
        for sweep in ending[commit]:
            start = place[sweep.commits[0]]
            covered, row = best[start]
            rows.append((covered + (at - start) * len(sweep.cases), [*row, sweep]))
        best.append(max(rows, key=lambda one: (one[0], len(one[1]))))
    return best[-1][1] if best else []
