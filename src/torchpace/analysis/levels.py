"""From the turns of processes that ran together to one number each, with the drift taken out."""

from collections.abc import Sequence

import numpy as np

TRIM = 0.25
"""The share of the rounds dropped at each end: those in which something hit one side only."""
SHORTEST = 1e-12
"""Stands in for a time of zero, which a coarse timer can give."""


def levels_of_turns(turns: Sequence[Sequence[float]]) -> list[float]:
    """`turns[side][round]` is seconds a call. The difference of two levels is their log ratio."""
    logs = np.log(np.maximum(np.array(turns), SHORTEST))
    return [trimmed_mean(side) for side in logs - np.median(logs, axis=0)]


def trimmed_mean(rounds: Sequence[float] | np.ndarray) -> float:
    cut = int(TRIM * len(rounds))
    return float(np.sort(rounds)[cut : len(rounds) - cut].mean())


def error_of_turns(turns: Sequence[Sequence[float]]) -> float:
    """About the largest standard error among the log ratios of each side to the one before."""
    ratios = np.diff(np.log(np.maximum(np.array(turns), SHORTEST)), axis=0)
    if not len(ratios):
        return 0.0
    rounds = ratios.shape[1]
    cut = rounds // 8
    ordered = np.sort(ratios, axis=1)
    winsorized = ordered.clip(ordered[:, [cut]], ordered[:, [rounds - 1 - cut]])
    # Less 2 under the root: a few rounds understate their own spread.
    return float(
        winsorized.std(axis=1, ddof=1).max() * rounds / (rounds - 2 * cut) / (rounds - 2) ** 0.5
    )


def levels_apart(values: Sequence[Sequence[float]]) -> list[float]:
    """For processes that took no turns, so that nothing cancels."""
    return [float(np.log(max(np.median(side), SHORTEST))) for side in values]
