"""Finding the revisions at which a case changed, given a way to compare revisions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from .comparison import CHANGED, Comparison, Judgement, Revision
from .verdicts import DecisionRule

Probe = Callable[[Sequence[int], bool], list[Judgement] | None]
"""Compares each of some positions with the next; None if the middle one gives no number.
It raises EndFailed if another one doesn't.

The flag asks for a confirmation, which must not reuse the measurement that raised the suspicion.
"""


class EndFailed(Exception):
    """A commit that has given a number before gives none now."""


@dataclass(frozen=True)
class BisectStep:
    good: int
    bad: int
    """The change lies after `good`, at `bad` or before."""
    judgement: Judgement


class Culprit(Judgement):
    """Its ratio is against `good`: its parent, unless there are several suspects."""

    case: str
    commit: str | None
    """None for a package, or for one of its releases."""
    tag: str | None
    subject: str
    good: Revision
    suspects: list[str]
    """The commits after `good` up to this one. More than one could not be told apart."""
    upstream: str | None = None
    package: str | None = None
    versions: tuple[str | None, str | None] | None = None
    """The package's, before and after. None where it isn't installed."""
    moved_with: list[str] = []
    """The packages that have to match it, and were not told apart from it."""
    only_with: list[str] = []
    """The other culprits without which it changes nothing."""
    packages: list["Culprit"] = []
    """For a commit that changes dependencies, those among them that are to blame."""
    not_a_package: str | None = None
    """What else differs, if the change of packages alone has no effect."""


def counted_once(culprits: Sequence[Culprit]) -> list[Culprit]:
    """Packages that are slow only together each have the ratio of their set."""
    named = {culprit.package for culprit in culprits}
    return [c for c in culprits if all(str(c.package) < n for n in c.only_with if n in named)]


def accounts_for(culprits: Sequence[Culprit], whole: Judgement) -> bool:
    """For at least half of it."""
    ratios = [culprit.ratio for culprit in counted_once(culprits)]
    if not (ratios and all(ratios) and whole.ratio):
        return bool(ratios)
    return abs(math.log(math.prod(filter(None, ratios)))) >= abs(math.log(whole.ratio)) / 2


class BisectReport(BaseModel):
    format: Literal[1] = 1
    before: Revision
    after: Revision
    cases: list[Comparison]
    """The two ends."""
    notes: list[str] = []
    culprits: list[Culprit]
    broken: dict[str, str]
    """The commits, releases or sets of packages that were stepped around, and why."""
    comparisons: int = 0
    """How many it took, each of two or three sides. Those of the ends are among them."""


class Bisection:
    def __init__(
        self, probe: Probe, rule: DecisionRule, weights: Sequence[float] = (), one_way: bool = False
    ) -> None:
        """`weights` says how likely the step to each position after the first is the culprit.

        With `one_way`, a half that goes against the whole is not searched.
        """
        self.probe, self.rule, self.weights, self.one_way = probe, rule, weights, one_way
        self.broken: set[int] = set()

    def steps(self, good: int, bad: int, judgement: Judgement) -> list[BisectStep]:
        """In history's order. A change that no part of the range confirms is the whole range's."""
        try:
            return self._narrowed(good, bad, judgement)
        except EndFailed:
            return [BisectStep(good, bad, judgement)] if judgement.verdict in CHANGED else []

    def _narrowed(self, good: int, bad: int, judgement: Judgement) -> list[BisectStep]:
        grew = self._grew(judgement)
        between = [position for position in range(good + 1, bad) if position not in self.broken]
        if not between:
            return self._confirmed(good, bad, grew)
        middle = self._middle(between, good, bad)
        halves = self.probe([good, middle, bad], False)
        if halves is None:
            self.broken.add(middle)
            return self.steps(good, bad, judgement)

        parts = list(zip([(good, middle), (middle, bad)], halves, strict=True))
        if self.one_way:
            parts = [part for part in parts if self._grew(part[1]) == grew]
        # Steps that are each under the threshold can add up to one that is over it.
        suspects = [part for part in parts if self._may_be_past_threshold(part[1], grew)] or [
            part for part in parts if self._has_moved(part[1], grew)
        ]
        found = [step for ends, half in suspects for step in self.steps(*ends, half)]
        if not found and judgement.verdict in CHANGED:
            return [BisectStep(good, bad, judgement)]
        return found

    def _middle(self, between: list[int], good: int, bad: int) -> int:
        """Broken commits come in runs, so the more are known near the middle, the further off."""
        centre = len(between) // 2
        if self.weights:
            half = sum(self.weights[good:bad]) / 2
            distances = [abs(sum(self.weights[good:position]) - half) for position in between]
            centre = distances.index(min(distances))
        misses = sum(between[0] < position < between[-1] for position in self.broken)
        offset = (2**misses - 1) * (-1) ** misses
        return between[centre + offset] if 0 <= centre + offset < len(between) else between[centre]

    def _confirmed(self, good: int, bad: int, grew: bool) -> list[BisectStep]:
        again = self.probe([good, bad], True)
        return (
            [BisectStep(good, bad, again[0])] if again and self._has_moved(again[0], grew) else []
        )

    def _may_be_past_threshold(self, half: Judgement, grew: bool) -> bool:
        """A sure change counts in either direction: it may hide a revert, and a new slowdown."""
        if half.verdict != "unsure" or not half.ratio:
            return half.verdict in CHANGED
        return (half.ratio if grew else 1 / half.ratio) > 1 + self.rule.threshold / 2

    def _grew(self, change: Judgement) -> bool:
        return change.verdict == self._verdict_for(grew=True) or (change.ratio or 0) > 1

    def _has_moved(self, half: Judgement, grew: bool) -> bool:
        if half.low is None or half.high is None:
            return half.verdict == self._verdict_for(grew)
        return half.low > 1 if grew else half.high < 1

    def _verdict_for(self, grew: bool) -> str:
        return "faster" if grew == self.rule.metric.higher_is_better else "slower"
