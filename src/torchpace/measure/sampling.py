"""Measuring one case: fresh processes, rotation after rotation, until its verdicts are in."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..analysis.comparison import judge
from ..analysis.measurements import Measurement, SideSamples
from ..analysis.turns import log_times_apart, log_times_of_turns
from ..analysis.verdicts import LOOKS, DecisionRule
from ..protocol.cases import Case
from .pairs import SECONDS_PER_SIDE, PairRunner, Sample, SideFailed
from .processes import NoNumber
from .sides import RestartPolicy, Side

OVERRUN = 5
"""A case may take this many budgets to complete the fewest rotations that allow a verdict."""
PAIR_PRECISION = 0.4
"""As a share of the threshold. About ten such pairs settle a case. Fewer, more precise ones take
longer in all, because Student's quantile is steep at so few degrees of freedom."""
KEPT_LINES = 30


def usual_budget(threshold: float) -> float:
    """20 s at 5%. Half the threshold takes four times the evidence, but a minute is the most."""
    return min(60.0, 20 * max(1.0, 0.05 / threshold) ** 2)


@dataclass(frozen=True)
class StoppingRule:
    rule: DecisionRule
    budget: float
    """Seconds for two sides. More sides get more in proportion."""
    timeout: float
    """For benchmarks that have none of their own."""
    min_samples: int = 0
    """Of a value that varies, even once its verdicts are in."""
    needed: Sequence[int] | None = None
    """The sides of which one is enough to go on. By default all must give a number."""

    def is_done(self, series: Sequence[SideSamples], timed: bool, seconds: float) -> bool:
        """`series` are those of the sides that are still there, oldest first."""
        count = len(series[0].values)
        if count < LOOKS[0]:
            return False
        varies = timed or any(len(set(side.values)) > 1 for side in series)
        fewest = max(self.rule.min_pairs, self.min_samples)
        budget = self.budget * len(series) / 2
        if count >= LOOKS[-1] or seconds >= budget * (OVERRUN if count < fewest else 1):
            return True
        if varies and (count < fewest or count not in LOOKS):
            return False
        judged = (judge(a, b, self.rule, timed=timed) for a, b in pairwise(series))
        return all(one.verdict != "unsure" for one in judged)

    def can_go_on(self, series: Sequence[SideSamples]) -> bool:
        if self.needed is None:
            return all(side.status == "ok" for side in series)
        return any(series[index].status == "ok" for index in self.needed)


def measure(
    case: Case, sides: Sequence[Side], plan: StoppingRule, renewal: RestartPolicy
) -> Measurement:
    """`sides` are in the history's order, and each is judged against the one before it."""
    series = {side: SideSamples() for side in sides}
    for side in sides:
        if reason := side.why_not(case):
            series[side] = SideSamples(status="skipped", reason=reason)
    # A small budget goes further in many short rotations than in a few long ones.
    seconds_per_side = min(SECONDS_PER_SIDE, plan.budget / plan.rule.min_pairs / 8)
    precision = PAIR_PRECISION * plan.rule.threshold
    rotations = PairRunner(case, plan.timeout, renewal.rng, seconds_per_side, precision)
    timed, start = case.timed, time.monotonic() - renewal.seconds

    def spent() -> float:
        """New parents serve all cases, so they count against no case's budget."""
        return time.monotonic() - renewal.seconds - start

    while plan.can_go_on(list(series.values())):
        alive = [side for side in sides if series[side].status == "ok"]
        if plan.is_done([series[side] for side in alive], timed, spent()):
            break
        renewal.renew_if_due(sides, rotations.count)
        try:
            samples = rotations.next(alive)
        except SideFailed as failure:
            series[failure.side] = _without_number(failure.problem)
            if rotations.count == 0 and not plan.can_go_on(list(series.values())):
                _try_the_others(rotations, series)
            continue
        turns = [sample.values for sample in samples.values()]
        together = timed and not rotations.one_at_a_time
        levels = (log_times_of_turns if together else log_times_apart)(turns)
        for side, level in zip(samples, levels, strict=True):
            _add(series[side], samples[side], level, timed)

    return Measurement(
        sides=list(series.values()),
        timed=timed,
        one_at_a_time=timed and rotations.one_at_a_time,
        seconds=spent(),
        timed_seconds=rotations.timed_seconds,
    )


def _try_the_others(rotations: PairRunner, series: dict[Side, SideSamples]) -> None:
    """Whether a case fails on one side or on both decides who has to mend it."""
    for side in [side for side in series if series[side].status == "ok"]:
        try:
            rotations.next([side])
        except SideFailed as failure:
            series[side] = _without_number(failure.problem)


def _without_number(problem: NoNumber) -> SideSamples:
    printed = "\n".join(problem.output.splitlines()[-KEPT_LINES:])
    return SideSamples(status=problem.status, reason=problem.reason, printed=printed)


def _add(series: SideSamples, sample: Sample, level: float, timed: bool) -> None:
    series.values.append(statistics.median(sample.values))
    series.log_times.append(level)
    series.calls = sample.calls
    if timed:
        series.faults.append(sample.faults)
    if sample.signature is not None:
        series.signatures.append(sample.signature)
    series.notes = list(dict.fromkeys([*series.notes, *sample.messages.notes]))
    series.facts.update(sample.messages.facts)
    series.flags, series.batch = sample.messages.flags, sample.messages.batch
