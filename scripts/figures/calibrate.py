"""How often verdicts are wrong, and what they cost, beside stock asv. Run nothing else meanwhile.

The cases are twenty of the bundled suite's. A planted slowdown spins for a share of the time that
each call has just taken, so its true size is known. Stock asv gets its best settings: the fork
server, a model built once a process, interleaved rounds, and the same threshold as `--factor`.
"""

import argparse
import contextlib
import functools
import math
import random
import re
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchpace.api.sides import ComparisonSetup, open_sides
from torchpace.measure.pairs import SECONDS_PER_SIDE, PairRunner
from torchpace.project.options import CommonOptions, CompareArgs
from torchpace.project.project import Project
from torchpace.protocol.cases import Case, unquoted

from .lab import Lab, conclude, lab, neighbour, table

PLANTED = """
import time
import planted
from torchpace.bench._harness.prepared import PreparedCase

def call(self, real=PreparedCase.call):
    start = time.perf_counter()
    real(self)
    end = start + (time.perf_counter() - start) * (1 + planted.SLOWDOWN)
    while time.perf_counter() < end:
        pass

PreparedCase.call = call
"""
CASES = {
    "time_forward": [
        *["cudnn", "py", "resnet18", "linear", "bmm", "conv2d", "batch_norm", "softmax"],
        *["cat", "transpose_copy"],
    ],
    "time_backward": ["cudnn", "mnist_cnn", "gelu", "layer_norm", "embedding"],
    "time_inference": ["aten", "resnet18", "mnist_cnn"],
    "time_train_step": ["cudnn", "jit_premul"],
}
PRESET = [
    {"benchmark": name, "model": models, "device": "cpu", "mode": "eager"}
    | {"size": "small", "precision": "fp32"}
    for name, models in CASES.items()
]
HALF = [rule | {"model": rule["model"][::2]} for rule in PRESET]
"""Every other case, for the thresholds so narrow that most take their whole budget, of 20 s."""
THREADED = [
    ("recurrent.LSTMs.time_forward", "cudnn"),
    ("operators.Operators.time_forward", "linear"),
    ("vision.Classifiers.time_inference", "resnet18"),
    ("vision.Classifiers.time_backward", "mnist_cnn"),
]
ALONE = """
import importlib, statistics, sys, time
module, suite, method = sys.argv[1].split(".")
suite = getattr(importlib.import_module(f"benchmarks.{module}"), suite)()
call, params = getattr(suite, method), (sys.argv[2], "cpu", "eager", "small", "fp32")
suite.setup(*params)
for _ in sys.stdin:
    seconds = []
    while sum(seconds) < 0.3:
        call.setup(*params)
        start = time.perf_counter()
        call(*params)
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds), flush=True)
"""
LONE_PROCESSES, ALTERNATIONS = 4, 60
"""A lone process has a bias of its own, like any other, so several take turns with the pairs."""
SLOWDOWNS = (1, 2, 3, 5, 10)
REGRESSIONS = [("2.6.0", "2.7.0", "multinomial"), ("2.4.1", "2.5.0", "sdpa_math")]
ASV_ROW = re.compile(r"^\| +([-+]?) +\|[^|]+\|[^|]+\| +~?([\d.]+) +\| (\S.*?) +\|$", re.MULTILINE)
PROGRESS = "  {verdict:6} {ratio:.3f} ({low:.3f} to {high:.3f}) {pairs:3} pairs {ms:5.1f} ms {name}"

Targets = dict[str, bool]


@dataclass
class Tally:
    """Several reports on the same two revisions, from both tools."""

    reports: list[list[dict[str, Any]]] = field(default_factory=list)
    seconds: float = 0.0
    asv_marks: list[str] = field(default_factory=list)
    asv_ratios: list[float] = field(default_factory=list)
    asv_seconds: float = 0.0

    @property
    def cases(self) -> list[dict[str, Any]]:
        return [case for report in self.reports for case in report]

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(case["verdict"] for case in self.cases)

    def add(self, place: Lab, after: str, percent: float, preset: str = "default") -> None:
        options = ["-b", preset, "--threshold", f"{percent}%"]
        options += ["--budget", "20s"] if preset == "half" else []
        report, done = place.report("compare", "base", after, *options)
        self.reports.append(report["cases"])
        self.seconds += done.seconds
        print(f"{after} at {percent}%, {done.seconds:.0f} s", file=sys.stderr)
        for case in report["cases"]:
            print(PROGRESS.format(**case, ms=1000 * case["before"]), file=sys.stderr)

        options = ["-b", preset, "--factor", str(1 + percent / 100), "--no-only-changed"]
        options += ["--interleave-rounds", "--record-samples"]
        done = place.run("asv", "continuous", *options, "base", after, codes=(0, 1))
        rows = ASV_ROW.findall(done.output)
        assert len(rows) == len(report["cases"]), done.output
        self.asv_marks += [mark for mark, _, _ in rows]
        self.asv_ratios += [float(ratio) for _, ratio, _ in rows]
        self.asv_seconds += done.seconds


