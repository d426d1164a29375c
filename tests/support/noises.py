"""What a machine may do to the turns of a pair, and how often verdicts are then wrong."""

import numpy as np
from simulation import ROUNDS, simulate

from torchpace.stats.verdicts import DecisionRule

FALSE_ALARMS = "reports of identical code with a change"
SAME_MISSES = "`same` with an interval that misses"
SAME_AT_THRESHOLD = "`same` at the threshold"
SAME_BEYOND = "`same` at 1.5 times the threshold"


def gaussian(rng):
    return rng.normal(0, 0.01, (2, 1)) + rng.normal(0, 0.03, (2, ROUNDS))


def heavy_tails(rng):
    spikes = np.log1p(rng.pareto(0.7, (2, ROUNDS))) * (rng.random((2, ROUNDS)) < 0.1)
    return 0.006 * rng.standard_t(2, (2, 1)) + rng.normal(0, 0.02, (2, ROUNDS)) + spikes


def drift(rng):
    """The machine wanders, and jumps by up to double, while the sides take turns."""
    steps = rng.normal(0, 0.02, 2 * ROUNDS) + 0.7 * (rng.random(2 * ROUNDS) < 0.03)
    return steps.cumsum().reshape(ROUNDS, 2).T + rng.normal(0, 0.01, (2, 1))


def whoever_goes_first(rng):
    """Something periodic, such as a scheduler's slices, falls in step with the turns."""
    return rng.normal([[0.02], [0]], 0.003, (2, ROUNDS))


def two_kinds_of_process(rng):
    return 0.08 * (rng.random((2, 1)) < 0.5) + rng.normal(0, 0.003, (2, ROUNDS))


def process_bias(rng):
    return rng.normal(0, 0.02, (2, 1)) + rng.normal(0, 0.005, (2, ROUNDS))


ALL = [gaussian, heavy_tails, drift, whoever_goes_first, two_kinds_of_process, process_bias]


def error_rates(noise, reports):
    """Of five cases each, at 3%."""
    rng, rule = np.random.default_rng(0), DecisionRule(0.03, 5)
    cases = [simulate(noise, rng, 1, rule) for _ in range(5 * reports)]
    flagged = np.reshape([case.verdict in ("slower", "faster") for case in cases], (reports, 5))
    at, beyond = (
        np.mean([simulate(noise, rng, ratio, rule).verdict == "same" for _ in range(2 * reports)])
        for ratio in (1.03, 1.045)
    )
    return {
        FALSE_ALARMS: flagged.any(axis=1).mean(),
        SAME_MISSES: np.mean([c.verdict == "same" and not c.low <= 1 <= c.high for c in cases]),
        SAME_AT_THRESHOLD: at,
        SAME_BEYOND: beyond,
    }
