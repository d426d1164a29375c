"""Which sides the next pair needs, and when a case has been measured enough. All are pure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ..stats.comparison import CHANGED, fitted, judge, log_ratios
from ..stats.samples import SideSamples
from ..stats.standings import needing_pairs, per_sample
from ..stats.sweep_screen import CLEAR_WITHIN, is_cleared
from ..stats.verdicts import CHECKPOINTS, SAME_PAIRS, DecisionRule

OVERRUN = 5
"""A case may take this many budgets for the fewest pairs of a verdict, or on a likely change."""
TARGET_PRECISION = 0.1
"""A change goes on, for up to half of its budget, until its interval reaches no further."""
GIVE_UP_AFTER = 0.25
"""Of the budget. Before that, too little is known of a case's noise."""
MAX_SUSPECT_PAIRS = 14
"""For a suspect of a sweep, unless its share of the error rate takes more."""
DOUBT_PAIRS, DOUBT_BUDGETS, SUSPECT_DOUBT_PAIRS = 10, 2, 40
"""The least that a case gets before its doubt fails a gate."""


def usual_budget(threshold: float, precision: float | None = None) -> float:
    """20 s at 5%. Half the threshold takes four times the evidence, but a minute is the most."""
    return min(60.0, 20 * max(1.0, 0.05 / min(threshold, precision or threshold)) ** 2)


class Time(NamedTuple):
    """Of one case, in seconds."""

    spent: float
    allowed: float = math.inf
    """Its share of `--total`."""
    spare: float = 0.0
    """What earlier cases have left of their budgets."""


@dataclass(frozen=True)
class Policy(ABC):
    rule: DecisionRule
    budget: float = math.inf
    """Seconds for two sides. More sides get more in proportion."""
    precision: float | None = None
    """How far each way an interval may reach, as a share of its ratio."""

    def in_play(self, samples: Sequence[SideSamples]) -> list[int]:
        """The indices of the next pair's sides. None if the case can't go on."""
        is_whole = all(side.status == "ok" for side in samples)
        return list(range(len(samples))) if is_whole else []

    def judged(self, playing: Sequence[int]) -> Sequence[int]:
        """Those of the sides in play that a verdict is wanted on."""
        return playing

    @abstractmethod
    def is_done(self, samples: Sequence[SideSamples], timed: bool, time: Time) -> bool:
        """`samples` are those of the sides that are judged."""

    def unused_seconds(self, samples: Sequence[SideSamples], timed: bool, spent: float) -> float:
        """What a case that has ended passes on to later ones. Negative for what it took over."""
        return 0.0