def prepare(place: Lab) -> None:
    place.with_suite()
    place.with_history()
    place.write("benchmarks/__init__.py", PLANTED)
    place.configure(presets={"default": PRESET, "half": HALF})
    for tag, percent in [("base", 0), ("same", 0), *((f"plus{p}", p) for p in SLOWDOWNS)]:
        place.write("planted.py", f"SLOWDOWN = {percent / 100}\n")
        place.commit(tag)
        place.run("torchpace", "list", tag)  # installs it, off the clock


def covers(case: dict[str, Any], truth: float) -> bool:
    return bool(case["low"] <= truth <= case["high"])


def error(ratios: Sequence[float]) -> str:
    logs = [math.log(ratio) for ratio in ratios]
    return f"{math.sqrt(statistics.fmean(x * x for x in logs)):.1%} ({max(map(abs, logs)):.1%})"


def identical(place: Lab, reports: int = 5) -> Targets:
    tallies = {"quiet": Tally(), "bursty neighbour": Tally()}
    for _ in range(reports):
        for name, tally in tallies.items():
            with neighbour(name != "quiet"):
                tally.add(place, "same", 3)
    rows = [
        [
            *(name, len(t.cases), t.verdicts["slower"] + t.verdicts["faster"]),
            *(t.verdicts["unsure"], sum(covers(case, 1) for case in t.cases)),
            *(error([case["ratio"] for case in t.cases]), f"{t.seconds / len(t.cases):.1f} s"),
            *(sum(map(bool, t.asv_marks)), error(t.asv_ratios)),
            f"{t.asv_seconds / len(t.cases):.1f} s",
        ]
        for name, t in tallies.items()
    ]
    head = ["identical code, 3%", "cases", "flagged", "unsure", "intervals that cover 1"]
    head += ["error, rms (worst)", "a case", "asv: flagged", "asv: error", "asv: a case"]
    table(head, rows)
    made = [report for tally in tallies.values() for report in tally.reports]
    verdicts = Counter(case["verdict"] for report in made for case in report)
    missing = sum(not all(covers(case, 1) for case in report) for report in made)
    print(f"Reports with an interval that misses 1: {missing} of {len(made)}\n")
    return {
        "identical code is never slower or faster": not verdicts["slower"] + verdicts["faster"],
        "at least 200 cases": verdicts.total() >= 200,
        "at most 10% unsure": verdicts["unsure"] <= 0.1 * verdicts.total(),
        # At the claimed 5% a report, more than two in ten would happen one time in a hundred.
        "intervals cover as often as they claim": missing <= 2,
    }


def _slowdowns(place: Lab, runs: Sequence[tuple[int, float, str, int]]) -> list[Tally]:
    """Each run is a slowdown and a threshold in percent, a preset, and a number of reports."""
    rows, tallies = [], []
    for percent, threshold, preset, reports in runs:
        tallies.append(tally := Tally())
        for _ in range(reports):
            tally.add(place, f"plus{percent}", threshold, preset)
        count, verdicts = len(tally.cases), tally.verdicts
        covered = sum(covers(case, 1 + percent / 100) for case in tally.cases)
        row = [f"{percent}%", f"{threshold:g}%", count, verdicts["slower"], verdicts["unsure"]]
        row += [covered, f"{tally.seconds / count:.1f} s", *map(tally.asv_marks.count, "+-")]
        rows.append(row)
    head = ["planted slowdown", "threshold", "cases", "slower", "unsure", "intervals that cover it"]
    table([*head, "a case", "asv: slower", "asv: faster"], rows)
    return tallies


def planted(place: Lab) -> Targets:
    (tally,) = _slowdowns(place, [(5, 3, "default", 3)])
    found = tally.verdicts["slower"] / len(tally.cases)
    return {"a 5% slowdown is slower in at least 95% of cases": found >= 0.95}


def detection(place: Lab) -> Targets:
    _slowdowns(place, [(percent, percent / 2, "half", 1) for percent in (1, 2, 3, 10)])
    return {}


