"""Finding the revisions or packages at which a case changed, given a way to compare them."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal

from pydantic import BaseModel

from .comparison import CHANGED, Comparison, Judgement, Revision
from .verdicts import DecisionRule

CompareFn = Callable[[Sequence[int], bool], list[Judgement] | None]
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
    """How many it took, each of two to four sides. Those of the ends are among them."""
    finished: bool = True
    """False if the time of `--total` ran out."""


class Bisection:
    def __init__(
        self,
        compare: CompareFn,
        rule: DecisionRule,
        weights: Sequence[float] = (),
        one_way: bool = False,
        guesses: Sequence[int] = (),
    ) -> None:
        """`weights` says how likely the step to each position after the first is the culprit.

        With `one_way`, a half that goes against the whole is not searched. `guesses` are the
        positions to try first. A wrong guess or weight only costs time.
        """
        self.compare, self.rule, self.weights, self.one_way = compare, rule, list(weights), one_way
        self.guesses = list(guesses)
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
        while (guess := self._next_guess(good, bad)) is not None:
            if culprit := self._tried(guess, judgement):
                return self._beside(culprit, good, bad, judgement)
        middle = self._middle(between, good, bad)
        if (halves := self.compare([good, middle, bad], False)) is None:
            self.broken.add(middle)
            return self.steps(good, bad, judgement)
        parts = [BisectStep(good, middle, halves[0]), BisectStep(middle, bad, halves[1])]
        if not (found := self._within(parts, judgement, [])) and judgement.verdict in CHANGED:
            return [BisectStep(good, bad, judgement)]
        return found

    def _within(
        self, parts: list[BisectStep], whole: Judgement, found: list[BisectStep]
    ) -> list[BisectStep]:
        """Once the culprits account for the whole, only a part that has changed is searched."""
        grew = self._grew(whole)
        if self.one_way:
            parts = [part for part in parts if self._grew(part.judgement) == grew]
        # Steps that are each under the threshold can add up to one that is over it.
        suspects = [part for part in parts if self._may_be_past_threshold(part.judgement, grew)]
        suspects = suspects or [part for part in parts if self._has_moved(part.judgement, grew)]
        for part in sorted(suspects, key=lambda part: -abs(math.log(part.judgement.ratio or 1))):
            if part.judgement.verdict in CHANGED or not self._account_for(found, whole):
                found = [*found, *self.steps(part.good, part.bad, part.judgement)]
        return sorted(found, key=lambda step: step.good)

    def _next_guess(self, good: int, bad: int) -> int | None:
        """Also the only position in the range that has any weight. Each is tried once."""
        weighted = [at for at in range(good + 1, bad + 1) if self.weights and self.weights[at - 1]]
        guesses = [at for at in self.guesses if at in weighted] or weighted * (len(weighted) == 1)
        for at in guesses[:1]:
            self.weights[at - 1] = 0
            return at
        return None

    def _tried(self, guess: int, whole: Judgement) -> BisectStep | None:
        """No measurement has raised this suspicion, so the first one confirms it."""
        with suppress(EndFailed):
            for step in self._confirmed(guess - 1, guess, self._grew(whole)):
                if step.judgement.verdict in CHANGED or self._account_for([step], whole):
                    return step
        return None

    def _beside(self, found: BisectStep, good: int, bad: int, whole: Judgement) -> list[BisectStep]:
        """With the other culprits, if it is not all."""
        if self._account_for([found], whole):
            return [found]
        positions = sorted({good, found.good, found.bad, bad})
        with suppress(EndFailed):
            judged = zip(pairwise(positions), self.compare(positions, False) or (), strict=False)
            parts = [BisectStep(*ends, one) for ends, one in judged if ends[1] != found.bad]
            # What the culprit leaves of the whole may be only the error of their two ratios.
            grew = self._grew(whole)
            parts = [
                part
                for part in parts
                if part.judgement.verdict in CHANGED or self._has_moved(part.judgement, grew)
            ]
            return self._within(parts, whole, [found])
        return [found]

    def _account_for(self, steps: Sequence[BisectStep], whole: Judgement) -> bool:
        """Whether what they leave of it is under the threshold, and under half of it."""
        ratios = [step.judgement.ratio for step in steps]
        if not (ratios and all(ratios) and whole.ratio):
            return False
        left = abs(math.log(whole.ratio / math.prod(filter(None, ratios))))
        return left < min(self.rule.limit, abs(math.log(whole.ratio)) / 2)

    def _middle(self, between: list[int], good: int, bad: int) -> int:
        """Broken commits come in runs, so the more are known near the middle, the further off."""
        centre = len(between) // 2
        if any(self.weights[good:bad]):
            sums = list(accumulate(self.weights[good:bad], initial=0.0))
            half = sums[-1] / 2
            median = good + next(at for at, weight in enumerate(sums) if weight >= half)
            distances = [(abs(sums[at - good] - half), abs(at - median)) for at in between]
            centre = distances.index(min(distances))
        misses = sum(between[0] < position < between[-1] for position in self.broken)
        offset = (2**misses - 1) * (-1) ** misses
        return between[centre + offset] if 0 <= centre + offset < len(between) else between[centre]

    def _confirmed(self, good: int, bad: int, grew: bool) -> list[BisectStep]:
        again = self.compare([good, bad], True)
        return (
            [BisectStep(good, bad, again[0])] if again and self._has_moved(again[0], grew) else []
        )

    def _may_be_past_threshold(self, half: Judgement, grew: bool) -> bool:
        """A sure change counts in either direction: it may hide a revert, and a new slowdown."""
        if half.verdict != "unsure" or not half.ratio:
            return half.verdict in CHANGED
        return (half.ratio if grew else 1 / half.ratio) > 1 + self.rule.threshold / 2

    def _grew(self, change: Judgement) -> bool:
        verdict = "faster" if change.verdict == "different" else change.verdict
        return verdict == self._verdict_for(grew=True) or (change.ratio or 0) > 1

    def _has_moved(self, half: Judgement, grew: bool) -> bool:
        if half.low is None or half.high is None:
            return half.verdict == self._verdict_for(grew)
        return half.low > 1 if grew else half.high < 1

    def _verdict_for(self, grew: bool) -> str:
        return "faster" if grew == self.rule.metric.higher_is_better else "slower"


Moved = frozenset[str]
MAX_PARTNERS = 3
MAX_SINGLED_OUT = 2


@dataclass(frozen=True)
class BlamedPackages:
    packages: Sequence[str]
    """The likeliest first. There are several if they have to match, or couldn't be told apart."""
    judgement: Judgement
    beside: Moved
    """What else had been moved, on both sides of its judgement."""
    only_with: Sequence[str] = ()
    is_certain: bool = True
    is_measured: bool = True
    """False if the old side gives no number with these packages."""


