"""A history's drift-free series: each revision's time relative to the first, from its rotations.

In rotation r, revision s has the level x[s] + c[r] + noise, where c[r] is whatever the machine
was doing. Weighted least squares finds x from all rotations at once, so a revision that is tied
to the first by several paths gains from each.

With c eliminated, the normal equations are those of a weighted graph. Each revision is tied to a
few older ones, so eliminating the newest first keeps it sparse, and the work grows linearly.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from ..stats.verdicts import SERVER_BIAS

Rotation = Mapping[str, Sequence[float]]
"""From a revision to the levels of its processes."""

Sizes = Mapping[tuple[str, str], float]
"""The logarithms of steps that are known better than from their rotations."""

MIN_ERROR = SERVER_BIAS / 4
"""Of one level. Two of them, at three standard errors, come to about SERVER_BIAS."""

Ties = dict[int, dict[int, float]]
"""From a revision's place to the places of older ones, each with the weight of that tie."""


class RelativePoint(NamedTuple):
    ratio: float
    error: float
    """The standard error of the ratio's logarithm."""
    reference: str
    """The oldest revision to which rotations tie this one."""


def relative_series(
    rotations: Iterable[Rotation],
    order: Sequence[str],
    sizes: Sizes | None = None,
    size_error: float = 0.0,
) -> dict[str, RelativePoint]:
    """`order` lists the revisions, oldest first. Those in no rotation get no point.

    `size_error` is the share of its size by which a step may differ in another measurement.
    """
    places = {name: i for i, name in enumerate(order)}
    ties, pull = _equations(rotations, places, sizes or {}, size_error)
    for new in sorted(ties, reverse=True):
        own = ties[new]
        total = sum(own.values())
        for old, weight in own.items():
            pull[old] += pull[new] * weight / total
            for older, its in own.items():
                if older < old:
                    ties[old][older] = ties[old].get(older, 0.0) + its * weight / total

    points: dict[str, RelativePoint] = {}
    levels: dict[int, float] = {}
    covariance: dict[int, dict[int, float]] = {}
    for new, own in sorted(ties.items()):
        row = covariance[new] = {}
        if not (total := sum(own.values())):
            levels[new] = row[new] = 0.0
            points[order[new]] = RelativePoint(1.0, 0.0, order[new])
            continue
        level, variance = pull[new], 1.0
        for old, weight in own.items():  # Takahashi's recurrence for a sparse inverse's entries
            known, joint = covariance[old], 0.0
            for other, its in own.items():
                joint += its * known[other]
            row[old] = known[new] = joint / total
            level += weight * levels[old]
            variance += weight * row[old]
        levels[new], row[new] = level / total, variance / total
        reference = points[order[old]].reference
        points[order[new]] = RelativePoint(math.exp(levels[new]), math.sqrt(row[new]), reference)
    return points


def freedom_of(rotation: Rotation) -> int:
    """The degrees of freedom with which a rotation knows its own noise."""
    return (len(rotation) - 1) * (len(next(iter(rotation.values()))) - 1)


def _equations(
    rotations: Iterable[Rotation], places: Mapping[str, int], sizes: Sizes, size_error: float
) -> tuple[Ties, dict[int, float]]:
    ties: Ties = defaultdict(dict)
    pull: dict[int, float] = defaultdict(float)
    # What `sizes` correct then comes off the large ties, and moves no small step beside them.
    edges = list(_edges(rotations, places, size_error if sizes else 0.0))
    for (before, after), size in sizes.items():
        if places.get(before, math.inf) < places.get(after, -1):
            edges.append((places[before], places[after], size, (MIN_ERROR / 4) ** -2))
    for old, new, size, weight in edges:
        own = ties[new]
        own[old] = own.get(old, 0.0) + weight
        pull[new] += weight * size
        pull[old] -= weight * size
    ties.update({place: {} for place in pull.keys() - ties.keys()})
    return ties, pull


def _edges(
    rotations: Iterable[Rotation], places: Mapping[str, int], size_error: float
) -> Iterator[tuple[int, int, float, float]]:
    """For every two revisions of a rotation: their places, their difference and its weight.

    Rotations of one shape go through NumPy together, as a history may have a million.
    """
    alike: dict[tuple[int, int], list[list[tuple[int, Sequence[float]]]]] = defaultdict(list)
    for rotation in rotations:
        known = sorted([(places[name], own) for name, own in rotation.items() if name in places])
        if len(known) > 1:
            alike[len(known), len(known[0][1])].append(known)
    for (sides, processes), group in alike.items():
        at = np.array([place for known in group for place, _ in known]).reshape(-1, sides)
        every = chain.from_iterable([own for known in group for _, own in known])
        levels = np.fromiter(every, float).reshape(-1, sides, processes)
        levels -= levels.mean(axis=1, keepdims=True)
        means = levels.mean(axis=2)
        # Pooled: a few processes say too little about one side's own noise.
        noise = levels.var(axis=2, ddof=1).sum(axis=1) / (sides - 1) / processes + MIN_ERROR**2
        for old, new in combinations(range(sides), 2):
            size = means[:, new] - means[:, old]
            weight = 1 / sides / (noise + (size_error * size) ** 2)
            yield from zip(
                *(one.tolist() for one in (at[:, old], at[:, new], size, weight)), strict=True
            )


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
