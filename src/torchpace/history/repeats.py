"""One verdict from all measurements of a step.

The pairs of one measurement share their fork servers and a minute of the machine's life. Their
scatter so understates how far another measurement may come out, and only a repeat shows that.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from ..stats.comparison import CHANGED, Comparison, Judgement
from ..stats.verdicts import DecisionRule, Interval, Verdict

SIZE_ERROR = 0.15
"""Of a change's logarithm. The work that a change adds feels the machine's load in another way
than the rest does, so its share varies from one measurement to the next."""
SERVER_ERROR = 1.01
"""Forks of one server may agree on their size to the byte, and another server's differ by this."""
DISAGREE = "its measurements disagree"
OPPOSITE: dict[Verdict, Verdict] = {"slower": "faster", "faster": "slower"}


class Repeat(BaseModel):
    """A later measurement of two revisions, in processes of its own."""

    model_config = ConfigDict(extra="allow")

    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    allocator: str | None = None
    version: str | None = None
    """Of the case's code."""
    measured_at: int = 0
    """In milliseconds since 1970. An explanation of an earlier release has no time."""

    @classmethod
    def of(cls, case: Comparison, version: str | None = None, measured_at: int = 0) -> "Repeat":
        return cls(
            **case.model_dump(include={"ratio", "low", "high"}),
            verdict="faster" if case.verdict == "different" else case.verdict,
            allocator=case.method.allocator if case.method else None,
            version=version,
            measured_at=measured_at,
        )

    def reversed(self) -> "Repeat":
        ends = {"ratio": self.ratio, "low": self.high, "high": self.low}
        inverse = {key: end and 1 / end for key, end in ends.items()}
        verdict = OPPOSITE.get(self.verdict, self.verdict)
        return self.model_copy(update={"verdict": verdict, **inverse})


class StepVerdict(Judgement):
    """On two stored revisions."""

    confirmed: bool = False
    """Whether it is a change that is exact, or the verdict of enough measurements."""
    repeats: int = 0
    ratios: list[float] = []
    """Of each measurement, oldest first, if it was repeated."""


def interval_of(one: Judgement | Repeat | None) -> Interval | None:
    return (
        Interval(one.ratio, one.low, one.high)
        if one and one.ratio and one.low and one.high
        else None
    )


def pooled(first: Interval | None, repeats: Sequence[Repeat]) -> Interval | None:
    """Each counts by its precision. The result also holds the ratio of any that disagrees.

    If some have a verdict under the default allocator, which users have, only those count.
    """
    every = _without_outvoted([one for one in (first, *map(interval_of, repeats)) if one])
    unbiased = (one for one in repeats if one.allocator == "default" and one.verdict != "unsure")
    if not (
        counted := [one for one in map(interval_of, unbiased) if one and one in every] or every
    ):
        return None
    weights = [max(math.log(one.high / one.low) / 2, 1e-9) ** -2 for one in counted]
    sizes = (weight * math.log(one.ratio) for weight, one in zip(weights, counted, strict=True))
    ratio, width = math.exp(sum(sizes) / sum(weights)), math.exp(sum(weights) ** -0.5)
    if len({(one.low, one.high) for one in counted}) == 1:  # exact values stay exact
        ratio, width = counted[0].ratio, counted[0].high / counted[0].ratio
    apart = [one.ratio for one in every if not one.low <= ratio <= one.high]
    return Interval(ratio, min([ratio / width, *apart]), max([ratio * width, *apart]))


def _without_outvoted(intervals: list[Interval]) -> list[Interval]:
    """If most of them hold the newest one's ratio, the others were flukes."""
    agreeing = [one for one in intervals if one.low <= intervals[-1].ratio <= one.high]
    return agreeing if 2 * len(agreeing) > len(intervals) else intervals


def weighed(
    first: Judgement | None,
    repeats: Sequence[Repeat],
    whole: Interval | None,
    rule: DecisionRule,
    level: float,
) -> StepVerdict:
    """`whole` is their `pooled` interval, and `level` the older revision's value.

    A change needs a measurement that found it, and two if another contradicts it. The newest one
    can withdraw any verdict. Two confirm it, or three if it may be smaller than the threshold:
    among hundreds of steps, some that lie just under that come out over it twice.
    """
    if level > 0:
        rule = replace(rule, threshold=max(rule.threshold, rule.metric.floor / level))
    verdicts = [first.verdict if first else "unsure", *(_verdict(one, rule) for one in repeats)]
    decided: list[Verdict] = [one for one in verdicts if one != "unsure"] or ["unsure"]
    verdict = rule.verdict(whole) if whole else statistics.mode(decided)
    is_unanimous, votes = len(set(decided)) == 1, decided.count(verdict)
    is_founded = verdict not in CHANGED or votes > (0 if is_unanimous else 1)
    if decided[-1] not in (verdict, "unsure") or not is_founded:
        verdict = "unsure"
    may_be_worse = rule.reaches_far(whole) if whole else "slower" in decided
    found = StepVerdict(
        verdict=verdict,
        **(vars(whole) if whole else {}),
        reason=DISAGREE if verdict == "unsure" and not is_unanimous else None,
        confidence=first.confidence if first else None,
        in_doubt=verdict == "unsure" and may_be_worse,
        repeats=len(repeats),
        ratios=[one.ratio for one in (first, *repeats) if one and one.ratio],
    )
    widen(found, rule)
    ends = filter(None, (found.low, found.high))
    may_be_small = any(abs(math.log(end)) < rule.limit for end in ends)
    found.confirmed = verdict in CHANGED and votes >= (3 if may_be_small else 2)
    return found


def _verdict(repeat: Repeat, rule: DecisionRule) -> Verdict:
    """At this threshold. One that was `unsure` may have had too few pairs or servers."""
    if repeat.verdict not in (*CHANGED, "same"):
        return "unsure"
    return rule.verdict(own) if (own := interval_of(repeat)) else repeat.verdict


def widen(found: Judgement, rule: DecisionRule) -> None:
    """An interval, to hold another measurement. SIZE_ERROR takes no end of a change past 1."""
    if not (found.low and found.high):
        return
    if rule.metric.is_process_size:
        found.low, found.high = found.low / SERVER_ERROR, found.high * SERVER_ERROR
    elif found.verdict in CHANGED and rule.metric.drifts and found.low < found.high:
        ends = [
            end ** (1 + sign * SIZE_ERROR) for end in (found.low, found.high) for sign in (-1, 1)
        ]
        found.low, found.high = min(ends), max(ends)
