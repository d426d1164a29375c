"""Measuring a job, and again where the usual way may have biased the ratio of its two sides.

Short turns share the caches between the sides, and the tuned allocator spares them page faults
and, with its huge pages, misses in the TLB. Neither matters much between sides that are alike, and
both make a verdict come soon.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..processes.side import Side
from ..protocol.channel import UNUSED_CHECKOUT
from ..stats.comparison import CHANGED, Judgement, judge
from ..stats.samples import Measurement
from ..stats.verdicts import DecisionRule
from .interfaces import Context, Job
from .loop import sample_until_done
from .policies import TARGET_PRECISION

LONG_TURN_SECONDS = 0.04
"""Long enough for a side to fill the last cache with its own data, as it would alone."""
LARGE = 1.3
"""The bias grows with the change. Under this ratio it is less than long turns could tell."""
FAULT_SECONDS = 2e-6
"""What a page of fresh memory costs at most, as in a virtual machine."""
PAGE_BYTES = 4096
PAGE_SCATTER = 1.15
"""Processes of the same code need as many pages, within this ratio."""
MORE_MEMORY = (
    "{} needs {:.1f} MB more memory in a call, so the allocator was left as it comes, to count the "
    "page faults"
)


def measure_job(job: Job, sides: Sequence[Side[Any]], context: Context) -> dict[str, Measurement]:
    """By the names of its cases."""
    found = sample_until_done(job, sides, context)
    first = found[job.case]
    if (
        job.options.rechecks
        and len(sides) == 2
        and first.timed
        and not first.gpu
        and first.is_whole
    ):
        found[job.case] = _rechecked(first, job.only([job.case]), sides, context)
    for measured in found.values():
        if len({side.target.code for side in sides}) > 1:
            _skip_missing_api(measured, sides)
        elif len(sides) > 1:
            for side in measured.sides:
                side.notes = [note for note in side.notes if note != UNUSED_CHECKOUT]
    return {case.name: measured for case, measured in found.items()}


def _skip_missing_api(measured: Measurement, sides: Sequence[Side[Any]]) -> None:
    """A case is skipped on revisions older than its model. Where the model has gone, it fails."""
    statuses = [side.status for side in measured.sides]
    working = statuses.index("ok") if "ok" in statuses else 0
    for older in measured.sides[:working]:
        # Only a side that has the module can tell whose it is.
        if older.lacking and sides[working].processes.owns(older.lacking):
            older.status, older.reason = "skipped", f"not in this revision yet ({older.reason})"


def _rechecked(
    first: Measurement, job: Job, sides: Sequence[Side[Any]], context: Context
) -> Measurement:
    policy = job.policies[job.case]
    found = _judge(first, policy.rule)
    grown, is_biased = _pages_grown(first, policy.rule.limit), _may_be_biased(first, found)

    def again(budget: float, long_turns: bool) -> Measurement:
        options = replace(job.options, malloc_tuned=False, long_turns=long_turns, outputs=False)
        other = replace(job, policies={job.case: replace(policy, budget=budget)}, options=options)
        second = sample_until_done(other, sides, context)[job.case]
        for old, new in zip(first.sides, second.sides, strict=True):
            new.outputs = old.outputs
        first.seconds = second.seconds = first.seconds + second.seconds
        first.timed_seconds = second.timed_seconds = first.timed_seconds + second.timed_seconds
        for side in second.sides if grown else ():
            megabytes = abs(grown) * PAGE_BYTES / 1e6
            side.notes.append(MORE_MEMORY.format(sides[grown > 0].label, megabytes))
        return second

    if grown and found.verdict != ("slower" if grown > 0 else "faster"):
        return again(policy.budget, long_turns=False)
    if (grown or is_biased) and (second := again(policy.budget / 2, is_biased)).is_whole:
        checked = _judge(second, policy.rule)
        # Page faults can only add to a change that goes their way.
        agrees = is_biased or checked.verdict == found.verdict
        if agrees and _overrules(checked, found, policy.precision):
            return second
    return first


def _judge(measured: Measurement, rule: DecisionRule) -> Judgement:
    before, after = measured.sides
    return judge(before, after, rule, timed=True, last=True)


def _pages_grown(measured: Measurement, limit: float) -> int:
    """How many more B needs than A, if their faults could be a change. Negative for fewer."""
    before, after = (side.pages for side in measured.sides)
    if not (measured.method and measured.method.allocator == "steadied" and before and after):
        return 0
    noticeable = limit / 2 * min(min(side.means) for side in measured.sides) / FAULT_SECONDS
    for sign, fewer, more in ((1, max(before), min(after)), (-1, max(after), min(before))):
        if more - fewer > max(noticeable, 64) and more > PAGE_SCATTER * fewer:
            return sign * (more - fewer)
    return 0


def _may_be_biased(measured: Measurement, found: Judgement) -> bool:
    if found.verdict not in CHANGED or abs(math.log(found.ratio or 1)) < math.log(LARGE):
        return False
    short = min(min(side.values) for side in measured.sides) < LONG_TURN_SECONDS
    turns = measured.method and measured.method.turns
    return turns == "sliced" or (turns == "short" and short)


def _overrules(checked: Judgement, found: Judgement, precision: float | None) -> bool:
    """A second measurement is noisy. It counts if it is precise, or rules the first ratio out."""
    if checked.verdict == "unsure" or not (checked.low and checked.high and found.ratio):
        return False
    is_precise = checked.is_within(precision or TARGET_PRECISION)
    return is_precise or not checked.low <= found.ratio <= checked.high
