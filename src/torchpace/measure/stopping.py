"""When a case has been measured enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from ..stats.comparison import CHANGED, judge, log_ratios
from ..stats.samples import SideSamples
from ..stats.verdicts import CHECKPOINTS, SAME_PAIRS, DecisionRule

OVERRUN = 5
"""A case may take this many budgets for the fewest pairs of a verdict, or on a likely change."""
QUOTABLE = 0.1
"""A change goes on, for up to half of its budget, until its interval reaches no further."""
GIVE_UP_AFTER = 0.25
"""Of the budget. Before that, too little is known of a case's noise."""

T = TypeVar("T")


def usual_budget(threshold: float, precision: float | None = None) -> float:
    """20 s at 5%. Half the threshold takes four times the evidence, but a minute is the most."""
    return min(60.0, 20 * max(1.0, 0.05 / min(threshold, precision or threshold)) ** 2)


@dataclass
class SpareTime:
    """What the cases that gave up have left of their budgets, for the others of their report."""

    seconds: float = 0.0


@dataclass(frozen=True)
class StoppingRule:
    rule: DecisionRule
    budget: float
    """Seconds for two sides. More sides get more in proportion."""
    timeout: float
    """For benchmarks that have none of their own."""
    min_samples: int = 0
    """Of a value that varies, even once its verdicts are in."""
    least_pairs: int = CHECKPOINTS[0]
    """Whatever they cost, unless the report is due."""
    needed: Sequence[int] | None = None
    """The sides of which one is enough to go on. By default all must give a number."""
    precision: float | None = None
    """How far each way an interval may reach, as a share of its ratio."""
    deadline: float = math.inf
    """When the whole report is due, by `time.time`, which other machines have too."""
    share: float = 1.0
    """Of the time that is left until then, what this case may take once it has enough pairs."""
    steady: bool = True
    """False keeps the allocator as it comes."""
    long_turns: bool = False
    watches_memory: bool = False
    """Whether its first pairs also take the readings for its checks of memory."""
    checks: Sequence[str] = ()
    """The names of those that are selected for its source."""
    spare: SpareTime = field(default_factory=SpareTime, compare=False, repr=False)

    def is_done(
        self, samples: Sequence[SideSamples], timed: bool, seconds: float, allowed: float
    ) -> bool:
        """`samples` are those of the sides that are still there. `allowed` is the case's share."""
        count, budget = len(samples[0].values), self.budget * len(samples) / 2
        if count < (CHECKPOINTS[0] if seconds >= allowed else self.least_pairs):
            return False
        fewest = max(self.rule.min_pairs, self.min_samples)
        if count >= CHECKPOINTS[-1] or (count >= fewest and seconds >= allowed):
            return True
        if seconds >= OVERRUN * budget:
            return not any(self._must_be_settled(a, b, timed) for a, b in pairwise(samples))
        varies = timed or any(len(set(side.values)) > 1 for side in samples)
        is_look = not varies or (
            count >= max(SAME_PAIRS, self.min_samples) and count in CHECKPOINTS
        )
        if is_look and self._is_settled(samples, timed, quotable=seconds < budget / 2):
            return True
        if count < fewest or not (is_look or seconds >= budget):
            return False
        steps = [
            log_ratios(a, b, self.rule)
            for a, b in pairwise(samples)
            if judge(a, b, self.rule, timed=timed, last=seconds >= budget).verdict == "unsure"
        ]
        if seconds >= budget:
            return not any(self._deserves_more(step, seconds, budget) for step in steps)
        hopeless = bool(steps) and all(self._is_hopeless(step, seconds, budget) for step in steps)
        if hopeless and self.precision is None:
            self.spare.seconds += budget - seconds
        return hopeless and self.precision is None

    def in_play(self, samples: Mapping[T, SideSamples]) -> dict[T, SideSamples]:
        """The sides of the next pair."""
        return {side: own for side, own in samples.items() if own.status == "ok"}

    def settle_up(self, seconds: float, sides: int) -> None:
        """Once a case has ended: what it took beyond its budget is spare no longer."""
        borrowed = max(0.0, seconds - self.budget * sides / 2)
        self.spare.seconds = max(0.0, self.spare.seconds - borrowed)

    def can_go_on(self, samples: Sequence[SideSamples]) -> bool:
        if self.needed is None:
            return all(side.status == "ok" for side in samples)
        return any(samples[index].status == "ok" for index in self.needed)

    def _is_settled(self, samples: Sequence[SideSamples], timed: bool, quotable: bool) -> bool:
        judged = (judge(a, b, self.rule, timed=timed) for a, b in pairwise(samples))
        return all(
            one.verdict != "unsure"
            and one.is_within(self.precision)
            and (one.verdict not in CHANGED or not quotable or one.is_within(QUOTABLE))
            for one in judged
        )

    def _must_be_settled(self, before: SideSamples, after: SideSamples, timed: bool) -> bool:
        """`unsure` would let a plain regression through a gate."""
        is_open = judge(before, after, self.rule, timed=timed, last=True).verdict == "unsure"
        return is_open and self.rule.all_point_far(log_ratios(before, after, self.rule))

    def _deserves_more(self, changes: list[float], seconds: float, budget: float) -> bool:
        if self.rule.is_likely_a_change(changes) or self.rule.all_point_far(changes):
            return True
        return self._seconds_needed(changes, seconds) <= budget + min(self.spare.seconds, budget)

    def _is_hopeless(self, changes: list[float], seconds: float, budget: float) -> bool:
        promising = self.rule.is_likely_a_change(changes) or self.rule.all_point_far(changes)
        if seconds < GIVE_UP_AFTER * budget or promising:
            return False
        return self._seconds_needed(changes, seconds, True) > budget + self.spare.seconds

    def _seconds_needed(self, changes: list[float], spent: float, with_luck: bool = False) -> float:
        return (self.rule.pairs_to_settle(changes, with_luck) or math.inf) * spent / len(changes)
