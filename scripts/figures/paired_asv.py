"""`asv run` and `asv compare` at their defaults, with the plugin and without. Run nothing else."""

import argparse
import compileall
import json
import shutil
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

from .calibrate import projects
from .calibrate.tools import Tally, asv_tally
from .lab import Lab, Targets, neighbour, table

REPORTS = {"same": 10, "plus15": 4}
"""Of ten cases each. The neighbour runs beside every second one."""
WITHOUT = 4
"""How many of each kind asv also makes without the plugin."""


def with_plugin(place: Lab, after: str) -> Tally:
    _start(
        place,
        environment_type="torchpace",
        plugins=[".torchpace.plugin"],
        torchpace={"force": True},
    )
    place.write("hashes.json", place.git("rev-parse", after, "base"))
    run = place.run("asv", "run", "HASHFILE:hashes.json")
    return asv_tally([run, place.run("asv", "compare", "base", after)])


def without_plugin(place: Lab, after: str) -> Tally:
    """In an existing environment, so it spends nothing on building."""
    _start(place)
    runs, path = [], {"ASV_PYTHONPATH": str(place.path)}
    for tag in (after, "base"):
        place.git("checkout", "--quiet", tag)
        options = ["--python=same", "--set-commit-hash", place.git("rev-parse", tag)]
        runs.append(place.run("asv", "run", *options, variables=path))
    place.git("checkout", "--quiet", "main")
    return asv_tally([*runs, place.run("asv", "compare", "base", after)])


def _start(place: Lab, **keys: object) -> None:
    shutil.rmtree(place.path / "results", ignore_errors=True)
    place.write("asv.conf.json", json.dumps(place.config | keys))


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.parse_args()
    # Or, where Python may write no bytecode, each of stock asv's processes compiles torch again.
    compileall.compile_dir(sysconfig.get_path("purelib"), quiet=2)
    found: dict[tuple[str, str], Tally] = defaultdict(Tally)
    with tempfile.TemporaryDirectory(prefix="torchpace-lab-") as folder:
        place = projects.plain(Path(folder), "plain")
        place.run("asv", "machine", "--yes")
        _start(place, environment_type="torchpace", plugins=[".torchpace.plugin"])
        for tag in ("base", *REPORTS):
            place.run("torchpace", "list", tag)  # installs, off the clock
        for after, count in REPORTS.items():
            for number in range(count):
                for how in (with_plugin, without_plugin)[: 1 + (number < WITHOUT)]:
                    with neighbour(bool(number % 2)):
                        found[how.__name__, after] += (one := how(place, after))
                    print(how.__name__, after, number, one, file=sys.stderr, flush=True)
    flagged = {key: len(one.cases) - one.verdicts["same"] for key, one in found.items()}
    rows = [
        [*key, len(one.cases), one.verdicts["slower"], one.verdicts["faster"], f"{one.a_case:.1f}"]
        for key, one in found.items()
    ]
    table(["asv", "code", "cases", "marked slower", "marked faster", "seconds a case"], rows)
    ours, theirs = (
        (found[name, "same"] + found[name, "plus15"]).a_case
        for name in ("with_plugin", "without_plugin")
    )
    planted = found["with_plugin", "plus15"]
    return {
        "no identical case is flagged": not flagged["with_plugin", "same"],
        "95% of the planted are": planted.verdicts["slower"] >= 0.95 * len(planted.cases),
        f"it takes no longer than asv ({ours / theirs:.2f} times as long)": ours <= theirs,
    }
