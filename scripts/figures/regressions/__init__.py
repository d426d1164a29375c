"""Whether a bare `compare` fails on regressions, passes the rest, and is quick. Run it alone."""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from torchpace.report.digits import values_of
from torchpace.report.wording import in_order
from torchpace.stats.comparison import Comparison, Report

from ..calibrate.tools import ASV_ROW
from ..lab import Lab, Run, Targets, neighbour, table
from .commits import HARMLESS, MODELS, REGRESSIONS, commit, project

HARMLESS_COMMITS = 40


class Parts:
    def __init__(self, folder: Path, alone: bool, only: str) -> None:
        self.folder, self.alone, self.only = folder, alone, only
        self.labs = {name: project(folder / name, [name]) for name in MODELS}

    def planted(self) -> Targets:
        rows, caught, led = [], [], []
        for at, (model, expected, change) in enumerate(REGRESSIONS):
            if self.only not in change.title:
                continue
            place, tag = self.labs[model], f"slower{at}"
            commit(place, [model], change, tag)
            report, done = _compare(place, tag)
            first = in_order(report)[0]
            caught.append(done.code == 1)
            led.append(first.verdict == "slower" and _method(first.name).startswith(expected))
            lead = f"`{_method(first.name)}`, {' to '.join(values_of(first))}"
            rows.append([change.title, model, done.code, lead])
            if not self.alone:
                rows[-1].append(_flagged_by_asv(place, tag))
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
        others = [] if self.alone else ["stock asv"]
        table(["regression", "model", "exit code", "the report leads with", *others], rows)
        return {"each exits 1": all(caught), "each leads with its metric": all(led)}

    def harmless(self) -> Targets:
        reports: dict[bool, list[tuple[Report, Run]]] = {False: [], True: []}
        commits = itertools.islice(itertools.product(HARMLESS, MODELS), HARMLESS_COMMITS)
        for at, (change, model) in enumerate(commits):
            commit(self.labs[model], [model], change, tag := f"harmless{at}")
            print(change.title, "in", model, file=sys.stderr)
            with neighbour(busy := bool(at % 2)):
                reports[busy].append(_compare(self.labs[model], tag, "--force"))
        rows = []
        for busy, own in reports.items():
            verdicts = Counter(c.verdict for report, _ in own for c in report.cases if c.check)
            row = ["yes" if busy else "no", len(own), sum(done.code != 0 for _, done in own)]
            row += [verdicts[one] for one in ("same", "unsure", "slower", "faster")]
            rows.append([*row, f"{sum(done.seconds for _, done in own) / len(own):.0f} s"])
        head = ["neighbour", "commits", "exit code not 0", "checks `same`", "`unsure`"]
        table([*head, "`slower`", "`faster`", "a report"], rows)
        codes = [done.code for own in reports.values() for _, done in own]
        return {"at most one harmless commit fails": len(codes) - codes.count(0) <= 1}

    def cost(self) -> Targets:
        place = project(self.folder / "all", list(MODELS), whole=True)
        commit(place, list(MODELS), HARMLESS[0], "harmless")
        for tag in ("base", "harmless"):
            place.run("torchpace", "list", tag)  # installs, off the clock
        runs = [
            _compare(place, "harmless", "--force", option) for option in ("--no-checks", "--checks")
        ]
        rows = [
            [name, sum(bool(case.pairs) for case in report.cases), f"{done.seconds:.0f} s"]
            for name, (report, done) in zip(("off", "on"), runs, strict=True)
        ]
        table(["checks", "cases", "time"], rows)
        without, wider = (done.seconds for _, done in runs)
        target = f"at most 1.5 times as long, and 45 s ({wider / without:.2f} times)"
        return {target: wider <= 1.5 * without + 45}


def _flagged_by_asv(place: Lab, tag: str) -> str:
    """The benchmarks that it calls worse, with the fork server and the default preset."""
    place.run("asv", "machine", "--yes")
    with place.asv_unpaired():
        done = place.run("asv", "continuous", "--interleave-rounds", "base", tag, codes=(0, 1))
    names = [name for mark, _, name in ASV_ROW.findall(done.output) if mark == "+"]
    return ", ".join(f"`{_method(name)}`" for name in names) or "passes"


def _compare(place: Lab, tag: str, *options: str) -> tuple[Report, Run]:
    data, done = place.report("compare", "base", tag, *options, codes=(0, 1, 3))
    report = Report.model_validate(data)
    loud = [_line(case) for case in report.cases if case.verdict not in ("same", "skipped")]
    print(f"  exit {done.code} after {done.seconds:.0f} s", *loud, sep="\n  ", file=sys.stderr)
    return report, done


def _line(case: Comparison) -> str:
    doubt = ", in doubt" if case.in_doubt else ""
    return f"{case.verdict} {' to '.join(values_of(case))} {case.seconds:.1f} s {case.name}{doubt}"


def _method(name: str) -> str:
    return name.partition("(")[0].rpartition(".")[2]


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = ["planted", "harmless", "cost"]
    parser.add_argument("--part", action="append", choices=parts, help="by default all")
    parser.add_argument("--alone", action="store_true", help="without stock asv")
    parser.add_argument("--only", default="", help="the planted ones with this in their title")
    options = parser.parse_args()
    targets: Targets = {}
    with tempfile.TemporaryDirectory(prefix="torchpace-lab-") as folder:
        measure = Parts(Path(folder), options.alone, options.only)
        for part in options.part or parts:
            targets |= getattr(measure, part)()
    return targets
