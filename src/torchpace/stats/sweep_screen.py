"""Screening many cases: which are cleared, which are suspects, and what a change is put down to."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

CLEAR_WITHIN = (0.4, 0.6, 0.75)
"""Of the threshold: how near to 1 the mean must be after one pair, two and three."""
PROFILER_SECONDS = 3e-6
"""A smaller change is lost in what a profiler adds to each operator."""
FEWEST_OPERATORS = 10
NESTED_CALLS = 10
LEADING_SHARE = 0.4


class Screening(BaseModel):
    """What a comparison of a screened case has beside the usual."""

    params: dict[str, str]
    suspected: bool = False
    """If not, its verdict is from the screen alone, and has no interval."""
    operator: str | None = None
    """That which accounts for its change, such as `aten::sort`."""

    def own_operator(self, case_name: str) -> str:
        return operator_in(self.params.get("operator", case_name))


def operator_in(name: str) -> str:
    """What follows a slash only tells two of its cases apart."""
    return name.partition("/")[0]


def is_cleared(log_ratios: Sequence[float], limit: float) -> bool:
    """A case has a pair more if a process died in its `teardown`."""
    return abs(statistics.fmean(log_ratios)) < CLEAR_WITHIN[: len(log_ratios)][-1] * limit


def shared_change(cases: Iterable[tuple[str, float, float]]) -> float:
    """The seconds that all calls gain, as in dispatching. 0 unless the shortest third agree.

    A case is its operator, its seconds before, and their change.
    """
    shortest: dict[str, float] = {}
    for operator, _, change in sorted(cases, key=lambda case: case[1]):
        shortest.setdefault(operator, change)
    if len(shortest) < FEWEST_OPERATORS:
        return 0.0
    count = max(FEWEST_OPERATORS, len(shortest) // 3)
    low, middle, high = statistics.quantiles(list(shortest.values())[:count])
    return middle if low * high > 0 else 0.0


def is_overhead(change: float, shared: float) -> bool:
    """An operator that calls others pays it several times, which no profile would show."""
    most = max(2 * abs(shared), min(NESTED_CALLS * abs(shared), PROFILER_SECONDS))
    return change * shared > 0 and abs(change) < most


def cause_of(profiles: Sequence[Sequence[Mapping[str, float]]], change: float) -> str | None:
    """`profiles` has several for each side, each with the operators' own seconds."""
    deltas: dict[str, float] = defaultdict(float)
    for sign, own in zip((-1, 1), profiles, strict=True):
        for name in {name for profile in own for name in profile}:
            deltas[name] += sign * min(profile.get(name, 0.0) for profile in own)
    first = max(deltas, key=lambda name: deltas[name] / change, default=None)
    return first if first and deltas[first] / change >= LEADING_SHARE else None
