"""torchpace and hyperfine on one training script, each with the same wall time."""

import itertools
import json
import math
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

from ..lab import Lab, neighbour, table, without_config

PAIRS, PLANTED, THRESHOLD = 20, 0.05, 0.03
TRAIN = """
import os, sys, time, torch

def slow_down(last=[0.0]):
    "By a share of all the CPU time so far, so the whole run has the same ratio as a step."
    now = time.thread_time()
    while time.thread_time() < now + float(sys.argv[1]) * (now - last[0]):
        pass
    last[0] = time.thread_time()

torch.set_num_threads(1)
net = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
x = torch.randn(4, 64, 128)
for _ in range(60):
    net(x).square().mean().backward()
    for weight in net.parameters():  # torch.optim would take seconds to import
        weight.data -= 0.01 * weight.grad
        weight.grad = None
    slow_down()
os._exit(0)  # as Python's clean-up would have no share planted
"""


@dataclass(frozen=True)
class Outcome:
    flagged: bool
    unsure: bool
    ratio: float
    """Of the whole run's wall time."""
    seconds: float


def beside_hyperfine() -> dict[str, bool]:
    """torchpace flags a pair if any case does, and hyperfine if its ratio passes the threshold."""
    found: dict[tuple[str, float], list[Outcome]] = {}
    with without_config() as place:
        place.write("train.py", TRAIN)
        subprocess.run(["python", "train.py", "0"], cwd=place.path, check=True)
        for number, share in itertools.product(range(PAIRS), (0.0, PLANTED)):
            commands = [f"python train.py {one:.2f}" for one in (0, share)]
            with neighbour(busy := bool(number % 2)):
                ours, a_pair = _torchpace(place, commands, bool(share))
                theirs = _hyperfine(place, commands, bool(share), round(ours.seconds / a_pair))
            print(number, share, busy, ours, theirs, file=sys.stderr, flush=True)
            found.setdefault(("torchpace", share), []).append(ours)
            found.setdefault(("hyperfine", share), []).append(theirs)
    rows, errors, flagged = [], {}, {}
    for tool in ("torchpace", "hyperfine"):
        both = [(one, share) for share in (0.0, PLANTED) for one in found[tool, share]]
        squares = (math.log(one.ratio / (1 + share)) ** 2 for one, share in both)
        errors[tool] = math.sqrt(statistics.fmean(squares))
        flagged[tool] = [sum(one.flagged for one in found[tool, s]) for s in (0.0, PLANTED)]
        unsure, seconds = sum(one.unsure for one, _ in both), sum(one.seconds for one, _ in both)
        row = [tool, *flagged[tool], unsure, f"{errors[tool]:.1%}"]
        rows.append([*row, f"{seconds / len(both):.0f} s"])
    table(["", f"false alarms of {PAIRS}", f"found of {PAIRS}", "unsure", "error", "a pair"], rows)
    return {
        "no false alarm": not flagged["torchpace"][0],
        "at least 19 of 20 are found": flagged["torchpace"][1] >= 0.95 * PAIRS,
        "at most a third of hyperfine's error": errors["torchpace"] <= errors["hyperfine"] / 3,
    }


def _torchpace(place: Lab, commands: list[str], is_planted: bool) -> tuple[Outcome, float]:
    """And the seconds that one run of each command takes."""
    options = [f"--threshold={THRESHOLD:.0%}", "-b", "wall_time|step_time"]
    report, done = place.report("compare", "--commands", *commands, *options)
    verdicts = {case["verdict"] for case in report["cases"]}
    (wall,) = (case for case in report["cases"] if case["name"].endswith("wall_time"))
    flagged = bool(verdicts & ({"slower"} if is_planted else {"slower", "faster"}))
    outcome = Outcome(flagged, not flagged and "unsure" in verdicts, wall["ratio"], done.seconds)
    return outcome, wall["before"] + wall["after"]


def _hyperfine(place: Lab, commands: list[str], is_planted: bool, runs: int) -> Outcome:
    """The caches are warm, so all its runs count."""
    start, options = time.monotonic(), ["--shell=none", f"--runs={runs}", "--export-json=h.json"]
    subprocess.run(["hyperfine", *options, *commands], cwd=place.path, capture_output=True)
    before, after = json.loads((place.path / "h.json").read_text())["results"]
    (place.path / "h.json").unlink()
    ratio = after["mean"] / before["mean"]
    flagged = (ratio if is_planted else max(ratio, 1 / ratio)) > 1 + THRESHOLD
    return Outcome(flagged, False, ratio, time.monotonic() - start)