def cost(place: Lab) -> Targets:
    tally = Tally()
    tally.add(place, "same", 5)
    count, times = len(tally.cases), [1000 * case["before"] for case in tally.cases]
    share = sum(case["timed_seconds"] for case in tally.cases) / tally.seconds
    row = [count, f"{min(times):.1f} to {max(times):.0f} ms", f"{tally.seconds / count:.1f} s"]
    row += [f"{share:.0%}", statistics.median(case["pairs"] for case in tally.cases)]
    head = ["cases at the default threshold", "a call", "a case", "share in timed calls"]
    table([*head, "pairs, median", "asv: a case"], [[*row, f"{tally.asv_seconds / count:.1f} s"]])
    return {"a case takes at most 6 s": tally.seconds / count <= 6}


def threads(place: Lab) -> Targets:
    """Alone is a plain process that calls the case in a loop: asv's polling would take a core.

    Two threads can't share a core with the other side, so drift doesn't cancel, and one ratio is
    off by a fifth. Paired and alone therefore alternate many times, in random order.
    """
    place.configure(threads=2)
    patterns = [rf"default:{name}\('{model}'" for name, model in THREADED]
    rows, ratios = [], []
    with contextlib.chdir(place.path):
        project = Project(CommonOptions(bench=patterns))
        with open_sides(project, CompareArgs(a="base", b="same")) as running:
            for case in running.cases:
                alone, paired = _alone_and_paired(case, running)
                logs = [math.log(p / a) for a, p in zip(alone, paired, strict=True)]
                ratios.append(math.exp(statistics.median(logs)))
                times = (f"{1000 * statistics.median(values):.1f} ms" for values in (alone, paired))
                label = f"{case.benchmark['name'].rpartition('.')[2]} {unquoted(case.params[0])}"
                spread = statistics.stdev(logs) * math.sqrt(math.pi / 2 / len(logs))
                rows.append([label, *times, f"{ratios[-1]:.2f}", f"{spread:.2f}"])
    place.configure(threads=1)
    head = ["two threads", "alone", "paired", f"ratio, median of {ALTERNATIONS}"]
    table([*head, "its standard error"], rows)
    return {"with two threads, paired is within 10% of alone": all(0.9 < r < 1.1 for r in ratios)}


def _alone_and_paired(case: Case, running: ComparisonSetup) -> tuple[list[float], list[float]]:
    target, rng = running.sides[0].target, random.Random()
    rotations = PairRunner(case, 60, rng, SECONDS_PER_SIDE)
    name, model = case.benchmark["name"], unquoted(case.params[0])
    command = [str(target.python), "-c", ALONE, name, model]
    env, pipe = target.environ() | {"TORCHPACE_MESSAGES": ""}, subprocess.PIPE

    def time_alone(process: subprocess.Popen[bytes]) -> float:
        assert process.stdin and process.stdout
        process.stdin.write(b"\n")
        return float(process.stdout.readline())

    def time_paired() -> float:
        samples = rotations.next(running.sides).values()
        return statistics.fmean(statistics.median(one.values) for one in samples)

    alone, paired = [], []
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, bufsize=0)
            )
            for _ in range(LONE_PROCESSES)
        ]
        for process in processes:
            time_alone(process)  # waits for its start, and warms it up
        for turn in range(ALTERNATIONS):
            for lone in rng.sample([True, False], 2):
                if lone:
                    alone.append(time_alone(processes[turn % LONE_PROCESSES]))
                else:
                    paired.append(time_paired())
    return alone, paired


def regressions(_: Lab) -> Targets:
    rows, found = [], []
    with lab() as place:
        place.with_suite()
        for good, bad, model in REGRESSIONS:
            pattern = f"quick:'{model}', 'cpu'"
            report, done = place.report("compare", good, bad, "-b", pattern)
            (case,) = report["cases"]
            ratio = "{ratio:.2f} ({low:.2f} to {high:.2f})".format(**case)
            stock = place.run("asv", "continuous", good, bad, "-b", pattern, codes=(0, 1))
            marks = [f"{mark} {value}" for mark, value, _ in ASV_ROW.findall(stock.output)]
            rows.append([model, f"{good} to {bad}", case["verdict"], ratio, done.code, *marks])
            found.append(case["verdict"] == "slower" and done.code == 1)
    table(["known regression", "releases", "verdict", "ratio", "exit code", "asv"], rows)
    return {"both known regressions are slower, with exit code 1": all(found)}


PARTS: dict[str, Callable[[Lab], Targets]] = {
    part.__name__: part for part in (cost, threads, regressions, identical, planted, detection)
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/calibrate", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="by default all")
    parser.add_argument("--reports", type=int, default=5, help="of identical code, at each load")
    options = parser.parse_args()
    parts = PARTS | {"identical": functools.partial(identical, reports=options.reports)}
    targets: Targets = {}
    with lab() as place:
        prepare(place)
        for name in options.part or parts:
            targets |= parts[name](place)
    conclude(targets)


if __name__ == "__main__":
    main()
