"""Measuring a case from the readings that there are, and from new ones until it is settled."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._util.limits import TimeUp
from ..protocol.cases import Case
from ..stats.samples import SHORTEST, SideSamples
from .outcomes import UNMEASURED, CaseError, without_number
from .readings import Key, Reading
from .sides import Side
from .stopping import StoppingRule


@dataclass
class Collected:
    samples: dict[Side, SideSamples]
    readings: list[Reading] = field(default_factory=list)
    seconds: float = 0.0
    """Of the readings that no other case had used."""


def collect(
    case: Case,
    name: str,
    key: Key,
    sides: Sequence[Side],
    stopping: StoppingRule,
    take: Callable[[list[Side]], Reading],
) -> Collected:
    """`name` is that of its value in a reading, which counts against each budget that it serves."""
    found = Collected({side: SideSamples() for side in sides})
    samples, allowed = found.samples, max(0.0, stopping.deadline - time.time()) * stopping.share
    while stopping.can_go_on(list(samples.values())):
        alive = stopping.in_play(samples)
        spent = sum(reading.seconds for reading in found.readings)
        if stopping.is_done(list(alive.values()), False, spent, allowed):
            break
        try:
            reading = _unused(case, key, list(alive)) or _new(key, list(alive), stopping, take)
        except TimeUp:
            if min(len(own.values) for own in alive.values()) < stopping.rule.min_pairs:
                samples |= {s: SideSamples(status="failed", reason=UNMEASURED) for s in alive}
            break
        found.readings.append(reading)
        found.seconds += 0 if reading.used_by else reading.seconds
        reading.used_by.add(case.name)
        for side, own in alive.items():
            if isinstance(value := reading.value(side, name), CaseError):
                samples[side] = without_number(value)
            else:
                own.values.append(value)
                own.log_times.append(math.log(max(value, SHORTEST)))
    return found


def _unused(case: Case, key: Key, sides: list[Side]) -> Reading | None:
    for reading in sides[0].readings[key]:
        if case.name not in reading.used_by and reading.replies.keys() >= set(sides):
            return reading
    return None


def _new(
    key: Key, sides: list[Side], stopping: StoppingRule, take: Callable[[list[Side]], Reading]
) -> Reading:
    if time.time() >= stopping.deadline:
        raise TimeUp
    reading = take(sides)
    for side in reading.replies:
        side.readings[key].append(reading)
    return reading
