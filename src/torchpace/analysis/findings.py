"""Findings: the changed cases of a sweep that have one cause, and what became of them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .comparison import CHANGED, Comparison
from .screening import operator_in
from .verdicts import Verdict


@dataclass
class Finding:
    cause: str
    verdict: Verdict
    cases: list[Comparison]
    """The largest change first."""
    step: int = 0
    """Its place among the sweeps of a history, as for the next."""
    undone_at: int | None = None
    now: float = 0.0
    """As `size`, up to the last of those."""
    undoes: list["Finding"] = field(default_factory=list)
    """The earlier findings that this one has taken back."""

    @property
    def size(self) -> float:
        """The logarithm of its median ratio."""
        return statistics.median(map(_size, self.cases))

    @property
    def operators(self) -> list[str]:
        """Those that its cases call."""
        return list(dict.fromkeys(map(operator_in, self.values("operator"))))

    def values(self, parameter: str) -> list[str]:
        found = (case.screening.params.get(parameter) for case in self.cases if case.screening)
        return list(dict.fromkeys(filter(None, found)))


def findings_of(cases: Iterable[Comparison]) -> list[Finding]:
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
    return [Finding(cause, verdict, own) for (cause, verdict), own in groups.items()]


def followed(steps: Sequence[Sequence[Comparison]]) -> list[Finding]:
    """Of sweeps that follow each other."""
    found = [findings_of(cases) for cases in steps]
    by_case = [{c.name: (c, one) for one in own for c in one.cases} for own in found]
    for step, own in enumerate(found):
        for finding in own:
            finding.step = step
            _follow(finding, by_case)
    return [finding for own in found for finding in own]


def _follow(finding: Finding, steps: Sequence[Mapping[str, tuple[Comparison, Finding]]]) -> None:
    """Only confirmed changes count. It is undone once half of its cases are back."""
    levels = {case.name: _size(case) for case in finding.cases}
    gone = min(0.5 * abs(finding.size), math.log1p(finding.cases[0].threshold))
    sign = math.copysign(1, finding.size)
    finding.now = finding.size
    for step, changed in list(enumerate(steps))[finding.step + 1 :]:
        later = [changed[name] for name in levels if name in changed]
        for case, _ in later:
            levels[case.name] += _size(case)
        finding.now = statistics.median(levels.values())
        if sign * finding.now <= gone:
            finding.undone_at = step
            for other in {id(one): one for _, one in later}.values():
                shared = sum(case.name in levels for case in other.cases)
                if other.verdict != finding.verdict and 2 * shared >= len(other.cases):
                    other.undoes.append(finding)
            return


def _size(case: Comparison) -> float:
    return math.log(case.ratio or 1)
