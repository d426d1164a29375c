"""Several variants of one case in order, with ties, and which of them need more pairs."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

from pydantic import computed_field

from .comparison import CHANGED, Comparison, Judgement, Report, judge, log_ratios
from .samples import SideSamples
from .verdicts import DecisionRule

CLEAR_LOSS = 1.5
"""A variant that is surely this many times worse than the best need not be told from its peers."""


class Variant(Comparison):
    """Its ratio and verdict are against the baseline."""

    variant: str
    group: str
    """The name of the baseline's case, which all variants that were ranked together share."""
    baseline: str | None = None
    """The variant that it was compared with."""
    place: int | None = None
    """Variants that are tied, or were not told apart, share one."""
    tie: str | None = None
    """`same` or `unsure`, against the first variant of its place."""
    peak_memory: float | None = None
    first_call: float | None = None
    break_even_calls: int | None = None
    decides: bool = True
    """False for a command's other metrics than the one that names the winner."""


class Ranking(Report):
    """`before` is the baseline, and `after` the best variant of the first case."""

    cases: list[Variant]  # type: ignore[assignment]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def geometric_mean(self) -> float | None:
        return None

    def exit_code(self, strict: bool = False) -> int:
        counts = self.counts()
        unsure = strict and any("unsure" in (case.verdict, case.tie) for case in self.cases)
        unsure |= strict and bool(counts["different"])
        return 3 if counts["failed"] or counts["skipped"] == len(self.cases) or unsure else 0


@dataclass(frozen=True)
class Standing:
    side: int
    place: int
    against_leader: Judgement | None
    """Against the first of the place before it, or of its own if it is tied."""


def standings(
    sides: Sequence[SideSamples], rule: DecisionRule, last: bool, without: Collection[int] = ()
) -> list[Standing]:
    """Best first. The first of `sides` is the baseline, which took part in every rotation."""
    sign = -1 if rule.metric.higher_is_better else 1

    def cost(at: int) -> float:
        return sign * statistics.fmean(log_ratios(*in_step(sides[0], sides[at]), rule))

    first, *others = sorted((at for at in range(len(sides)) if at not in without), key=cost)
    found, leader, place = [Standing(first, 1, None)], first, 1
    for count, side in enumerate(others, 2):
        judged = against(sides[leader], sides[side], rule, last)
        is_behind = judged.verdict == "slower"
        place = count if is_behind else place
        found.append(Standing(side, place, judged))
        leader = side if is_behind else leader
    return found


def needing_pairs(
    sides: Sequence[SideSamples], rule: DecisionRule, precision: float | None
) -> set[int]:
    """Those of which more pairs could settle a place, or the verdict against the baseline."""
    order, count = standings(sides, rule, False), len(sides[0].values)

    def has_lost(at: int) -> bool:
        judged = against(sides[order[0].side], sides[at], rule, False)
        nearest = min(abs(math.log(end or 1)) for end in (judged.low, judged.high))
        return judged.verdict == "slower" and nearest > math.log(CLEAR_LOSS)

    playing = {at for at, side in enumerate(sides) if len(side.values) == count}
    needed = set()
    for at in playing - {0}:
        judged = against(sides[0], sides[at], rule, False)
        needed |= {at} if judged.verdict == "unsure" or not judged.is_within(precision) else set()
    # Every two, as one that has left can't come back when it turns out to be another's neighbour.
    for two in combinations((at for at in playing if not has_lost(at)), 2):
        if against(sides[two[0]], sides[two[1]], rule, False).verdict == "unsure":
            needed.update(two)
    return needed


def against(before: SideSamples, after: SideSamples, rule: DecisionRule, last: bool) -> Judgement:
    return judge(*in_step(before, after), rule, timed=bool(before.means), last=last)


def in_step(one: SideSamples, other: SideSamples) -> tuple[SideSamples, SideSamples]:
    """With the rotations that both took part in."""
    count, copies = min(len(one.values), len(other.values)), (one.model_copy(), other.model_copy())
    for side in copies:
        side.drop(range(count, len(side.values)))
    return copies


def per_sample(side: SideSamples) -> SideSamples:
    batch = side.batch or 1
    shift = math.log(batch)
    times = {key: [v / batch for v in getattr(side, key)] for key in ("values", "means")}
    levels = {key: [v - shift for v in getattr(side, key)] for key in ("log_times", "log_typical")}
    return side.model_copy(update={**times, **levels, "batch": None})


def break_even_calls(variant: Variant, baseline: Variant) -> int | None:
    """After how many calls, the first among them, it has taken no longer than the baseline."""
    seconds, extra = variant.mean_before, (variant.first_call or 0) - (baseline.first_call or 0)
    known = variant.first_call and baseline.first_call and variant.verdict in CHANGED
    if not (known and seconds and variant.ratio and variant.ratio < 1) or variant.per_sample:
        return None
    return 1 + max(0, math.ceil(extra / (seconds * (1 - variant.ratio))))
