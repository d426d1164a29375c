"""Measuring two sides again where the usual way may have bent their ratio.

Short turns share the caches between the sides, and the steadied allocator spares them page faults
and, with its huge pages, misses in the TLB. Neither matters much between sides that are alike, and
both make a verdict come soon.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..protocol.cases import Case
from ..stats.comparison import CHANGED, Judgement, judge
from ..stats.samples import Measurement
from .sampling import measure
from .servers import RestartPolicy
from .sides import Side
from .stopping import QUOTABLE, StoppingRule
from .turns import LONG_TURN_SECONDS

LARGE = 1.3
"""The bend grows with the change. Under this ratio it is less than long turns could tell."""
FAULT_SECONDS = 2e-6
"""What a page of fresh memory costs at most, as in a virtual machine."""
PAGE_BYTES = 4096
PAGE_SCATTER = 1.15
"""Processes of the same code need as many pages, within this ratio."""
MORE_MEMORY = (
    "{} needs {:.1f} MB more memory in a call, so the allocator was left as it comes, to count the "
    "page faults"
)


def measure_two(
    case: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
    rng: random.Random | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Measurement:
    first = measure(case, sides, stopping, restarts, rng, clock)
    if not first.timed or first.gpu or any(side.status != "ok" for side in first.sides):
        return first
    found = _judge(first, stopping)

    def again(rule: StoppingRule) -> Measurement:
        second = measure(case, sides, replace(rule, watches_memory=False), restarts, rng, clock)
        first.seconds = second.seconds = first.seconds + second.seconds
        first.timed_seconds = second.timed_seconds = first.timed_seconds + second.timed_seconds
        return second

    def noting(second: Measurement) -> Measurement:
        for side in second.sides if grown else ():
            side.notes.append(
                MORE_MEMORY.format(sides[grown > 0].label, abs(grown) * PAGE_BYTES / 1e6)
            )
        return second

    grown, bent = _pages_grown(first, stopping.rule.limit), _may_be_bent(first, found)
    if grown and found.verdict != ("slower" if grown > 0 else "faster"):
        return noting(again(replace(stopping, steady=False)))
    if grown or bent:
        second = again(replace(stopping, steady=False, long_turns=bent, budget=stopping.budget / 2))
        if all(side.status == "ok" for side in second.sides):
            checked = _judge(second, stopping)
            # Page faults can only add to a change that goes their way.
            agrees = bent or checked.verdict == found.verdict
            if agrees and _overrules(checked, found, stopping.precision):
                return noting(second)
    return first


def _judge(measured: Measurement, stopping: StoppingRule) -> Judgement:
    before, after = measured.sides
    return judge(before, after, stopping.rule, timed=True, last=True)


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


def _may_be_bent(measured: Measurement, found: Judgement) -> bool:
    if found.verdict not in CHANGED or abs(math.log(found.ratio or 1)) < math.log(LARGE):
        return False
    short = min(min(side.values) for side in measured.sides) < LONG_TURN_SECONDS
    turns = measured.method and measured.method.turns
    return turns == "sliced" or (turns == "short" and short)


def _overrules(checked: Judgement, found: Judgement, precision: float | None) -> bool:
    """A second measurement is noisy. It counts if it is precise, or rules the first ratio out."""
    if checked.verdict == "unsure" or not (checked.low and checked.high and found.ratio):
        return False
    return (
        checked.is_within(precision or QUOTABLE) or not checked.low <= found.ratio <= checked.high
    )
