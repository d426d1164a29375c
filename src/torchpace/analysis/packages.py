"""Finding the packages that account for a change between two environments.

An environment in between is the old one with a set of packages taken from the new one.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from .bisect import BisectStep
from .comparison import Judgement

Moved = frozenset[str]
MAX_PARTNERS = 3
MAX_SINGLED_OUT = 2


@dataclass(frozen=True)
class Finding:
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
    _found: list[Finding] = field(default_factory=list)

    def findings(self, ends: Judgement) -> list[Finding]:
        """Empty if all the packages together don't bring the change."""
        groups = self._in_order(self.needs)
        line, steps = self._bisect(frozenset(), groups, ends)
        for step in steps:
            if step.judgement is ends:  # no measurement of these environments has shown it
                if (again := self.compare(line[0], line[-1])) is None:
                    names = self._likeliest_first(line[-1])
                    return [Finding(names, ends, line[0], is_certain=False, is_measured=False)]
                if not self._is_like(again, ends):
                    return []
                step = BisectStep(step.good, step.bad, again)
            if step.bad - step.good > 1:
                names = self._likeliest_first(line[step.bad] - line[step.good])
                self._found.append(Finding(names, step.judgement, line[step.good], (), False))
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
                    return self._found.append(Finding([name], alone, beside))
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
            self._found.append(Finding(names, judgement or seen, (beside | group) - {*names}, rest))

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
