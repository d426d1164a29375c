"""What the engine decides in seeded simulations. `python tests/support/golden.py` prints it."""

import json
import random

import noises
import numpy as np
from simulation import CASE, ROUNDS, FakeSide, Machine, simulate

from torchpace.engine.policies import RankingPolicy
from torchpace.stats.standings import standings
from torchpace.stats.verdicts import DecisionRule

RULE = DecisionRule(0.05, 20)
RATIOS = [0.8, 1, 1.03, 1.05, 1.08, 1.2, 3]
SIDES = {
    "sliced calls": {"call_seconds": 0.02},
    "short calls": {"call_seconds": 0.0005},
    "long calls": {"call_seconds": 2},
    "threads": {"call_seconds": 0.02, "single_threaded": False},
    "more memory": {"call_seconds": 0.02, "pages": 3000},
    "a small budget": {"call_seconds": 0.02, "budget": 2},
}


def comparison(noise, ratio, options, seed):
    case = simulate(noise, np.random.default_rng(seed), ratio, RULE, **options)
    method = f"{case.method.turns} turns, {case.method.allocator} allocator"
    return f"{case.verdict} at {case.ratio:.4f} after {case.pairs} pairs, {method}"


def ranking(costs, seed):
    rng, count = np.random.default_rng(seed), len(costs)
    machine = Machine(
        lambda: rng.normal(0, 0.02, (count, 1)) + rng.normal(0, 0.03, (count, ROUNDS))
    )
    rule = DecisionRule(0.03, count * (count - 1) // 2, CASE.metric)
    sides = [FakeSide(machine, 0.01 * cost) for cost in costs]
    policy = RankingPolicy(rule, 60, variants=count)
    measured = machine.measure(sides, policy, random.Random(seed))
    places = {one.side: one.place for one in standings(measured.sides, rule, True)}
    return ", ".join(
        f"place {places[at]} after {len(side.values)} pairs"
        for at, side in enumerate(measured.sides)
    )


def decisions():
    found = {}
    for noise in noises.ALL:
        for name, options in SIDES.items():
            for ratio in RATIOS:
                key = f"{noise.__name__}, {name}, ratio {ratio}"
                found[key] = comparison(noise, ratio, options, seed=len(found))
    for costs in ([1, 1, 1], [1.1, 1, 1.2], [1, 1.05, 4, 4.1]):
        for seed in range(3):
            found[f"ranking of {costs}, seed {seed}"] = ranking(costs, seed)
    return found


if __name__ == "__main__":
    print(json.dumps(decisions(), indent=0))
