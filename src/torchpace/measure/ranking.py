"""When the variants of a ranking have been measured enough, and what each costs at first."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from ..protocol.cases import Case
from ..stats.samples import SideSamples
from ..stats.standings import needing_pairs, per_sample
from ..stats.verdicts import CHECKPOINTS, SAME_PAIRS
from .outcomes import CaseError
from .sides import Side
from .stopping import OVERRUN, StoppingRule
from .workers import Pair, SideFailed

COMPILE_TIMEOUT = 900
"""The least, for a first call with empty caches."""

T = TypeVar("T")


@dataclass(frozen=True)
class RankingRule(StoppingRule):
    """A variant leaves the rotation once nothing about it is open. The baseline stays."""

    by_sample: bool = False
    variants: int = 2

    def in_play(self, samples: Mapping[T, SideSamples]) -> dict[T, SideSamples]:
        working = super().in_play(samples)
        sides = [per_sample(one) if self.by_sample else one for one in working.values()]
        count = len(sides[0].values)
        chosen = {at for at, side in enumerate(sides) if len(side.values) == count}
        if count in CHECKPOINTS and count >= SAME_PAIRS:
            chosen = {0, *needing_pairs(sides, self.rule, self.precision)}
        return {side: own for at, (side, own) in enumerate(working.items()) if at in chosen}

    def is_done(
        self, samples: Sequence[SideSamples], timed: bool, seconds: float, allowed: float
    ) -> bool:
        count, budget = len(samples[0].values), self.budget * self.variants / 2
        limit = budget if count >= self.rule.min_pairs else 2 * OVERRUN * budget
        return count >= CHECKPOINTS[0] and (
            len(samples) == 1 or count >= CHECKPOINTS[-1] or seconds >= limit
        )

    def can_go_on(self, samples: Sequence[SideSamples]) -> bool:
        return any(side.status == "ok" for side in samples)


def first_use(case: Case, side: Side, timeout: float) -> dict[str, Any] | CaseError:
    """One process, alone: its `first_call` and its `peak_memory`."""
    limit = max(case.timeout or timeout, COMPILE_TIMEOUT * case.self_contained)
    try:
        with closing(Pair(case, [side], limit, 0, 0, side.steady)) as pair:
            pair.set_up(at_once=False)
            reply = pair.ask(side, "first_use")
            pair.ask(side, "teardown")
    except SideFailed as failure:
        return failure.problem
    return reply
