"""Measuring one check, from the readings of its probe."""

from collections.abc import Sequence

from ..protocol.cases import Case
from ..stats.samples import Measurement, Method
from .from_readings import collect
from .probes import Prober
from .readings import Reading
from .servers import RestartPolicy
from .sides import Side
from .stopping import StoppingRule


def measure_check(
    case: Case, sides: Sequence[Side], stopping: StoppingRule, restarts: RestartPolicy
) -> Measurement:
    prober = Prober(case, sides, stopping)
    check, key = prober.check, (str(prober.check.probe), case.source)

    def take(alive: list[Side]) -> Reading:
        if not check.of_suite:
            restarts.before_pair([side.pools[prober.steady] for side in alive], new_servers=False)
        modes = {side.resolve_case(case).values.get("mode") for side in alive}
        if check.probe == "startup" and modes != {"eager"} and not alive[0].readings[key]:
            prober.read(alive)  # fills the compiler's caches on disk, which the sides may share
        return prober.read(alive)

    found = collect(case, check.name, key, sides, stopping, take)
    own_allocator = any(side.has_own_allocator for side in sides)
    allocator = "own" if own_allocator else "steadied" if prober.steady else "default"
    return Measurement(
        sides=list(found.samples.values()),
        timed=False,
        method=Method(statistic="value", allocator=allocator),
        seconds=found.seconds,
    )
