"""How often `bisect` finds the right commit, beside `asv find`. Run nothing else meanwhile.

Each run has a new history of 64 commits of a model. From one of them on, a call spins for a further
10% of the time that it has just taken. Two others can't be installed, one of them the middle one. A
bursty neighbour runs throughout.
"""

import argparse
import random
import re
import statistics
import sys
from dataclasses import dataclass

from .lab import TORCH, Lab, Targets, lab, neighbour, table

COMMITS = 64
MODEL = """
import time
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256), nn.LayerNorm(256))

    def forward(self, x):
        start = time.perf_counter()
        y = super().forward(x)
        end = start + (time.perf_counter() - start) * {factor}
        while time.perf_counter() < end:
            pass
        return y
"""
SUITE = """
import torch
from torchpace import bench

def net():
    from model import Net
    return Net(), torch.randn(128, 256)

class Models(bench.ModelBenchmark):
    models = {"net": net}
    params = [["net"], ["cpu"], ["eager"], ["small"], ["fp32"]]
"""
BENCHMARK = "suite.Models.time_inference"


@dataclass(frozen=True)
class Outcome:
    found: list[list[int]]
    """For each culprit, the positions of its suspects."""
    right: bool
    seconds: float


def history(place: Lab, step: int | None, broken: set[int]) -> list[str]:
    place.with_history()
    place.with_own_suite(SUITE)
    place.commit("start")  # asv's ranges leave their first commit out
    commits = []
    for position in range(COMMITS):
        slow = step is not None and position >= step
        place.write("model.py", MODEL.format(factor=1.1 if slow else 1))
        missing = "-r missing.txt\n" if position in broken else ""
        place.write("requirements.txt", f"torch=={TORCH}\n{missing}")
        commits.append(place.commit(f"c{position}"))
    return commits


def suspects(step: int, broken: set[int]) -> list[int]:
    """Broken commits beside the step can't be told from it."""
    first = last = step
    while first - 1 in broken:
        first -= 1
    while last in broken:
        last += 1
    return list(range(first, last + 1))


def one_run(rng: random.Random, flat: bool, alone: bool) -> list[Outcome]:
    middle = COMMITS // 2
    broken = {middle, rng.choice([n for n in range(1, COMMITS - 1) if n != middle])}
    step = None if flat else rng.randrange(1, COMMITS)
    truth = [] if step is None else [suspects(step, broken)]
    with lab() as place:
        commits = history(place, step, broken)
        report, done = place.report("bisect", commits[0], commits[-1], "-b", BENCHMARK)
        found = [list(map(commits.index, one["suspects"])) for one in report["culprits"]]
        ours = Outcome(found, found == truth, done.seconds)
        print(f"{truth}, {broken} broken: {ours}", file=sys.stderr, flush=True)
        if alone:
            return [ours]

        place.configure(paired_asv=False)
        done = place.run("asv", "find", "start..main", BENCHMARK, codes=(0, 1))
    named = re.findall(r"Greatest regression found: (\w{8})", done.output)
    found = [[n for n, commit in enumerate(commits) if commit.startswith(x)] for x in named]
    right = bool(found) and found[0][0] in truth[0] if truth else not found
    print(f"  asv find: {found}, {done.seconds:.0f} s", file=sys.stderr)
    return [ours, Outcome(found, right, done.seconds)]


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.add_argument("--runs", type=int, default=20, help="with a step; a quarter more are flat")
    parser.add_argument("--alone", action="store_true", help="without asv find")
    options, rng = parser.parse_args(), random.Random(0)
    runs = options.runs
    with neighbour():
        stepped = [one_run(rng, False, options.alone) for _ in range(runs)]
        flat = [one_run(rng, True, options.alone) for _ in range(max(1, runs // 4))]
    rows = []
    for name, outcomes in {"a 10% step": stepped, "flat": flat}.items():
        rows.append([name, str(len(outcomes))])
        for tool in zip(*outcomes, strict=True):
            seconds = statistics.median(one.seconds for one in tool)
            rows[-1] += [str(sum(one.right for one in tool)), f"{seconds:.0f} s"]
    head = ["history", "runs", "right", "a run, median", "asv find: right", "asv find: a run"]
    table(head[: len(rows[0])], rows)
    right = sum(ours.right for ours, *_ in stepped)
    return {
        "right in each of 20 runs": runs >= 20 and right == runs,
        "no culprit in a flat history": all(ours.right for ours, *_ in flat),
    }