@dataclass
class PackageSearch:
    needs: Mapping[str, Collection[str]]
    """For each package that differs, those that have to move with it or before it."""
    weights: Mapping[str, float]
    """How likely each is to blame."""
    compare: Callable[[Moved, Moved], Judgement | None]
    """None if a side gives no number."""
    steps: Callable[[Sequence[Moved], Judgement, Sequence[float]], list[BisectStep]]
    """Bisects a line of environments, given how its ends compare and the weights of its steps."""
    _found: list[BlamedPackages] = field(default_factory=list)

    def findings(self, ends: Judgement) -> list[BlamedPackages]:
        """Empty if all the packages together don't bring the change."""
        groups = self._in_order(self.needs)
        line, steps = self._bisect(frozenset(), groups, ends)
        for step in steps:
            if step.judgement is ends:  # no measurement of these environments has shown it
                if (again := self.compare(line[0], line[-1])) is None:
                    names = self._likeliest_first(line[-1])
                    return [
                        BlamedPackages(names, ends, line[0], is_certain=False, is_measured=False)
                    ]
                if not self._is_like(again, ends):
                    return []
                step = BisectStep(step.good, step.bad, again)
            if step.bad - step.good > 1:
                names = self._likeliest_first(line[step.bad] - line[step.good])
                self._found.append(
                    BlamedPackages(names, step.judgement, line[step.good], (), False)
                )
            else:
                self._narrow(groups[step.good], line[step.good], step.judgement)
        return self._found

    def _narrow(self, group: Moved, before: Moved, seen: Judgement) -> None:
        """It brought `seen` once `before` had moved. Find how little of that it takes."""
        beside, partners = self._closure(group) - group, []
        if len(group) > 1:
            for name in self._likeliest_first(group)[:MAX_SINGLED_OUT]:
                alone = self.compare(beside, beside | {name})
                if alone and self._is_like(alone, seen):
                    return self._found.append(BlamedPackages([name], alone, beside))
        judgement: Judgement | None = seen
        for _ in range(MAX_PARTNERS + 1):
            judgement = seen if beside >= before else self.compare(beside, beside | group)
            if self._is_like(judgement, seen):
                break
            blamed = {name for finding in self._found for name in finding.packages}
            others = self._in_order(before - beside - blamed, beside | group)
            _, steps = self._bisect(beside | group, others, seen) if others else ([], [])
            if not (exact := [step for step in steps if step.bad - step.good == 1]):
                judgement, beside = seen, before
                break
            partners.append(partner := others[exact[-1].good])
            beside |= self._closure(partner)
        named = [self._likeliest_first(one) for one in (group, *partners)]
        for names in named:
            rest = [other[0] for other in named if other != names]
            self._found.append(
                BlamedPackages(names, judgement or seen, (beside | group) - {*names}, rest)
            )

    def _bisect(
        self, start: Moved, groups: Sequence[Moved], ends: Judgement
    ) -> tuple[list[Moved], list[BisectStep]]:
        line = list(accumulate(groups, frozenset.union, initial=start))
        weights = [sum(self.weights[name] for name in group) for group in groups]
        steps = self.steps(line, ends, weights)
        return line, [step for step in steps if _grew(step.judgement) == _grew(ends)]

    def _in_order(self, names: Iterable[str], done: Moved = frozenset()) -> list[Moved]:
        """In groups that have to match. Each comes after those it needs, the likeliest first."""
        groups: list[Moved] = []
        for name in self._likeliest_first(names):
            closures = {other: self._closure([other]) for other in self._closure([name]) - done}
            for other in sorted(closures, key=lambda other: (len(closures[other]), other)):
                if other not in done:
                    groups.append(closures[other] - done)
                    done |= closures[other]
        return groups

    def _closure(self, names: Iterable[str]) -> Moved:
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.needs[name]
        return frozenset(found)

    def _likeliest_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (-self.weights[name], name != "torch", name))

    @staticmethod
    def _is_like(one: Judgement | None, other: Judgement) -> bool:
        """Whether it surely goes the same way, and may be at least half as large."""
        if one is None or not (one.low and one.high and other.low and other.high):
            return one is not None and one.verdict == other.verdict
        if _grew(other):
            return one.low > 1 and one.high >= other.low**0.5
        return one.high < 1 and one.low <= other.high**0.5


def _grew(judgement: Judgement) -> bool:
    return judgement.ratio > 1 if judgement.ratio else judgement.verdict == "slower"
