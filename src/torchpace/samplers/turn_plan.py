"""How the calls of a case are cut into turns, and how many rounds of them a pair makes."""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..engine.rechecks import LONG_TURN_SECONDS

TURN_SECONDS = 0.004
"""Short, so that the machine changes little between one side's turn and the other's."""
SLICED_CALL = 0.01
"""From this length on, the scheduler's time slices cancel more drift than whole calls do."""
SLICED_RATIO = 1.5
"""Sides that differ by more would not share most of a round."""
SHORT_GPU_CALL = 0.05
"""A turn's first call pays for the GPU's switch of context, which weighs on shorter calls."""
SECONDS_PER_SIDE = 0.12
"""In one pair. Beyond this, a fresh pair is worth more than further rounds."""
SHORT_ROUND = 0.05
"""A pair's first round finds cold caches. It is untimed if it is shorter than this."""
WATCHED_CALLS = (128, 12)
"""Work that a process does on every 100th or 10th call must be met before a case is `same`."""
WATCH_SECONDS = 0.7
"""A side, in each of the first pairs. They make as many WATCHED_CALLS as fit in this."""
STALL = 1.8
"""A turn that takes this many times the usual one holds a slow call."""
STALL_SHARE = 0.03
"""Of a side's time. Slow calls that add more set the length of the pairs."""


@dataclass(frozen=True)
class Turn:
    calls: int
    lead_in: int
    """Untimed calls, before the others."""


def plan_turns(
    costs: Sequence[float], long: bool = False, on_gpu: bool = False, waits: bool = False
) -> list[Turn]:
    """One for each side. If a case `waits`, its first call finds that partly over."""
    # Longer bursts run warmer, so sides of similar speed must make the same number of calls.
    cheapest = min(costs)
    plan = []
    for cost in (cheapest if cost < 3 * cheapest else cost for cost in costs):
        calls = max(1, round((LONG_TURN_SECONDS if long else TURN_SECONDS) / max(cost, 1e-8)))
        least = waits or cheapest < (SHORT_GPU_CALL if on_gpu else LONG_TURN_SECONDS if long else 0)
        plan.append(Turn(calls, max(least, calls // (3 if long else 20))))
    return plan


def shifted(plan: Sequence[Turn], rng: random.Random) -> list[Turn]:
    """At random one more untimed call, or work done on every other call might never be timed."""
    extra = rng.randrange(2)
    return [Turn(turn.calls, turn.lead_in and turn.lead_in + extra) for turn in plan]


def suits_slices(costs: Sequence[float]) -> bool:
    return len(costs) > 1 and min(costs) >= SLICED_CALL and max(costs) < SLICED_RATIO * min(costs)


def watched_rounds(plan: Sequence[Turn], costs: Sequence[float], seconds: float) -> int:
    """How many make the most WATCHED_CALLS that the slowest side fits into `seconds`."""
    calls = next((count for count in WATCHED_CALLS if count * max(costs) <= seconds), 1)
    return math.ceil(calls / min(turn.calls for turn in plan))


class Stalls:
    """The slow calls of one side, over all its processes."""

    def __init__(self) -> None:
        self._rounds = self._count = 0
        self._seconds = self._excess = 0.0

    def add(self, turns: Sequence[float]) -> None:
        usual = statistics.median_low(turns)
        slow = [seconds - usual for seconds in turns if seconds > STALL * usual]
        self._rounds, self._count = self._rounds + len(turns), self._count + len(slow)
        self._seconds, self._excess = self._seconds + sum(turns), self._excess + sum(slow)

    @property
    def period(self) -> float:
        """In rounds, from one to the next. 0 if they don't matter."""
        return self._rounds / self._count if self._excess > STALL_SHARE * self._seconds else 0.0


def rounds_over(period: float, rng: random.Random) -> tuple[float, int]:
    """How many rounds to leave untimed, and how many to time, for work that has this period.

    A process counts its calls from its start. A fixed stretch of them would hold the same number
    of slow ones in every pair, and so give a wrong mean with a narrow interval. Work that comes in
    every turn has no known period, so a part of a round is left untimed in any case.
    """
    return rng.random() * max(period, 1.0), round(rng.uniform(1.5, 2.5) * period)


class Length(NamedTuple):
    """Of a pair, in rounds."""

    untimed: float
    rounds: int
    least: int
    """That will do, if so many are set aside that it has taken twice its seconds."""
    seconds: float


def plan_length(
    plan: Sequence[Turn],
    costs: Sequence[float],
    budget: float,
    setup_seconds: float,
    stall_period: float,
    watches: bool,
    rng: random.Random,
) -> Length:
    """It is fixed in advance: a pair that ended on the times it saw would bias the mean."""
    a_round = sum(cost * (t.calls + t.lead_in) for cost, t in zip(costs, plan, strict=True))
    # A small budget goes further in many short pairs. A dear setup should get more in return.
    least = max(1, round(min(SECONDS_PER_SIDE, budget / 48) * len(plan) / a_round))
    rounds = max(least, round(min(setup_seconds, 2.0) / a_round))
    if watches:
        rounds = max(rounds, watched_rounds(plan, costs, min(WATCH_SECONDS, budget / 28)))
    longest = budget * len(plan) / 2 / 16 / a_round
    untimed, covering = rounds_over(min(longest, stall_period), rng)
    rounds = max(rounds, covering)
    return Length(untimed + (a_round < SHORT_ROUND), rounds, max(least, covering), rounds * a_round)
