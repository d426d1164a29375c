"""Measuring one case: fresh processes, rotation after rotation, until its verdicts are in."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import pairwise

from .._util.limits import TimeUp
from ..protocol.cases import Case
from ..stats.comparison import log_ratios
from ..stats.samples import Measurement, Method, SideSamples, log_means, log_typical, outputs_differ
from ..stats.verdicts import DecisionRule, odd_servers
from .checks import measure_check
from .commands.sampling import measure_command
from .outcomes import UNMEASURED, without_number
from .pairs import PairRunner, Sample
from .servers import RestartPolicy
from .sides import Side
from .stopping import StoppingRule
from .workers import SideFailed

SUSPECT_AFTER = 3
"""Pairs. If they then lie past the threshold, the next ones come from other servers too."""
OUTPUT_PAIRS = 6
"""Within so many, one comes from a second server."""

Samples = dict[Side, SideSamples]


def measure(
    case: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
    rng: random.Random | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Measurement:
    """`sides` are in the history's order, and each is judged against the one before it."""
    if case.command:
        return measure_command(case, sides, stopping)
    if case.check and case.check.probe:
        return measure_check(case, sides, stopping, restarts)
    samples = {side: SideSamples() for side in sides}
    for side in sides:
        if reason := side.why_not(case):
            samples[side] = SideSamples(status="skipped", reason=reason)
    left = stopping.deadline - time.time()
    due, allowed = clock() + left, max(0.0, left) * stopping.share
    steady, budget = stopping.steady and _is_steadied(case, sides), min(stopping.budget, allowed)
    rng = rng or random.Random()
    pairs = PairRunner(
        case,
        stopping.timeout,
        rng,
        budget,
        steady,
        stopping.long_turns,
        clock,
        stopping.checks if stopping.watches_memory else (),
    )
    timed, start = case.timed, clock() - restarts.seconds

    def spent() -> float:
        """New fork servers serve all cases, so they count against no case's budget."""
        return clock() - restarts.seconds - pairs.check_seconds - start

    with closing(pairs):
        while stopping.can_go_on(list(samples.values())):
            alive = stopping.in_play(samples)
            varies = _varies(case, alive)
            servers = _weigh_servers(alive, samples, stopping.rule, pairs) if varies else 1
            can_look = not case.self_contained and pairs.count < OUTPUT_PAIRS and spent() < budget
            pairs.wants_outputs = can_look and _outputs_are_in_doubt(alive, steady)
            servers = max(servers, 1 + pairs.wants_outputs)
            is_done = stopping.is_done(list(alive.values()), timed, spent(), allowed)
            if is_done and not pairs.wants_outputs:
                break
            try:
                if clock() >= due:
                    raise TimeUp
                enough = (s.pools[steady].can_offer(servers, alive[s].servers) for s in alive)
                # Each new server would collect a pytest suite again.
                is_due = restarts.is_due(pairs.count) and not case.is_test
                if new_servers := is_due or (servers > 1 and not all(enough)):
                    pairs.discard_next()
                restarts.before_pair([side.pools[steady] for side in sides], new_servers)
                _add(samples, pairs.next(list(alive), overlap=not restarts.is_cheap), timed)
            except TimeUp:
                if min(len(own.values) for own in alive.values()) < stopping.rule.min_pairs:
                    # `unsure` would pass a gate.
                    samples |= {s: SideSamples(status="failed", reason=UNMEASURED) for s in alive}
                break
            except SideFailed as failure:
                samples[failure.side] = without_number(failure.problem)
                if pairs.count == 0 and not stopping.can_go_on(list(samples.values())):
                    _try_the_others(pairs, samples)
        if clock() < due:
            with suppress(TimeUp):
                pairs.discard_next()

    stopping.settle_up(spent(), len(sides))
    if (gpu := pairs.monitor.record) and (warning := gpu.warning()):
        for side_samples in samples.values():
            side_samples.notes.append(warning)
    own_allocator = any(side.has_own_allocator for side in sides)
    return Measurement(
        gpu=gpu,
        sides=list(samples.values()),
        timed=timed,
        one_at_a_time=timed and pairs.one_at_a_time,
        method=Method(
            statistic="mean" if timed else "value",
            turns=pairs.turns if timed or pairs.sliced else None,
            allocator="own" if own_allocator else "steadied" if steady else "default",
        ),
        seconds=spent(),
        timed_seconds=pairs.timed_seconds,
    )


