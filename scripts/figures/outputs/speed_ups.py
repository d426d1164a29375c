"""Wrong speed-ups must not be `faster`, nor honest ones `different`."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from ..lab import Targets, table, without_config
from .edits import HONEST, WRONG, Edit

TIMED = ["fused attention", "channels_last", "a KV cache", "a loss term less"]
TIMED += ["fused attention in a model", "another order of sums", "a mean for a median"]
"""For the cost of checking: scripts and suites, with and without a second look."""
REPEATS = 2


def speed_ups(only: str) -> Targets:
    rows, met = [], {True: list[bool](), False: list[bool]()}
    for edit in (edit for edit in (*WRONG, *HONEST) if re.search(only, edit.name)):
        cases, seconds = _compare(edit, sys.executable)
        main = next((c for c in cases if c["name"].endswith("step_time")), cases[0])
        verdicts, is_wrong = {case["verdict"] for case in cases}, edit in WRONG
        if is_wrong:
            met[True].append("faster" not in verdicts and main["output_differs"] is True)
        else:
            is_flagged = any(case["output_differs"] for case in cases)
            met[False].append(not (is_flagged or verdicts & {"different", "failed"}))
        said = main["difference"] or main["reason"] or "; ".join(main["notes"])
        row = [edit.name, "wrong" if is_wrong else "honest", edit.program, main["verdict"]]
        row += [f"{main['ratio'] or 0:.2f}", json.dumps(main["output_differs"]), said]
        rows.append([*row, f"{seconds:.0f} s"])
    table(["edit", "", "of", "verdict", "ratio", "output differs", "what", "time"], rows)
    return {
        f"no wrong one is faster, and each differs ({sum(met[True])} of {len(met[True])})": all(
            met[True]
        ),
        f"no honest one is different ({sum(met[False])} of {len(met[False])})": all(met[False]),
    }


def cost(against: Path) -> Targets:
    pythons, rows = [sys.executable, str(against)], []
    totals = dict.fromkeys(pythons, 0.0)
    for edit in (edit for edit in (*HONEST, *WRONG) if edit.name in TIMED):
        own = dict.fromkeys(pythons, 0.0)
        for number in range(REPEATS):
            for python in pythons[:: -1 if number % 2 else 1]:
                own[python] += _compare(edit, python)[1] / REPEATS
        totals = {python: totals[python] + own[python] for python in pythons}
        rows.append([edit.name, *(f"{seconds:.1f} s" for seconds in own.values())])
    table(["edit", "with checking", "without"], rows)
    ours, theirs = totals.values()
    return {f"checking adds at most 15% ({ours / theirs - 1:.0%})": ours <= 1.15 * theirs}


def _compare(edit: Edit, python: str) -> tuple[list[dict[str, Any]], float]:
    with without_config() as place:
        text = _template(edit.program)
        place.write(f"{edit.program}.py", text)
        place.write(".gitignore", "report.json\n__pycache__\n/results\n")
        words = ["--budget", "20s", "--", "python", f"{edit.program}.py"]
        if edit.cases:
            config = {"version": 1, "project": "lab", "repo": ".", "branches": ["HEAD"]}
            place.write("asv.conf.json", json.dumps(config))
            place.write("benchmarks/__init__.py", "")
            place.write("benchmarks/suite.py", _template("suite"))
            words = ["--python", "python", "-b", edit.cases]
        place.commit("base")
        for old, new in edit.changes.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        place.write(f"{edit.program}.py", text)
        threads = {"OMP_NUM_THREADS": "1"}
        report, done = place.report(
            "compare", "base", *words, codes=(0, 1, 3), variables=threads, python=python
        )
    print(f"# {edit.name}: {done.seconds:.0f} s\n{done.output}", file=sys.stderr, flush=True)
    return report["cases"], done.seconds


def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py.txt").read_text()
