"""What measuring only the affected cases saves, and whether it misses a change. Run nothing else.

The parts keep their files in .asv/figures/kornia, where `force` finds those of `history`. Each
starts with torch installed, and with no revision built or traced.
"""

import argparse
import csv
import io
import json
import re
import shutil
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from .lab import ROOT, Lab, Run, Targets, table

FOLDER = ROOT / ".asv" / "figures" / "kornia"
LAST, COMMITS, FORCED = "b4f5a78a1", 300, 30
ONLY_DOCS = ("a2745009f", "afc30a91d", "3358ef161")
EVERY_CASE = ("9bd085fda", "1aab6f12d")
"""The second changes what importing kornia does."""
CLAIM = re.compile(r"(?i)\bperf\b|speed|\bfast|\boptimi[sz]")
MANY = "time_inference|time_forward|track_memory_inference|track_operators"

Change = dict[str, Any]


class Kornia(Lab):
    """A copy of the example, with a cache of its own."""

    def __init__(self, name: str, url: str, **settings: Any) -> None:
        self.path = FOLDER / name
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.copytree(ROOT / "examples" / "kornia", self.path)
        self.config = json.loads((self.path / "asv.conf.json").read_text())
        self.git("clone", "--quiet", url, "kornia.git")
        self.git("-C", "kornia.git", "checkout", "--quiet", "-B", "main", LAST)
        self.config["repo"] = "kornia.git"
        self.configure(cache_dir=".cache", **settings)
        self.run("torchpace", "list", f"{LAST}~{COMMITS}")

    def log(self, *options: str) -> list[str]:
        """Oldest first."""
        span = f"{LAST}~{COMMITS}..{LAST}"
        listed = self.git("-C", "kornia.git", "log", "--first-parent", "--reverse", span, *options)
        return listed.splitlines()

    def timed(self, program: str, *args: str, codes: tuple[int, ...] = (0,)) -> Run:
        done = self.run(program, *args, codes=codes)
        (self.path / "output.txt").write_text(done.output)
        return done

    def confirmed_changes(self) -> list[Change]:
        return [
            {"commit": row["commit"], "model": row["param_model"], "ratio": float(row["ratio"])}
            for row in self.rows()
            if row["confirmed"] == "True"
        ]

    def rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self.run("torchpace", "export").output)))


def history(url: str) -> Targets:
    place = Kornia("history", url)
    done = place.timed("asv", "run", f"{LAST}~{COMMITS}..{LAST}", codes=(0, 2))
    rows, changes = place.rows(), defaultdict(list)
    measured = defaultdict(set)
    for row in (row for row in rows if row["status"] != "carried"):
        measured[row["commit"]].add(row["param_model"])
    count = sum(map(len, measured.values()))
    figures = {"seconds": done.seconds, "measured": {c: sorted(m) for c, m in measured.items()}}
    (FOLDER / "history.json").write_text(json.dumps(figures))
    head = ["commits", "results", "measured", "on commits", "failed", "minutes"]
    failed = sum(row["status"] == "failed" for row in rows)
    table(head, [[COMMITS, len(rows), count, len(measured), failed, f"{done.seconds / 60:.1f}"]])

    place.run("torchpace", "publish")
    for change in place.confirmed_changes():
        changes[change["commit"]].append(f"{change['model']} {change['ratio']:.2f}")
    listed = []
    for commit, title in (line.split(" ", 1) for line in place.log("--format=%H %s")):
        if commit in changes or CLAIM.search(title):
            cases = measured.get(commit, ())
            nothing = f"no change in {len(cases)} measured" if cases else "no case is affected"
            found = ", ".join(changes.get(commit, [nothing]))
            listed.append([commit[:8], "yes" if CLAIM.search(title) else "", title[:80], found])
    table(["commit", "claims a speed-up", "title", "confirmed on the dashboard"], listed)
    return {f"{COMMITS} commits take at most 30 minutes": done.seconds <= 1800}


