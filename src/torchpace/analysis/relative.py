"""A history's drift-free series: each revision's time relative to the first, from its rotations.

In rotation r, revision s has the level x[s] + c[r] + noise, where c[r] is whatever the machine
was doing. Weighted least squares finds x from all rotations at once, so a revision that is tied
to the first by several paths gains from each.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .verdicts import PARENT_BIAS

Rotation = Mapping[str, Sequence[float]]
"""From a revision to the levels of its processes."""

LEAST_ERROR = PARENT_BIAS / 4
"""Of one level. Two of them, at three standard errors, come to about PARENT_BIAS."""


@dataclass(frozen=True)
class Point:
    ratio: float
    error: float
    """The standard error of the ratio's logarithm."""
    reference: str
    """The oldest revision to which rotations tie this one."""


def relative_series(rotations: Sequence[Rotation], order: Sequence[str]) -> dict[str, Point]:
    """`order` lists the revisions, oldest first. Those in no rotation get no point."""
    index = {name: i for i, name in enumerate(order)}
    # With c eliminated, the normal equations are those of a weighted graph.
    laplacian, pull = np.zeros((len(order), len(order))), np.zeros(len(order))
    for rotation in rotations:
        known = [name for name in rotation if name in index]
        if len(known) > 1:
            means, weights = _summary(np.array([rotation[name] for name in known]))
            at = [index[name] for name in known]
            block = np.diag(weights) - np.outer(weights, weights) / weights.sum()
            laplacian[np.ix_(at, at)] += block
            pull[at] += block @ means

    points = {}
    for first, *rest in _connected(laplacian):
        covariance = np.linalg.inv(laplacian[np.ix_(rest, rest)])
        points[order[first]] = Point(1.0, 0.0, order[first])
        for i, level, variance in zip(
            rest, covariance @ pull[rest], covariance.diagonal(), strict=True
        ):
            points[order[i]] = Point(math.exp(level), math.sqrt(variance), order[first])
    return {name: points[name] for name in order if name in points}


def _summary(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sides, processes = levels.shape
    centred = levels - levels.mean(axis=0)
    # Pooled: a few processes say too little about one side's own noise.
    variance = centred.var(axis=1, ddof=1).mean() * sides / (sides - 1) / processes
    return centred.mean(axis=1), np.full(sides, 1 / (variance + LEAST_ERROR**2))


def _connected(laplacian: np.ndarray) -> list[list[int]]:
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(laplacian != 0, directed=False)
    groups = (np.flatnonzero(labels == label).tolist() for label in range(count))
    return [group for group in groups if len(group) > 1]
