"""From the ratios of process pairs to a verdict, at an error rate that holds for a whole report.

The pair is the unit of evidence: each process has a bias of its own, which no number of calls
averages out. The interval is Yuen's, Student's for a trimmed mean, on the pairs' log ratios.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from scipy.special import stdtrit

from ..protocol.metrics import PLAIN, Metric

Verdict = Literal["slower", "faster", "different", "same", "unsure", "skipped", "failed"]

ERROR_RATE = 0.05
"""The chance that a report calls any change whose interval misses the true ratio."""

SAME_ERROR_RATE = 0.05
"""The chance that one case is `same` with an interval that misses. It needs no share of the
report's: a change is missed or not, however many other cases there are."""
SAME_RATE_A_LOOK = 0.01
"""Both ends together. Simulation shows that all looks then keep to SAME_ERROR_RATE."""
SAME_PAIRS = 3
"""The fewest for `same`."""

CHECKPOINTS = (3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 25, 32, 40, 55, 80, 120, 200)
"""The numbers of pairs after which a verdict is sought. The end of the budget is one more look."""

RUNS_SHARE, LAST_LOOK_SHARE, OTHER_LOOKS_SHARE = 0.25, 0.25, 0.5
"""Of the error rate. The last look gets most: at any other, an open case can take more pairs."""

TRIM_ONE_IN, MAX_TRIMMED = 10, 2
"""At each end. A process with unlucky memory would otherwise widen the interval for long.

Trimming more could take out every pair of one kind, where processes come in a few kinds.
"""

FAR = 2
"""Times the threshold. A gate doesn't pass a case that may be worse by more."""

