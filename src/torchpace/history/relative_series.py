"""A history's drift-free series: each revision's time relative to the first, from its rotations.

In rotation r, revision s has the level x[s] + c[r] + noise, where c[r] is whatever the machine
was doing. Weighted least squares finds x from all rotations at once, so a revision that is tied
to the first by several paths gains from each.

With c eliminated, the normal equations are those of a weighted graph. Each revision is tied to a
few older ones, so eliminating the newest first keeps it sparse, and the work grows linearly.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import mul

from ..stats.verdicts import SERVER_BIAS
from .repeats import SIZE_ERROR

Rotation = Mapping[str, Sequence[float]]
"""From a revision to the levels of its processes."""

Sizes = Mapping[tuple[str, str], float]
"""The logarithms of steps that are known better than from their rotations."""

MIN_ERROR = SERVER_BIAS / 4
"""Of one level. Two of them, at three standard errors, come to about SERVER_BIAS."""

Ties = dict[int, dict[int, float]]
"""From a revision's place to the places of older ones, each with the weight of that tie."""


@dataclass(frozen=True)
class RelativePoint:
    ratio: float
    error: float
    """The standard error of the ratio's logarithm."""
    reference: str
    """The oldest revision to which rotations tie this one."""


def relative_series(
    rotations: Iterable[Rotation], order: Sequence[str], sizes: Sizes | None = None
) -> dict[str, RelativePoint]:
    """`order` lists the revisions, oldest first. Those in no rotation get no point."""
    ties, pull = _equations(rotations, {name: i for i, name in enumerate(order)}, sizes or {})
    for new in sorted(ties, reverse=True):
        total = sum(ties[new].values())
        for old, weight in ties[new].items():
            pull[old] += pull[new] * weight / total
        for (one, its), (other, theirs) in combinations(sorted(ties[new].items()), 2):
            ties[other][one] = ties[other].get(one, 0.0) + its * theirs / total

    points: dict[str, RelativePoint] = {}
    levels: dict[int, float] = {}
    covariance: dict[tuple[int, int], float] = {}
    for new in sorted(ties):
        if not (total := sum(ties[new].values())):
            levels[new] = covariance[new, new] = 0.0
            points[order[new]] = RelativePoint(1.0, 0.0, order[new])
            continue
        shares = [(old, weight / total) for old, weight in ties[new].items()]
        level, variance = pull[new] / total, 1 / total
        for old, share in shares:  # Takahashi's recurrence for the entries of a sparse inverse
            joint = sum([part * covariance[old, other] for other, part in shares])
            covariance[new, old] = covariance[old, new] = joint
            level += share * levels[old]
            variance += share * joint
        levels[new], covariance[new, new] = level, variance
        reference = points[order[shares[0][0]]].reference
        points[order[new]] = RelativePoint(math.exp(level), math.sqrt(variance), reference)
    return points


def freedom_of(rotation: Rotation) -> int:
    """The degrees of freedom with which a rotation knows its own noise."""
    return (len(rotation) - 1) * (len(next(iter(rotation.values()))) - 1)


def _equations(
    rotations: Iterable[Rotation], places: Mapping[str, int], sizes: Sizes
) -> tuple[Ties, dict[int, float]]:
    ties: Ties = defaultdict(dict)
    pull: dict[int, float] = defaultdict(float)

    def tie(old: int, new: int, size: float, weight: float) -> None:
        ties[new][old] = ties[new].get(old, 0.0) + weight
        ties.setdefault(old, {})
        pull[new] += weight * size
        pull[old] -= weight * size

    # What `sizes` correct then comes off the large ties, and moves no small step beside them.
    give = SIZE_ERROR if sizes else 0.0
    for rotation in rotations:
        known = sorted((name for name in rotation if name in places), key=places.__getitem__)
        if len(known) > 1:
            means, variance = _summary([rotation[name] for name in known])
            for (old, its), (new, theirs) in combinations(zip(known, means, strict=True), 2):
                weight = 1 / len(known) / (variance + (give * (theirs - its)) ** 2)
                tie(places[old], places[new], theirs - its, weight)
    for (old, new), size in sizes.items():
        if places.get(old, math.inf) < places.get(new, -1):
            tie(places[old], places[new], size, (MIN_ERROR / 4) ** -2)
    return ties, pull


def _summary(levels: Sequence[Sequence[float]]) -> tuple[list[float], float]:
    """Each side's mean, less that of all, and their common variance."""
    sides, processes = len(levels), len(levels[0])
    totals = list(map(sum, zip(*levels, strict=True)))
    grand = sum(totals) / sides / processes
    means = [sum(side) / processes - grand for side in levels]
    # Pooled: a few processes say too little about one side's own noise.
    squares = sum([sum(map(mul, side, side)) for side in levels])
    squares -= sum(map(mul, totals, totals)) / sides + processes * sum(map(mul, means, means))
    variance = max(squares, 0.0) / (sides - 1) / (processes - 1) / processes
    return means, variance + MIN_ERROR**2


MAX_IN_ROTATION = 4
"""With two anchors, six environments are on disk and six processes in memory at once."""
MAX_LINKS = 4
"""The most rotations that lie between a revision and the oldest."""


def in_groups(commits: Sequence[str]) -> list[Sequence[str]]:
    """Neighbours, in groups of about equal size."""
    count = math.ceil(len(commits) / MAX_IN_ROTATION)
    return [
        commits[len(commits) * i // count : len(commits) * (i + 1) // count] for i in range(count)
    ]


def anchors_for(
    new: Sequence[str],
    measured: Collection[str],
    order: Sequence[str],
    paired_otherwise: Collection[str] = (),
    carried: int = 0,
) -> tuple[str, ...]:
    """The measured revision that comes last before the new ones, and now and then the oldest.

    The neighbour keeps each step sharp. A chain of neighbours alone would add an error at every
    link, so the oldest joins once for every MAX_LINKS results. The `carried` ones don't count.

    Revisions that an earlier method or another CPU paired are joined at one place only. With two,
    whatever then and now disagree on in between would show as a step.
    """
    known = [commit for commit in order if commit in measured]
    first = min(map(order.index, new))
    earlier = [commit for commit in order[:first] if commit in measured]
    is_due = (len(known) - carried) % MAX_LINKS + len(new) >= MAX_LINKS or not earlier
    oldest = [commit for commit in known if commit not in paired_otherwise and is_due][:1]
    return tuple(dict.fromkeys(oldest + earlier[-1:] or known[:1]))
