"""Whether a ratio is the one that lone processes show, with the allocator as it comes."""

import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from ..lab import Lab, geometric_interval, neighbour, table
from . import projects
from .tools import Torchpace

CHANGES = [
    *("a table outgrows L2", "a table outgrows L3"),
    *("a sleep in a short call", "a sleep in a long call", "two threads"),
]
TEMPORARIES = ["a temporary of 48 MB", "three temporaries of 8 MB"]
PROCESSES = 6
"""A side, before each of torchpace's two reports and again after it, under the same load."""


def lone(folder: Path) -> dict[str, bool]:
    place, tool = projects.plain(folder, "lone"), Torchpace()
    work = dict.fromkeys(CHANGES, 0) | _work_for_a_fifth(place)
    for new, tag in enumerate(("base", "new")):
        place.write("change.py", f"NEW, WORK = {new}, {work}\n")
        place.commit(tag)
    tool.install(place, "new")
    rows: dict[str, list[str]] = {name: [name] for name in work}
    agree, slower = [], []
    for busy in (False, True):
        with neighbour(busy):
            times = [_alone(place, work) for _ in range(PROCESSES)]
            cases = tool.compare(place, "new", 5).cases
            times += [_alone(place, work) for _ in range(PROCESSES)]
        for name, case in zip(work, cases, strict=True):
            logs = [math.log(one[name][1] / one[name][0]) for one in times]
            ratio, low, high = geometric_interval(logs)
            if name in CHANGES:
                agree.append(case["low"] <= high and low <= case["high"])
            else:
                slower.append(case["verdict"] == "slower")
            rows[name].append(f"{ratio:.2f} ({low:.2f} to {high:.2f})")
            rows[name].append("{verdict}, {ratio:.2f} ({low:.2f} to {high:.2f})".format(**case))
    columns = [f"{2 * PROCESSES} lone processes a side", "torchpace"]
    table(["change", *columns, *(f"{c}, neighbour" for c in columns)], list(rows.values()))
    return {
        "each interval meets that of the lone processes": all(agree),
        "each temporary is slower": all(slower),
    }


def _work_for_a_fifth(place: Lab) -> dict[str, int]:
    """How many products take five times as long as each temporary."""
    trials = [_alone(place, dict.fromkeys(TEMPORARIES, 20)) for _ in range(3)]
    added = {n: statistics.median(t[n][1] / t[n][0] - 1 for t in trials) for n in TEMPORARIES}
    return {name: round(20 * share / 0.2) for name, share in added.items()}


def _alone(place: Lab, work: dict[str, int]) -> dict[str, list[float]]:
    command = [sys.executable, "benchmarks/suite.py", json.dumps(work)]
    return dict(json.loads(subprocess.check_output(command, cwd=place.path)))
