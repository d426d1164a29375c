"""One comparison of two revisions, by an installed torchpace or by stock asv."""

import math
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..lab import Lab, Run

ASV_ROW = re.compile(r"^\| +([-+]?) +\|[^|]+\|[^|]+\| +~?([\d.]+) +\| (\S.*?) +\|$", re.MULTILINE)
ASV_VERDICTS = {"+": "slower", "-": "faster", "": "same"}
PROGRESS = "  {verdict:6} {ratio:.3f} ({low:.3f} to {high:.3f}) {pairs:3} pairs {seconds:5.1f} s"

Case = dict[str, Any]


@dataclass
class Tally:
    """The reports of one tool."""

    cases: list[Case] = field(default_factory=list)
    seconds: float = 0.0
    """Of whole commands."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.cases + other.cases, self.seconds + other.seconds)

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(case["verdict"] for case in self.cases)

    @property
    def a_case(self) -> float:
        return self.seconds / len(self.cases)

    def errors(self, truth: float) -> list[float]:
        return [abs(math.log(case["ratio"] / truth)) for case in self.cases]

    def covering(self, truth: float) -> int | None:
        if "low" not in self.cases[0]:
            return None
        return sum(case["low"] <= truth <= case["high"] for case in self.cases)


class Torchpace:
    def __init__(self, name: str = "torchpace", python: str = sys.executable) -> None:
        self.name, self.python = name, python
        self._installed: set[tuple[Path, str]] = set()
        usage = subprocess.check_output([python, "-m", "torchpace", "compare", "--help"], text=True)
        self._force = ["--force"] * ("--force" in usage)
        """Or identical code would not be measured. An older torchpace measures it anyway."""

    def install(self, place: Lab, after: str) -> None:
        for tag in ("base", after):
            if (place.path, tag) not in self._installed:
                place.run("torchpace", "list", tag, python=self.python)
                self._installed.add((place.path, tag))

    def compare(self, place: Lab, after: str, percent: float, more: Sequence[str] = ()) -> Tally:
        options = ["base", after, "--threshold", f"{percent}%", "--no-checks", *more]
        options += self._force
        report, done = place.report("compare", *options, python=self.python)
        print(f"{self.name}, {after} at {percent}%: {done.seconds:.0f} s", file=sys.stderr)
        for case in report["cases"]:
            call = f"{1000 * case['before']:7.2f} ms {case['name'].rpartition('.')[2]}"
            print(PROGRESS.format(**case), f"{case['timed_seconds']:5.1f} s", call, file=sys.stderr)
        return Tally(report["cases"], done.seconds)


class StockAsv:
    """With its best settings: the fork server, and interleaved rounds where it can install."""

    name = "asv"

    def install(self, place: Lab, after: str) -> None:
        place.run("asv", "machine", "--yes")

    def compare(self, place: Lab, after: str, percent: float, more: Sequence[str] = ()) -> Tally:
        table = ["--factor", str(1 + percent / 100), "--no-only-changed"]
        if "plugins" in place.config:
            options = ["-b", "default", "--interleave-rounds", "--record-samples", *table]
            with place.asv_unpaired():
                runs = [place.run("asv", "continuous", *options, "base", after, codes=(0, 1))]
        else:
            runs = []
            for tag in ("base", after):
                place.git("checkout", "--quiet", tag)
                options = ["--python=same", "--launch-method=forkserver", "--record-samples"]
                options += ["--set-commit-hash", place.git("rev-parse", tag)]
                path = {"ASV_PYTHONPATH": str(place.path)}
                runs.append(place.run("asv", "run", *options, variables=path))
            place.git("checkout", "--quiet", "main")
            runs.append(place.run("asv", "compare", *table, "base", after))
        return asv_tally(runs)


def asv_tally(runs: Sequence[Run]) -> Tally:
    """The last of the commands printed the table."""
    rows = ASV_ROW.findall(runs[-1].output)
    assert rows, runs[-1].output
    cases = [{"verdict": ASV_VERDICTS[mark], "ratio": float(ratio)} for mark, ratio, _ in rows]
    return Tally(cases, sum(run.seconds for run in runs))
