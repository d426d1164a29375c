"""Measuring one case: fresh processes, rotation after rotation, until its verdicts are in."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .._util.deadline import TimeUp
from ..analysis.comparison import judge
from ..analysis.measurements import Measurement, SideSamples
from ..analysis.turns import log_times_apart, log_times_of_turns
from ..analysis.verdicts import LOOKS, DecisionRule
from ..protocol.cases import Case
from .outcomes import CaseError
from .pairs import SECONDS_PER_SIDE, PairRunner, Sample, SideFailed
from .servers import RestartPolicy
from .sides import Side

OVERRUN = 5
"""A case may take this many budgets to complete the fewest rotations that allow a verdict."""
PAIR_PRECISION = 0.4
"""As a share of the threshold. About ten such pairs settle a case. Fewer, more precise ones take
longer in all, because Student's quantile is steep at so few degrees of freedom."""
KEPT_LINES = 30
UNMEASURED = "not measured: the time of --total ran out"


def usual_budget(threshold: float, precision: float | None = None) -> float:
    """20 s at 5%. Half the threshold takes four times the evidence, but a minute is the most."""
    return min(60.0, 20 * max(1.0, 0.05 / min(threshold, precision or threshold)) ** 2)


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
    precision: float | None = None
    """How far each way an interval may reach, as a share of its ratio."""
    deadline: float = math.inf
    """When the whole report is due, by `time.time`, which other machines have too."""
    share: float = 1.0
    """Of the time that is left until then, what this case may take once it has enough pairs."""

    def is_done(
        self, samples: Sequence[SideSamples], timed: bool, seconds: float, allowed: float
    ) -> bool:
        """`samples` are those of the sides that are still there. `allowed` is the case's share."""
        count = len(samples[0].values)
        if count < LOOKS[0]:
            return False
        varies = timed or any(len(set(side.values)) > 1 for side in samples)
        fewest = max(self.rule.min_pairs, self.min_samples)
        budget = self.budget * len(samples) / 2
        if count >= LOOKS[-1] or seconds >= budget * (OVERRUN if count < fewest else 1):
            return True
        if count >= fewest and seconds >= allowed:
            return True
        if varies and (count < fewest or count not in LOOKS):
            return False
        judged = (judge(a, b, self.rule, timed=timed) for a, b in pairwise(samples))
        return all(one.verdict != "unsure" and one.is_within(self.precision) for one in judged)

    def can_go_on(self, samples: Sequence[SideSamples]) -> bool:
        if self.needed is None:
            return all(side.status == "ok" for side in samples)
        return any(samples[index].status == "ok" for index in self.needed)


def measure(
    case: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
    rng: random.Random | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Measurement:
    """`sides` are in the history's order, and each is judged against the one before it."""
    samples = {side: SideSamples() for side in sides}
    for side in sides:
        if reason := side.why_not(case):
            samples[side] = SideSamples(status="skipped", reason=reason)
    left = stopping.deadline - time.time()
    due, allowed = clock() + left, max(0.0, left) * stopping.share
    # A small budget goes further in many short rotations than in a few long ones.
    seconds = min(stopping.budget, allowed)
    seconds_per_side = min(SECONDS_PER_SIDE, seconds / stopping.rule.min_pairs / 8)
    precision = PAIR_PRECISION * min(stopping.rule.threshold, stopping.precision or math.inf)
    rng = rng or random.Random()
    pairs = PairRunner(case, stopping.timeout, rng, seconds_per_side, precision, clock)
    timed, start = case.timed, clock() - restarts.seconds

    def spent() -> float:
        """New fork servers serve all cases, so they count against no case's budget."""
        return clock() - restarts.seconds - start

    while stopping.can_go_on(list(samples.values())):
        alive = [side for side in sides if samples[side].status == "ok"]
        if stopping.is_done([samples[side] for side in alive], timed, spent(), allowed):
            break
        try:
            if clock() >= due:
                raise TimeUp
            restarts.before_pair([side.pool for side in sides], pairs.count)
            fresh = pairs.next(alive)
        except TimeUp:
            made = len(samples[alive[0]].values)
            if made < stopping.rule.min_pairs:  # `unsure` would pass a gate
                samples |= {side: SideSamples(status="failed", reason=UNMEASURED) for side in alive}
            break
        except SideFailed as failure:
            samples[failure.side] = _without_number(failure.problem)
            if pairs.count == 0 and not stopping.can_go_on(list(samples.values())):
                _try_the_others(pairs, samples)
            continue
        turns = [sample.values for sample in fresh.values()]
        together = timed and not pairs.one_at_a_time
        log_times = (log_times_of_turns if together else log_times_apart)(turns)
        for side, log_time in zip(fresh, log_times, strict=True):
            _add(samples[side], fresh[side], log_time, timed)

    if (gpu := pairs.monitor.record) and (warning := gpu.warning()):
        for side_samples in samples.values():
            side_samples.notes.append(warning)
    return Measurement(
        gpu=gpu,
        sides=list(samples.values()),
        timed=timed,
        one_at_a_time=timed and pairs.one_at_a_time,
        seconds=spent(),
        timed_seconds=pairs.timed_seconds,
    )


def _try_the_others(pairs: PairRunner, samples: dict[Side, SideSamples]) -> None:
    """Whether a case fails on one side or on both decides who has to mend it."""
    for side in [side for side in samples if samples[side].status == "ok"]:
        try:
            pairs.next([side])
        except SideFailed as failure:
            samples[side] = _without_number(failure.problem)


def _without_number(problem: CaseError) -> SideSamples:
    printed = "\n".join(problem.output.splitlines()[-KEPT_LINES:])
    return SideSamples(status=problem.status, reason=problem.reason, printed=printed)


def _add(samples: SideSamples, sample: Sample, log_time: float, timed: bool) -> None:
    samples.values.append(statistics.median(sample.values))
    samples.log_times.append(log_time)
    samples.calls = sample.calls
    if timed:
        samples.faults.append(sample.faults)
    if sample.gpu_seconds is not None:
        samples.gpu_seconds.append(sample.gpu_seconds)
    if sample.signature is not None:
        samples.signatures.append(sample.signature)
    samples.notes = list(dict.fromkeys([*samples.notes, *sample.messages.notes]))
    samples.facts.update(sample.messages.facts)
    samples.flags, samples.batch = sample.messages.flags, sample.messages.batch