def _is_steadied(case: Case, sides: Sequence[Side]) -> bool:
    """All sides or none. It would change the answer of a benchmark that asks for its memory."""
    unchanged = case.metric.drifts or case.self_contained
    return all(side.steady and (unchanged or side.always_steadied) for side in sides)


def _varies(case: Case, alive: Samples) -> bool:
    return case.timed or any(len(set(own.values)) > 1 for own in alive.values())


def _outputs_are_in_doubt(alive: Samples, steady: bool) -> bool:
    """Forks of one server all draw the same random numbers, which then pass for fixed ones."""
    forks = (own for side, own in alive.items() if not side.pools[steady].spawns)
    differ = (outputs_differ(a.signatures, b.signatures) for a, b in pairwise(alive.values()))
    return any(differ) and any(len(set(own.signature_servers)) == 1 for own in forks)


def _weigh_servers(alive: Samples, samples: Samples, rule: DecisionRule, pairs: PairRunner) -> int:
    """Drops the pairs of a server that two others outvote. Returns how many a side needs."""
    needed = 1
    for (side, before), (other, after) in pairwise(alive.items()):
        if len(changes := log_ratios(before, after, rule) if before.values else []) < SUSPECT_AFTER:
            break
        if abs(statistics.fmean(changes)) > rule.limit or len(changes) > 2 * rule.min_pairs:
            needed = max(needed, 2)
        # By the typical call, or a server could be dropped for having met the slow ones.
        typical = [b - a for a, b in zip(before.log_typical, after.log_typical, strict=True)]
        odd = odd_servers(typical or changes, after.servers, rule.limit)
        if len(odd) == 1:
            dropped = [at for at, server in enumerate(after.servers) if server in odd]
            pairs.discard_next()
            for one in (side, other):
                one.pools[pairs.steady].retire({alive[one].servers[at] for at in dropped})
            for own in samples.values():
                own.drop(dropped)
        elif odd:
            needed = 3
    return needed


def _try_the_others(pairs: PairRunner, samples: Samples) -> None:
    """Whether a case fails on one side or on both decides who has to mend it."""
    for side in [side for side in samples if samples[side].status == "ok"]:
        try:
            pairs.next([side])
        except SideFailed as failure:
            samples[side] = without_number(failure.problem)


def _add(samples: Samples, fresh: dict[Side, Sample], timed: bool) -> None:
    levels = log_means([sample.values for sample in fresh.values()])
    for (side, sample), level in zip(fresh.items(), levels, strict=True):
        own = samples[side]
        # A coarse timer reads 0 for most calls.
        median = statistics.median(sample.typical or sample.values)
        own.values.append(median or statistics.fmean(sample.values))
        own.log_times.append(level)
        own.servers.append(sample.server)
        own.calls = sample.calls
        if timed:
            own.means.append(statistics.fmean(sample.values))
            own.timed_calls.append(sample.calls * len(sample.values))
            own.faults.append(sample.faults)
        if sample.gpu_seconds is not None:
            own.gpu_seconds.append(sample.gpu_seconds)
        if sample.signature is not None and sample.pages is not None:
            own.signatures = [*own.signatures[:1], sample.signature]
            own.signature_servers.append(sample.server)
            own.pages.append(sample.pages)
        own.notes = list(dict.fromkeys([*own.notes, *sample.messages.notes]))
        own.facts.update(sample.messages.facts)
        own.printed = sample.messages.tail
        own.flags, own.batch = sample.messages.flags, sample.messages.batch
    if timed:
        typical = log_typical([sample.typical for sample in fresh.values()])
        for side, level in zip(fresh, typical, strict=True):
            samples[side].log_typical.append(level)
