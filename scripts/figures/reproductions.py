"""Whether each script in reproductions/ shows its regression, in lone processes."""

import argparse
import re
import statistics
import subprocess
from contextlib import closing
from pathlib import Path

from packaging.version import Version

from torchpace.plan.project import Project
from torchpace.plan.request import CommonOptions
from torchpace.processes.target import Target

from .lab import ROOT, TORCH, Targets, table

SCRIPTS = sorted((ROOT / "reproductions").glob("*.py"))
PROCESSES, LEAST_RATIO = 3, 2


def claim(script: Path) -> tuple[str, str, str]:
    """From its first line: the operator, the last good release and the first bad one."""
    found = re.match(r'"""(\S+) .* in (\S+) than in (\S+)\.', script.read_text())
    assert found, f"the first line of {script.name} names no two releases"
    return found[1], found[3], found[2]


def _microseconds(target: Target, script: Path) -> float:
    command = [str(target.python), "-Wignore", str(script)]
    outputs = (subprocess.check_output(command, env=target.environ()) for _ in range(PROCESSES))
    return statistics.median(float(output.split()[-2]) for output in outputs)


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.parse_args()
    releases = {script: (*claim(script)[1:], TORCH) for script in SCRIPTS}
    times = {}
    with Project(CommonOptions(config=ROOT / "asv.conf.json")) as project:
        for release in sorted(set().union(*releases.values()), key=Version, reverse=True):
            side = project.side(project.entry, project.revision(release))
            with closing(side.environment.build()) as target:
                for script in (one for one in SCRIPTS if release in releases[one]):
                    times[script, release] = _microseconds(target, script)
    rows, targets = [], {}
    for script, (good, bad, newest) in releases.items():
        ratios = [times[script, release] / times[script, good] for release in (bad, newest)]
        rows.append([f"`{script.name}`", good, bad, *(f"{ratio:.1f}" for ratio in ratios)])
        targets[f"{script.name} takes {LEAST_RATIO} times as long"] = min(ratios) >= LEAST_RATIO
    table(["script", "good", "bad", "ratio", f"in {TORCH}"], rows)
    return targets
