"""Measuring one check: from the readings that there are, and from new ones until it is settled."""

import math
import time
from collections.abc import Collection, Sequence

from .._util.deadline import TimeUp
from ..analysis.measurements import Measurement, Method, SideSamples
from ..analysis.turns import SHORTEST
from ..protocol.cases import Case
from .growth import keep
from .outcomes import UNMEASURED, CaseError, without_number
from .probes import Prober
from .readings import Reading
from .servers import RestartPolicy
from .sides import Side
from .stopping import StoppingRule


def measure_check(
    case: Case, sides: Sequence[Side], stopping: StoppingRule, restarts: RestartPolicy
) -> Measurement:
    """A reading counts against the budget of each check that uses it."""
    prober = Prober(case, sides, stopping.timeout, stopping.budget)
    samples = {side: SideSamples() for side in sides}
    allowed, spent, own_seconds = (
        max(0.0, stopping.deadline - time.time()) * stopping.share,
        0.0,
        0.0,
    )
    while stopping.can_go_on(list(samples.values())):
        alive = {side: own for side, own in samples.items() if own.status == "ok"}
        if stopping.is_done(list(alive.values()), False, spent, allowed):
            break
        try:
            reading = _unused(prober, alive) or _take(prober, list(alive), stopping, restarts)
        except TimeUp:
            if min(len(own.values) for own in alive.values()) < stopping.rule.min_pairs:
                samples |= {s: SideSamples(status="failed", reason=UNMEASURED) for s in alive}
            break
        spent += reading.seconds
        own_seconds += 0 if reading.used_by else reading.seconds
        reading.used_by.add(case.name)
        for side, own in alive.items():
            if isinstance(value := reading.value(side, prober.check.name), CaseError):
                samples[side] = without_number(value)
            else:
                own.values.append(value)
                own.log_times.append(math.log(max(value, SHORTEST)))
    own_allocator = any(side.has_own_allocator for side in sides)
    allocator = "own" if own_allocator else "steadied" if prober.steady else "default"
    return Measurement(
        sides=list(samples.values()),
        timed=False,
        method=Method(statistic="value", allocator=allocator),
        seconds=own_seconds,
    )


def _readings(prober: Prober, side: Side) -> list[Reading]:
    return side.readings[str(prober.check.probe), prober.case.source]


def _unused(prober: Prober, sides: Collection[Side]) -> Reading | None:
    for reading in _readings(prober, next(iter(sides))):
        if prober.case.name not in reading.used_by and reading.replies.keys() >= set(sides):
            return reading
    return None


def _take(
    prober: Prober, sides: list[Side], stopping: StoppingRule, restarts: RestartPolicy
) -> Reading:
    if time.time() >= stopping.deadline:
        raise TimeUp
    if not prober.check.of_suite:
        restarts.before_pair([side.pools[prober.steady] for side in sides], new_servers=False)
    modes = {side.resolve_case(prober.case).values.get("mode") for side in sides}
    if prober.check.probe == "startup" and modes != {"eager"} and not _readings(prober, sides[0]):
        prober.read(sides)  # fills the compiler's caches on disk, which the sides may share
    keep(str(prober.check.probe), prober.case, reading := prober.read(sides))
    return reading