def force(url: str) -> Targets:
    """The last commits that touch the package, each against the one of them before it."""
    selected, place = (
        json.loads((FOLDER / "history.json").read_text()),
        Kornia("force", url, force=True),
    )
    commits = place.log("--format=%H", "--", "kornia")[-FORCED - 1 :]
    place.write("hashes.txt", "\n".join(commits))
    done = place.timed("asv", "run", "HASHFILE:hashes.txt", codes=(0, 2))
    models = {row["param_model"] for row in place.rows()}
    every, unchanged = place.log("--format=%H"), set()
    for before, after in pairwise(commits):
        between = every[every.index(before) + 1 : every.index(after) + 1]
        measured = {model for one in between for model in selected["measured"].get(one, ())}
        unchanged |= {(after, model) for model in models - measured}
    changes = place.confirmed_changes()
    missed = [one for one in changes if (one["commit"], one["model"]) in unchanged]
    ratio = done.seconds / len(commits) * COMMITS / selected["seconds"]
    head = ["commits", "unchanged results", "changes", "among those", "a commit", "times as long"]
    seconds = f"{done.seconds / len(commits):.0f} s"
    table(head, [[FORCED, len(unchanged), len(changes), missed or 0, seconds, f"{ratio:.1f}"]])
    return {
        "--force finds no change in a case that was called unchanged": not missed,
        "measuring everything takes at least 10 times as long": ratio >= 10,
    }


def docs(url: str) -> Targets:
    """The first comparison takes the traces. The second has a commit that is not built yet."""
    place = Kornia("docs", url, presets={"default": [{"benchmark": MANY, "device": "cpu"}]})
    rows = []
    for step in pairwise(ONLY_DOCS):
        report, done = place.report("compare", *step)
        cases = [case for case in report["cases"] if not case["check"]]
        unchanged = sum(case["unchanged"] for case in cases)
        rows.append(
            [step[1], len(cases), unchanged, len(report["cases"]) - len(cases), done.seconds]
        )
    table(
        ["commit", "cases", "unchanged", "checks", "seconds"],
        [[*r[:4], f"{r[4]:.1f}"] for r in rows],
    )
    return {
        "a change to the docs takes under 10 s": unchanged == len(cases) >= 50 and done.seconds < 10
    }


def overhead(url: str) -> Targets:
    """With no trace in the cache. Both revisions are built before."""
    place = Kornia("overhead", url)
    for commit in EVERY_CASE:
        place.run("torchpace", "list", commit)
    runs = [
        place.report("compare", *EVERY_CASE, *more, codes=(0, 1, 3)) for more in ([], ["--force"])
    ]
    # Cases take more or fewer pairs by chance, so the time outside of them is what can be compared.
    outside = [done.seconds - _seconds_of_cases(report) for report, done in runs]
    rows = [
        [
            name,
            sum(not c["unchanged"] for c in report["cases"]),
            f"{done.seconds:.0f}",
            f"{rest:.0f}",
        ]
        for name, (report, done), rest in zip(("by default", "--force"), runs, outside, strict=True)
    ]
    table(["compare", "cases and checks measured", "seconds", "outside the cases"], rows)
    return {"selection adds at most 10%": outside[0] - outside[1] <= 0.1 * runs[1][1].seconds}


def _seconds_of_cases(report: dict[str, Any]) -> float:
    """The checks of one model and kind share their processes, and each has all of their time."""
    shared = {(case["name"].partition("(")[2], case["seconds"]) for case in report["cases"]}
    return float(sum(seconds for _, seconds in shared))


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = {one.__name__: one for one in (history, force, docs, overhead)}
    parser.add_argument("--part", action="append", choices=parts, help="by default all")
    parser.add_argument("--kornia", default="https://github.com/kornia/kornia", metavar="URL")
    options = parser.parse_args()
    targets: Targets = {}
    url = str(Path(options.kornia).absolute()) if Path(options.kornia).exists() else options.kornia
    for name in options.part or parts:
        targets |= parts[name](url)
    return targets
