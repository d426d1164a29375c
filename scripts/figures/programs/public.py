"""Two public projects, as they are."""

import math
import os
import pickle
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..lab import Lab, geometric_interval, lab, table, virtualenv, without_config

BEFORE, FLASH = "0e90ee9d", "ae06d0b1"
RANGE = ("23a0bfac", "d995c221")
TRAIN = [
    *("python", "train.py", "--device=cpu", "--compile=False", "--dataset=toy", "--n_layer=2"),
    *("--n_head=4", "--n_embd=64", "--block_size=256", "--batch_size=4", "--max_iters=30"),
    *("--gradient_accumulation_steps=1", "--eval_iters=2"),
]
ONLY_STEPS = ["-b", "step_time", "--", *TRAIN]
LONE_PAIRS, WARM_UP = 12, 4
GONE, NEW = "aten::bmm", "aten::_scaled_dot_product"
KORNIA = ("f6339e01e", "d27a9b7ed")
# These revisions call torch.jit.script, which torch 2.16 lacks.
KORNIA_NEEDS = ["torch==2.7.0", "numpy", "kornia_rs", "packaging", "onnx", "pytest-benchmark"]
TESTS = ["pytest", "benchmarks/color", "--optimizer="]


def nanogpt(url: str) -> dict[str, bool]:
    with without_config(url) as place, without_config(url) as other:
        for one, revision in ((place, BEFORE), (other, FLASH)):
            one.git("checkout", "--quiet", revision)
            _add_data(one.path / "data" / "toy")
        changes = [_lone_change(place, other) for _ in range(LONE_PAIRS // 2)]
        report, explained = place.report("explain", BEFORE, FLASH, *ONLY_STEPS)
        changes += [-_lone_change(other, place) for _ in range(LONE_PAIRS // 2)]
    print(explained.output)
    (case,), (ratio, low, high) = report["cases"], geometric_interval(changes)
    operators = [operator["name"] for operator in case["operators"][:3]]
    sites = [site for operator in case["operators"][:3] for site in operator["sites"][:1]]
    named = operators[:1] == [GONE] and any(o["name"].startswith(NEW) for o in case["operators"])
    rows: list[list[Any]] = [
        [f"{LONE_PAIRS} lone runs a side", f"{ratio:.2f} ({low:.2f} to {high:.2f})", ""],
        ["`explain`", "{ratio:.2f} ({low:.2f} to {high:.2f})".format(**case), explained.seconds],
        ["its first operators", ", ".join(operators), ""],
    ]
    table(["nanoGPT", "finds", "seconds"], [[*row[:2], row[2] and round(row[2])] for row in rows])
    return {
        "the step's interval meets that of lone runs": case["low"] <= high and low <= case["high"],
        "attention is named": named and all("CausalSelfAttention" in s["module"] for s in sites),
    }


def bisect_nanogpt(url: str, against: Path | None) -> dict[str, bool]:
    """`against` is a Python with another torchpace. Each has a cache of its own.

    At 5% the range has a second change: dropping the biases saves about 6%.
    """
    rows: list[list[Any]] = []
    for python in filter(None, [sys.executable, against]):
        with without_config(url) as place, lab() as cache:
            place.git("checkout", "--quiet", BEFORE)
            _add_data(place.path / "data" / "toy")
            own = {"TORCHPACE_CACHE": str(cache.path)}
            found, done = place.report(
                "bisect", *RANGE, "--threshold=10%", *ONLY_STEPS, variables=own, python=str(python)
            )
        print(done.output, flush=True)
        culprits = [culprit["commit"][:8] for culprit in found["culprits"]]
        rows.append(
            ["the other" if rows else "this", culprits, found["comparisons"], round(done.seconds)]
        )
    table(["torchpace", "culprits", "comparisons", "seconds"], rows)
    targets = {"the commit is found, and no other": rows[0][1] == [FLASH]}
    targets["in at most 3 comparisons"] = rows[0][2] <= 3
    if against:
        targets["in a fifth of the other's time"] = 5 * rows[0][3] <= rows[1][3]
    return targets


def _add_data(folder: Path) -> None:
    folder.mkdir()
    for name in ("train", "val"):
        np.random.default_rng(0).integers(65, size=10**5, dtype="u2").tofile(folder / f"{name}.bin")
    (folder / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65}))


def _lone_change(first: Lab, second: Lab) -> float:
    """By the times that nanoGPT prints itself."""
    outputs = (subprocess.check_output(TRAIN, cwd=one.path, text=True) for one in (first, second))
    times = (re.findall(r"time ([\d.]+)ms", output)[WARM_UP:] for output in outputs)
    before, after = (statistics.fmean(map(float, own)) for own in times)
    return math.log(after / before)


def kornia(url: str) -> dict[str, bool]:
    with without_config(url) as place, lab() as other:
        active = virtualenv(other.path / "environment", KORNIA_NEEDS, "--compile-bytecode")
        place.git("checkout", "--quiet", KORNIA[0])
        listing = ["python", "-m", *TESTS, "--collect-only", "-qq"]
        listed = subprocess.check_output(
            listing, cwd=place.path, env=os.environ | active, text=True
        )
        options = [*KORNIA, "--force", "--threshold=20%", "--", *TESTS]
        report, done = place.report("compare", *options, variables=active)
    print(done.output)
    expected = set(re.findall(r"^benchmarks/\S+::\S+", listed, re.MULTILINE))
    measured = {case["name"] for case in report["cases"] if case["ratio"]}
    verdicts = Counter(case["verdict"] for case in report["cases"])
    table(["kornia", *verdicts, "seconds"], [["cases", *verdicts.values(), round(done.seconds)]])
    return {"each test that both revisions have gets a ratio": measured == expected != set()}
