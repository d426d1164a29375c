"""What publishing a long history costs, beside stock asv, and how soon its front page is usable.

The history is synthetic, and in the form that a nightly `torchpace run` leaves: each revision is
paired with the one before it and with the first. The machine drifts by 5%, and each case has about
two real steps in a thousand revisions. The recorded history in html/ is opened five times, each
in a new browser.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.browser import PAGES, chromium
from torchpace.history.asv_files import Cell, ResultFile, save_machine, save_suite
from torchpace.history.side_files import CaseNote, Notes, Paired
from torchpace.protocol.cases import cases_of
from torchpace.vcs.git import git

from .lab import Lab, Targets, lab, table

PROCESSES = 10
RECORDED = Path(__file__).parents[2] / "html"
SUITE: dict[str, Any] = {
    name: {
        **{"name": name, "type": "time", "unit": "seconds", "version": "1", "code": ""},
        "param_names": ["model", "mode"],
        "params": [[f"'net{number}'" for number in range(25)], ["'eager'", "'compile'"]],
    }
    for family in range(5)
    for name in (f"family{family}.Nets.time_forward", f"family{family}.Nets.time_backward")
}
CASES = [case for benchmark in SUITE.values() for case in cases_of(benchmark)]
MACHINE = {"machine": "synthetic", "cpu": "none"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def make_commits(place: Lab, count: int) -> list[str]:
    place.git("init", "--quiet", "--initial-branch=main")
    stream = "".join(
        f"commit refs/heads/main\ncommitter lab <> {1_700_000_000 + 86400 * day} +0000\n"
        "data 6\nchange\n"
        for day in range(count)
    )
    git(place.path, "fast-import", "--quiet", stdin=stream.encode())
    return place.git("rev-list", "--reverse", "main").split()


def make_results(place: Lab, commits: list[str]) -> None:
    rng, folder = np.random.default_rng(0), place.path / "results"
    save_machine(folder, MACHINE)
    save_suite(folder, SUITE)
    shape = len(commits), len(CASES)
    steps = (rng.random(shape) < 0.002) * rng.choice([-0.3, -0.1, 0.1, 0.3], shape)
    truth = rng.uniform(-6, -3, len(CASES)) + steps.cumsum(axis=0)
    for at, commit in enumerate(commits):
        sides = sorted({0, max(0, at - 1), at})
        levels = truth[sides].T[:, :, None] + rng.normal(
            0, 0.01, (len(CASES), len(sides), PROCESSES)
        )
        raw = np.exp(levels[:, -1] + rng.normal(0, 0.05, (len(CASES), 1)))
        relative = (levels - levels.mean(axis=1, keepdims=True)).round(5).tolist()
        header = {"commit_hash": commit, "env_name": "env", "date": 1000 * at, "python": "3.11"}
        results = ResultFile({**header, "params": MACHINE, "requirements": {}, "env_vars": {}})
        notes = Notes(environment={"packages": {"torch": f"2.{at // 100}.0"}})
        for case, own, seconds in zip(CASES, relative, np.sort(raw).round(8).tolist(), strict=True):
            stats = {
                "ci_99_a": seconds[0],
                "ci_99_b": seconds[-1],
                "q_25": seconds[2],
                "q_75": seconds[-3],
            }
            cell = Cell(
                seconds[PROCESSES // 2], {**stats, "number": 1, "repeat": PROCESSES}, seconds
            )
            results.row_for(case.benchmark).put(case.params, cell)
            notes.cases[case.name] = note = CaseNote(status="ok", version="1", batch=8)
            if at:
                paired = {commits[side]: its for side, its in zip(sides, own, strict=True)}
                note.paired = Paired(rotation=f"{at}-{case.index}", levels=paired)
        for row in results.rows.values():
            row.started_at = 1000 * at
        path = folder / "synthetic" / f"{commit[:8]}-env.json"
        path.write_text(results.dumps())
        path.with_suffix(Notes.SUFFIX).write_text(notes.dumps())


def publish(place: Lab, program: str) -> Cost:
    """Memory is the peak of the largest process."""
    config = {"version": 1, "project": "lab", "repo": ".", "branches": ["main"]}
    place.config = {**config, "torchpace": {}}
    place.configure()
    start = time.monotonic()
    command = [sys.executable, "-m", program, "publish"]
    process = subprocess.Popen(command, cwd=place.path, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{program} publish failed")
    return Cost(time.monotonic() - start, usage.ru_maxrss / 1000)


def time_the_page(site: Path) -> tuple[float, float]:
    """Until a first regression is open with its graph, and the slowest of the other views."""
    address = (site / "index.html").as_uri()
    with chromium() as browser:
        page = browser.new_page()
        start = time.monotonic()
        page.goto(address)
        page.locator(".change summary").first.click()
        page.locator(".change .chart .line").first.wait_for(state="attached")
        usable, slowest = time.monotonic() - start, 0.0
        for name in PAGES:
            start = time.monotonic()
            page.locator(f'nav a[href="#page={name}"]').click()
            page.locator(f'nav a[href="#page={name}"][aria-current]').wait_for()
            page.evaluate("new Promise(requestAnimationFrame)")
            slowest = max(slowest, time.monotonic() - start)
    return usable, slowest


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.add_argument("--revisions", type=int, default=1000)
    most = parser.parse_args().revisions
    rows, costs = [], []
    for count in (math.ceil(most / 10), most):
        with lab() as place:
            make_results(place, make_commits(place, count))
            stock, ours = publish(place, "asv"), publish(place, "torchpace")
            usable, slowest = time_the_page(place.path / "html")
        costs.append(ours)
        ratio = ours.seconds / stock.seconds
        rows.append([count, len(CASES), stock, ours, f"{ratio:.2f}", f"{usable:.2f} s"])
        rows[-1].append(f"{slowest:.2f} s")
    head = ["revisions", "cases", "stock `asv publish`", "`torchpace publish`", "ratio of times"]
    table([*head, "front page usable", "slowest other view"], rows)
    longer, larger = (getattr(costs[1], key) / getattr(costs[0], key) for key in vars(ours))
    print(f"Ten times the history: {longer:.1f} times as long, {larger:.1f} times the memory\n")
    visits = [time_the_page(RECORDED) for _ in range(5)]
    rows = [[f"{seconds:.2f} s" for seconds in visit] for visit in visits]
    table(["the recorded history is usable", "slowest other view"], rows)
    typical = statistics.median(seconds for seconds, _ in visits)
    return {
        "the recorded history is usable within 1 s": typical <= 1,
        "at most 1.5 times the time of stock asv": ratio <= 1.5,
        "the front page is usable within 2 s": usable <= 2,
        "time and memory grow no faster than the history": max(longer, larger) <= 10,
    }
