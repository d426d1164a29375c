"""How long the operator sweep takes, and whether its findings hold. Run nothing else meanwhile."""

import argparse
import math
import os
import random
import subprocess
from pathlib import Path

from torchpace.history.sweep_findings import findings_of
from torchpace.stats.comparison import Comparison, Report

from .lab import ROOT, TORCH, Lab, Targets, geometric_interval, lab, table, virtualenv

OLD = "2.11.0"
OPTIONS = ["--preset", "sweep", "--device", "cpu"]
MINUTES, DRAWN, LARGE = 15, 20, 1.2
LONE_PAIRS, HOLDS_PAST = 4, 1.1
LOOP = """
import ast, importlib, statistics, sys, timeit, torch

torch.set_num_threads(1)
path, _, arguments = sys.argv[1].partition("(")
module, family, method = path.rsplit(".", 2)
params = ast.literal_eval("(" + arguments)
benchmark = getattr(importlib.import_module("benchmarks." + module), family)()
benchmark.setup(*params)
getattr(benchmark, method).setup(*params)
timer = timeit.Timer(lambda: getattr(benchmark, method)(*params))
calls = max(1, round(0.02 / min(timer.repeat(5, 1))))
print(statistics.median(timer.repeat(11, calls)) / calls)
"""


def two_releases(place: Lab) -> dict[str, bool]:
    for release in (OLD, TORCH):
        place.run("torchpace", "list", release, *OPTIONS)  # installs, off the clock
    report, seconds = _swept(place, OLD, TORCH)
    largest = (finding.cases[0] for finding in findings_of(report.cases))
    large = [case for case in largest if abs(math.log(case.ratio or 1)) > math.log(LARGE)]
    drawn = random.Random(0).sample(large, min(DRAWN, len(large)))
    pythons = [_python(place, release, release) for release in (OLD, TORCH)]
    rows, held = [], 0
    for case in drawn:
        ratio, low, high = _lone(place, case, pythons)
        is_slower, is_faster = low > 1 and ratio > HOLDS_PAST, high < 1 and ratio < 1 / HOLDS_PAST
        held += (holds := is_slower if case.verdict == "slower" else is_faster)
        lone = f"{ratio:.2f} ({low:.2f} to {high:.2f})"
        rows.append([f"`{case.name}`", f"{case.ratio:.2f}", lone, "yes" if holds else "no"])
    table(["a finding's largest case", "the sweep", "lone loops", "holds"], rows)
    return {
        f"it takes at most {MINUTES} minutes": seconds <= 60 * MINUTES,
        f"{DRAWN} findings hold ({held} of {len(drawn)}, drawn from {len(large)})": held == DRAWN,
    }


def two_installs(place: Lab) -> dict[str, bool]:
    report, _ = _swept(place, "--pythons", *(_python(place, name, TORCH) for name in "ab"))
    return {"a second install gives no finding": not findings_of(report.cases)}


def _swept(place: Lab, *sides: str) -> tuple[Report, float]:
    data, done = place.report("compare", *sides, *OPTIONS, codes=(0, 1, 3))
    print(done.output, flush=True)
    report = Report.model_validate(data)
    verdicts = ["slower", "faster", "same", "unsure", "failed"]
    counts = [sum(case.verdict == verdict for case in report.cases) for verdict in verdicts]
    row = [*counts, len(findings_of(report.cases)), f"{done.seconds / 60:.1f}"]
    table([*verdicts, "findings", "minutes"], [row])
    return report, done.seconds


def _python(place: Lab, name: str, release: str) -> str:
    requirements = [f"torch=={release}", "torchvision", "numpy", "asv_runner"]
    found = virtualenv(place.path / f"env-{name}", requirements, "--compile-bytecode")
    return str(Path(found["VIRTUAL_ENV"], "bin", "python"))


def _lone(place: Lab, case: Comparison, pythons: list[str]) -> tuple[float, float, float]:
    """A process for each timing, with nothing of the engine in it."""
    variables = os.environ | {"PYTHONPATH": str(ROOT / "src")}

    def log_seconds(python: str) -> float:
        command = [python, "-Wignore", "-c", LOOP, case.name]
        return math.log(float(subprocess.check_output(command, cwd=place.path, env=variables)))

    orders = (pythons[:: -1 if pair % 2 else 1] for pair in range(LONE_PAIRS))
    pairs = [{python: log_seconds(python) for python in order} for order in orders]
    return geometric_interval([pair[pythons[1]] - pair[pythons[0]] for pair in pairs])


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = {"releases": two_releases, "installs": two_installs}
    parser.add_argument("--part", action="append", choices=list(parts), help="by default all")
    wanted = parser.parse_args().part or parts
    targets: Targets = {}
    with lab() as place:
        place.with_suite()
        for part in wanted:
            targets |= parts[part](place)
    return targets