SERVER_BIAS = 0.005
"""Added to the half-width, for what forks of the same few servers have in common."""
SHORT_CALL, SHORT_CALL_BIAS = 2e-4, 0.03
"""The addresses of one fork server move a call of under so many seconds by up to this share."""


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
    bias: float = SERVER_BIAS

    @property
    def limit(self) -> float:
        """The threshold, as a logarithm."""
        return math.log1p(self.threshold)

    @property
    def is_check(self) -> bool:
        """Whether any change below the metric's floor is `same`, as for a check."""
        return self.metric.least_threshold is not None

    def with_floors(self, *floors: float | None) -> "DecisionRule":
        """Those of the sides, where they depend on the case. The highest counts."""
        if not any(floors):
            return self
        floor = max(floor or self.metric.floor for floor in floors)
        return replace(self, metric=replace(self.metric, floor=floor))

    def offset(self, level: float) -> float:
        """Added to a check's values near `level`, it makes a change of its floor the threshold."""
        return max(0.0, self.metric.floor / self.threshold - level) if self.is_check else 0.0

    @property
    def confidence(self) -> float:
        return 1 - ERROR_RATE / self.comparisons

    @property
    def min_pairs(self) -> int:
        """For a change: enough that they won't all agree by luck.

        If processes come in a fast and a slow kind, a pair is fast-then-slow one time in four at
        most. A run of such pairs looks like a change with no variance, and fools any t-test.
        """
        each_direction = RUNS_SHARE * ERROR_RATE / self.comparisons / 2
        enough = math.ceil(math.log(each_direction) / math.log(1 / 4))
        return next(look for look in CHECKPOINTS if look >= enough)

    def interval(self, log_ratios: Sequence[float], *, last: bool) -> Interval:
        centre, spread = _centre_and_spread(log_ratios)
        return _around(centre, self._half_width(spread, len(log_ratios), self._rate_a_look(last)))

    def interval_by_itself(self, log_ratios: Sequence[float]) -> Interval:
        """At the error rate of one case, which serves to rule a change out."""
        centre, spread = _centre_and_spread(log_ratios)
        return _around(centre, self._half_width(spread, len(log_ratios), SAME_RATE_A_LOOK))

    def interval_for_same(self, log_ratios: Sequence[float]) -> Interval | None:
        """None unless it shows that."""
        centre, spread = _centre_and_spread(log_ratios)
        half, limit = self._half_width(spread, len(log_ratios), SAME_RATE_A_LOOK), self.limit
        # Untrimmed too: a pair that trimming leaves out may be the one that met a rare stall.
        inside = max(abs(centre) + half, abs(statistics.fmean(log_ratios))) <= limit
        return _around(centre, half) if inside and len(log_ratios) >= SAME_PAIRS else None

    def verdict(self, interval: Interval) -> Verdict:
        """`slower` means worse, for any metric."""
        more, less, same = self.directions(interval.ratio, interval.low, interval.high)
        if more or less:
            return "slower" if more != self.metric.higher_is_better else "faster"
        return "same" if same else "unsure"

    def directions(self, ratio: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
        """Whether it is more, less, or the same. Of numbers, or of arrays of them."""
        limit = 1 + self.threshold  # symmetric in the logarithm, so A and B may be swapped
        return (
            (low > 1) & (ratio > limit),
            (high < 1) & (ratio < 1 / limit),
            (1 / limit <= low) & (high <= limit),
        )

    def reaches_far(self, interval: Interval) -> bool:
        """Whether its worse end lies past FAR times the threshold."""
        worst = 1 / interval.low if self.metric.higher_is_better else interval.high
        return worst > 1 + FAR * self.threshold

    def reach(self, freedom: int) -> float:
        """How many standard errors an interval spans each way, if it is the only look taken."""
        return _quantile(freedom, ERROR_RATE / self.comparisons)

    def pairs_to_settle(self, log_ratios: Sequence[float], with_luck: bool = False) -> int | None:
        """How many pairs in all would give a verdict if ratio and noise stay as they are.

        `with_luck` lets each of them be a standard error or two kinder than it seems.
        """
        centre, spread = _centre_and_spread(log_ratios)
        size, count = abs(centre), len(log_ratios)
        play = 0.0
        if with_luck:
            play = 2 * spread / count**0.5
            spread /= 1 + 1 / (2 * count) ** 0.5
        for look in CHECKPOINTS:
            if look <= count:
                continue
            change = size + play > max(
                self.limit, self._half_width(spread, look, self._rate_a_look(True))
            )
            same = (
                max(0, size - play) + self._half_width(spread, look, SAME_RATE_A_LOOK) < self.limit
            )
            if (change and look >= self.min_pairs) or same:
                return look
        return None

    def pairs_to_rule_out(self, log_ratios: Sequence[float]) -> int | None:
        """As `pairs_to_settle`, for an interval that no longer reaches far."""
        centre, spread = _centre_and_spread(log_ratios)
        for look in (look for look in CHECKPOINTS if look > len(log_ratios)):
            half = self._half_width(spread, look, SAME_RATE_A_LOOK)
            if not self.reaches_far(_around(centre, half)):
                return look
        return None

    def is_likely_a_change(self, log_ratios: Sequence[float]) -> bool:
        """Past the threshold, and two standard errors from 1, which is short of a verdict."""
        centre, spread = _centre_and_spread(log_ratios)
        return bool(abs(centre) > max(self.limit, 2 * spread / len(log_ratios) ** 0.5))

    def all_point_far(self, log_ratios: Sequence[float]) -> bool:
        """Whether every pair lies far past the threshold, on the same side."""
        return max(min(log_ratios), -max(log_ratios)) > FAR * self.limit

    def _half_width(self, spread: float, pairs: int, error_rate: float) -> float:
        sampling = _quantile(pairs - 2 * _trimmed(pairs) - 1, error_rate) * spread / pairs**0.5
        return min(math.hypot(sampling, self.bias), 100.0)  # exp must not overflow

    def _rate_a_look(self, last: bool) -> float:
        looks = len(CHECKPOINTS) - CHECKPOINTS.index(self.min_pairs)
        share = LAST_LOOK_SHARE if last else OTHER_LOOKS_SHARE / looks
        return share * ERROR_RATE / self.comparisons


def _around(centre: float, half: float) -> Interval:
    return Interval(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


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


ODD_CHANCE = 0.001
"""An odd server lies over a threshold from the others, and further than this chance explains."""


def holds_without_any_one(changes: Sequence[float], servers: Sequence[int], limit: float) -> bool:
    """Whether the other servers' pairs always show at least half of the threshold."""
    direction = math.copysign(1, statistics.fmean(changes))
    for server in set(servers):
        rest = [change for change, own in zip(changes, servers, strict=True) if own != server]
        if not rest or direction * statistics.fmean(rest) < limit / 2:
            return False
    return True


def odd_servers(changes: Sequence[float], servers: Sequence[int], limit: float) -> list[int]:
    """Those whose pairs disagree with the others'. Of two that disagree, both are odd."""
    groups = defaultdict(list)
    for change, server in zip(changes, servers, strict=True):
        groups[server].append(change)
    freedom = len(changes) - len(groups)
    if freedom < max(2, len(groups)):
        return []
    means = {server: statistics.fmean(group) for server, group in groups.items()}
    squares = sum((c - means[server]) ** 2 for c, server in zip(changes, servers, strict=True))
    odd, reach = [], float(stdtrit(freedom, 1 - ODD_CHANCE / 2))
    for server, group in groups.items():
        peers = (
            list(means.values()) if len(groups) > 2 else [means[s] for s in means if s != server]
        )
        error = math.sqrt(squares / freedom * (1 / len(group) + 1 / min(map(len, groups.values()))))
        if peers and abs(means[server] - statistics.median(peers)) > max(limit, reach * error):
            odd.append(server)
    return odd
