"""From the ratios of process pairs to a verdict, at an error rate that holds for a whole report.

The pair is the unit of evidence: each process has a bias of its own, which no number of calls
averages out. The interval is Yuen's, Student's for a trimmed mean, on the pairs' log ratios.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from scipy.special import stdtrit

from ..protocol.metrics import PLAIN, Metric

Verdict = Literal["slower", "faster", "same", "unsure", "skipped", "failed"]

ERROR_RATE = 0.05
"""The chance that any interval of a report misses its true ratio."""

LOOKS = (3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 25, 32, 40, 55, 80, 120, 200)
"""The numbers of pairs after which a verdict is sought. The end of the budget is one more look."""

RUNS_SHARE, LAST_LOOK_SHARE, OTHER_LOOKS_SHARE = 0.25, 0.25, 0.5
"""Of the error rate. The last look gets most: at any other, an open case can take more pairs."""

TRIM_ONE_IN, MAX_TRIMMED = 10, 2
"""At each end. A process with unlucky memory would otherwise widen the interval for long.

Trimming more could take out every pair of one kind, where processes come in a few kinds.
"""

SERVER_BIAS = 0.005
"""Added to the half-width, for what forks of the same few servers have in common."""


@dataclass(frozen=True)
class Interval:
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class DecisionRule:
    threshold: float
    comparisons: int = 1
    """How many ratios the report holds. They share its error rate equally."""
    metric: Metric = PLAIN

    @property
    def min_pairs(self) -> int:
        """Enough that they won't all agree by luck.

        If processes come in a fast and a slow kind, a pair is fast-then-slow one time in four at
        most. A run of such pairs looks like a change with no variance, and fools any t-test.
        """
        each_direction = RUNS_SHARE * ERROR_RATE / self.comparisons / 2
        enough = math.ceil(math.log(each_direction) / math.log(1 / 4))
        return next(look for look in LOOKS if look >= enough)

    def interval(self, log_ratios: Sequence[float], *, last: bool) -> Interval:
        centre, spread = _centre_and_spread(log_ratios)
        half = self._half_width(spread, len(log_ratios), last)
        return Interval(math.exp(centre), math.exp(centre - half), math.exp(centre + half))

    def verdict(self, interval: Interval) -> Verdict:
        """`slower` means worse, for any metric."""
        limit = 1 + self.threshold  # symmetric in the logarithm, so A and B may be swapped
        if interval.low > 1 and interval.ratio > limit:
            return "faster" if self.metric.higher_is_better else "slower"
        if interval.high < 1 and interval.ratio < 1 / limit:
            return "slower" if self.metric.higher_is_better else "faster"
        return "same" if 1 / limit <= interval.low and interval.high <= limit else "unsure"

    def reach(self, freedom: int) -> float:
        """How many standard errors an interval spans each way, if it is the only look taken."""
        return _quantile(freedom, ERROR_RATE / self.comparisons)

    def pairs_to_settle(self, log_ratios: Sequence[float]) -> int | None:
        """How many pairs in all would give a verdict if ratio and noise stay as they are."""
        centre, spread = _centre_and_spread(log_ratios)
        size, limit = abs(centre), math.log1p(self.threshold)
        room = size if size > limit else limit - size
        later = (look for look in LOOKS if look >= max(len(log_ratios) + 1, self.min_pairs))
        return next((look for look in later if self._half_width(spread, look, True) < room), None)

    def _half_width(self, spread: float, pairs: int, last: bool) -> float:
        looks = len(LOOKS) - LOOKS.index(self.min_pairs)
        share = LAST_LOOK_SHARE if last else OTHER_LOOKS_SHARE / looks
        freedom = pairs - 2 * _trimmed(pairs) - 1
        sampling = _quantile(freedom, share * ERROR_RATE / self.comparisons) * spread / pairs**0.5
        return min(math.hypot(sampling, SERVER_BIAS), 100.0)  # exp must not overflow


def _trimmed(pairs: int) -> int:
    return min(pairs // TRIM_ONE_IN, MAX_TRIMMED)


def _centre_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The trimmed mean, and its standard error times the root of the number of values."""
    cut = _trimmed(len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(winsorized)
    squares = sum((value - mean) ** 2 for value in winsorized)
    spread = math.sqrt(len(values) * squares / (len(kept) * (len(kept) - 1)))
    return statistics.fmean(kept), spread


@cache
def _quantile(freedom: int, two_sided_chance: float) -> float:
    return -float(stdtrit(freedom, two_sided_chance / 2))
