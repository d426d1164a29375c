"""Forty packages that all differ and are all imported. No profile shows which is to blame."""

import random
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..lab import lab, table

NAMES = [f"planted_{number:02}" for number in range(40)]
SUITE = f"""
from importlib import import_module

MODULES = [import_module(name) for name in {NAMES}]
EXTRA = sum(one.ALONE for one in MODULES) + 0.3 * (sum(one.PAIRED for one in MODULES) == 2)

def time_work():
    sum(range(int(100_000 * (1 + EXTRA))))
"""


def planted() -> dict[str, bool]:
    rng, met = random.Random(0), {}
    rows: list[list[Any]] = []
    kinds = {"one culprit": (1, 0), "two culprits": (2, 0), "slow only together": (0, 2)}
    for kind, counts in [*kinds.items(), ("equal speed", (0, 0))]:
        alone, paired = (rng.sample(NAMES, count) for count in counts)
        with lab() as place:
            (place.path / "asv.conf.json").unlink()
            place.write("benchmarks/__init__.py", "")
            place.write("benchmarks/suite.py", SUITE)
            _environment(place.path / "old", 1, dict.fromkeys(NAMES, (0.0, False)))
            _environment(
                place.path / "new", 2, {n: (0.3 * (n in alone), n in paired) for n in NAMES}
            )
            report, done = place.report("bisect", "--pythons", "old", "new", "--no-checks")
        print(done.output, flush=True)
        found = {c["package"].replace("-", "_"): len(c["only_with"]) for c in report["culprits"]}
        met[kind] = found == dict.fromkeys(alone, 0) | dict.fromkeys(paired, 1)
        rows.append(
            [kind, "yes" if met[kind] else "no", report["comparisons"], round(done.seconds)]
        )
    table(["planted", "right", "comparisons", "seconds"], rows)
    return met | {"one culprit takes at most 10 comparisons": rows[0][2] <= 10}


def _environment(path: Path, version: int, costs: Mapping[str, tuple[float, bool]]) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    site = next(path.glob("lib/*/site-packages"))
    for name, (alone, paired) in costs.items():
        (site / f"{name}.py").write_text(f"ALONE, PAIRED = {alone}, {paired}")
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text(f"{name}.py,,\n")
