"""From the turns of processes that ran together to one number each, with the drift taken out."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

TRIM = 0.25
"""The share dropped at each end of a profile's rounds: those in which something hit one side."""
TURNS_TRIM = 1 / 3
"""The same for timed turns. More, as one bad turn spoils the comparisons on both its sides."""
SHORTEST = 1e-12
"""Stands in for a time of zero, which a coarse timer can give."""


def log_times_of_turns(turns: Sequence[Sequence[float]]) -> list[float]:
    """`turns[side][round]` is seconds a call, with the sides in the order in which they ran.

    The difference of two levels is their log ratio.
    """
    windows = _windows(turns)
    return [trimmed_mean(side, TURNS_TRIM) for side in windows - np.median(windows, axis=0)]


def trimmed_mean(rounds: Sequence[float] | np.ndarray, trim: float = TRIM) -> float:
    cut = int(trim * len(rounds))
    return float(np.sort(rounds)[cut : len(rounds) - cut].mean())


def error_of_turns(turns: Sequence[Sequence[float]]) -> float:
    """About the largest standard error among the log ratios of each side to the one before."""
    ratios = np.diff(_windows(turns), axis=0)
    if not len(ratios):
        return 0.0
    count = ratios.shape[1]
    cut = count // 6
    ordered = np.sort(ratios, axis=1)
    winsorized = ordered.clip(ordered[:, [cut]], ordered[:, [count - 1 - cut]])
    spread = winsorized.std(axis=1, ddof=1).max() * count / (count - 2 * cut)
    # Less 2 under the root: a few rounds understate their own spread.
    return float(spread / (len(turns[0]) - 2) ** 0.5)


def log_times_apart(values: Sequence[Sequence[float]]) -> list[float]:
    """For processes that took no turns, so that nothing cancels."""
    return [float(np.log(max(np.median(side), SHORTEST))) for side in values]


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