@dataclass(frozen=True)
class SequentialPolicy(Policy):
    """Goes on until each side has a verdict against the one before it, or the budget ends."""

    min_samples: int = 0
    """Of a value that varies, even once its verdicts are in."""
    least_pairs: int = CHECKPOINTS[0]
    """Whatever they cost, unless the report is due."""
    needed: Sequence[int] | None = None
    """The sides of which one is enough to go on. By default all must give a number."""
    gates: bool = False
    """Whether its verdict sets an exit code, so that it must not end in doubt."""

    def in_play(self, samples: Sequence[SideSamples]) -> list[int]:
        if self.needed is None:
            return super().in_play(samples)
        working = _working(samples)
        return [] if set(working).isdisjoint(self.needed) else working

    def judged(self, playing: Sequence[int]) -> Sequence[int]:
        """Of the anchors before the needed sides, only the last."""
        anchors = sum(at < min(self.needed or [0]) for at in playing)
        return playing[max(0, anchors - 1) :]

    def is_done(self, samples: Sequence[SideSamples], timed: bool, time: Time) -> bool:
        count, budget, seconds = len(samples[0].values), self._budget_of(samples), time.spent
        if count < (CHECKPOINTS[0] if seconds >= time.allowed else self.least_pairs):
            return False
        fewest = max(self.rule.min_pairs, self.min_samples)
        if count >= CHECKPOINTS[-1] or (count >= fewest and seconds >= time.allowed):
            return True
        if self.gates and _is_in_doubt(samples, self.rule, timed):
            return self._stays_in_doubt(samples, seconds)
        if seconds >= OVERRUN * budget:  # `unsure` would let a plain regression through a gate
            return not any(map(self.rule.all_point_far, self._unsure(samples, timed, last=True)))
        varies = timed or any(len(set(side.values)) > 1 for side in samples)
        is_checkpoint = count >= max(SAME_PAIRS, self.min_samples) and count in CHECKPOINTS
        may_stop = is_checkpoint or not varies
        if may_stop and self._is_settled(samples, timed, has_time=seconds < budget / 2):
            return True
        if count < fewest or not (may_stop or seconds >= budget):
            return False
        steps = self._unsure(samples, timed, last=seconds >= budget)
        if seconds >= budget:
            return not any(self._deserves_more(step, time, budget) for step in steps)
        is_hopeless = bool(steps) and all(self._is_hopeless(step, time, budget) for step in steps)
        return is_hopeless and self.precision is None

    def unused_seconds(self, samples: Sequence[SideSamples], timed: bool, spent: float) -> float:
        left = self._budget_of(samples) - spent
        return left if left < 0 or self._unsure(samples, timed, last=False) else 0.0

    def _stays_in_doubt(self, samples: Sequence[SideSamples], seconds: float) -> bool:
        rule, changes = fitted(self.rule, *samples), log_ratios(samples[0], samples[1], self.rule)
        if len(changes) < DOUBT_PAIRS or seconds < DOUBT_BUDGETS * self.budget:
            return False
        counts = rule.pairs_to_settle(changes), rule.pairs_to_rule_out(changes)
        needed = min(filter(None, counts), default=math.inf) * seconds / len(changes)
        return needed > OVERRUN * self.budget and not rule.all_point_far(changes)

    def _budget_of(self, samples: Sequence[SideSamples]) -> float:
        return self.budget * len(samples) / 2

    def _unsure(self, samples: Sequence[SideSamples], timed: bool, last: bool) -> list[list[float]]:
        """The log ratios of each two neighbours that have no verdict."""
        return [
            log_ratios(before, after, self.rule)
            for before, after in pairwise(samples)
            if judge(before, after, self.rule, timed=timed, last=last).verdict == "unsure"
        ]

    def _is_settled(self, samples: Sequence[SideSamples], timed: bool, has_time: bool) -> bool:
        judged = (judge(a, b, self.rule, timed=timed) for a, b in pairwise(samples))
        return all(
            one.verdict != "unsure"
            and one.is_within(self.precision)
            and (one.verdict not in CHANGED or not has_time or one.is_within(TARGET_PRECISION))
            for one in judged
        )

    def _deserves_more(self, changes: list[float], time: Time, budget: float) -> bool:
        affordable = budget + min(time.spare, budget)
        return self._is_promising(changes) or self._seconds_needed(changes, time) <= affordable

    def _is_hopeless(self, changes: list[float], time: Time, budget: float) -> bool:
        if time.spent < GIVE_UP_AFTER * budget or self._is_promising(changes):
            return False
        return self._seconds_needed(changes, time, with_luck=True) > budget + time.spare

    def _is_promising(self, changes: list[float]) -> bool:
        return self.rule.is_likely_a_change(changes) or self.rule.all_point_far(changes)

    def _seconds_needed(self, changes: list[float], time: Time, with_luck: bool = False) -> float:
        pairs = self.rule.pairs_to_settle(changes, with_luck) or math.inf
        return pairs * time.spent / len(changes)


@dataclass(frozen=True)
class RankingPolicy(Policy):
    """A variant leaves the rotation once nothing about it is open. The baseline stays."""

    variants: int = 2
    by_sample: bool = False

    def in_play(self, samples: Sequence[SideSamples]) -> list[int]:
        working = _working(samples)
        sides = [per_sample(samples[at]) if self.by_sample else samples[at] for at in working]
        count = len(sides[0].values) if sides else 0
        if count in CHECKPOINTS and count >= SAME_PAIRS:
            chosen = {0, *needing_pairs(sides, self.rule, self.precision)}
            return [working[at] for at in sorted(chosen)]
        return [at for at in working if len(samples[at].values) == count]

    def is_done(self, samples: Sequence[SideSamples], timed: bool, time: Time) -> bool:
        count, budget = len(samples[0].values), self.budget * self.variants / 2
        limit = min(budget, time.allowed) if count >= self.rule.min_pairs else 2 * OVERRUN * budget
        is_over = len(samples) == 1 or count >= CHECKPOINTS[-1] or time.spent >= limit
        return count >= CHECKPOINTS[0] and is_over


class ScreeningPolicy(Policy):
    """The first part of a sweep: a few pairs at most, which clear a case or make it a suspect."""

    def is_done(self, samples: Sequence[SideSamples], timed: bool, time: Time) -> bool:
        count = len(samples[0].values)
        return count >= len(CLEAR_WITHIN) or (count > 0 and self.clears(samples))

    def clears(self, samples: Sequence[SideSamples]) -> bool:
        return is_cleared(log_ratios(samples[0], samples[1], self.rule), self.rule.limit)


class SuspectPolicy(Policy):
    """The second part: new pairs for a suspect, without a budget."""

    def is_done(self, samples: Sequence[SideSamples], timed: bool, time: Time) -> bool:
        before, after = samples
        if (count := len(before.values)) >= max(MAX_SUSPECT_PAIRS, self.rule.min_pairs):
            return count >= SUSPECT_DOUBT_PAIRS or not _is_in_doubt(samples, self.rule, timed)
        return (
            count in CHECKPOINTS and judge(before, after, self.rule, timed=True).verdict != "unsure"
        )


def _is_in_doubt(samples: Sequence[SideSamples], rule: DecisionRule, timed: bool) -> bool:
    return any(judge(*two, rule, timed=timed).in_doubt for two in pairwise(samples))


def _working(samples: Sequence[SideSamples]) -> list[int]:
    return [at for at, side in enumerate(samples) if side.status == "ok"]
