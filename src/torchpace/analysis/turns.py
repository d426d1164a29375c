"""From the turns of processes that ran together to one number each, with the drift taken out."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

TRIM = 0.25
"""The share dropped at each end of a profile's rounds: those in which something hit one side."""
TURNS_TRIM = 1 / 3
"""The same for the typical call. More, as one slow turn is in the windows on both its sides."""
SHORTEST = 1e-12
"""Stands in for a time of zero, which a coarse timer can give."""


def log_means(turns: Sequence[Sequence[float]]) -> list[float]:
    """`turns[side][round]` is seconds a call. The difference of two levels is their log ratio.

    Every call counts in full. The sides had the same rounds, so the machine's speed cancels.
    """
    return [math.log(max(sum(side) / len(side), SHORTEST)) for side in turns]


def log_typical(turns: Sequence[Sequence[float]]) -> list[float]:
    """The same without the slow calls. The sides are in the order in which they ran."""
    if len(set(map(len, turns))) > 1:  # they took no turns
        return [float(np.log(max(np.median(side), SHORTEST))) for side in turns]
    windows = _windows(turns)
    return [trimmed_mean(side, TURNS_TRIM) for side in windows - np.median(windows, axis=0)]


def trimmed_mean(rounds: Sequence[float] | np.ndarray, trim: float = TRIM) -> float:
    cut = int(trim * len(rounds))
    return float(np.sort(rounds)[cut : len(rounds) - cut].mean())


def _windows(turns: Sequence[Sequence[float]]) -> np.ndarray:
    """Log times by side and window. A window is any run of turns that has each side once.

    So a turn is compared with the one before it and with the one after it, which cancels more of
    the drift than rounds alone do.
    """
    sides = len(turns)
    in_time = np.log(np.maximum(np.array(turns), SHORTEST)).T.ravel()
    return np.take(in_time, _window_indices(sides, len(in_time)))


@lru_cache(maxsize=512)
def _window_indices(sides: int, turns: int) -> np.ndarray:
    starts = np.arange(turns - sides + 1)
    return starts + (np.arange(sides)[:, None] - starts) % sides
