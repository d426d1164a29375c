"""A results folder with a known story, stored the way `torchpace run` and `explain` store one."""

import math
import random

from torchpace.causes.operators import Operator
from torchpace.history.asv_files import save_machine, save_suite
from torchpace.history.side_files import save_repeats
from torchpace.history.store import MachineResults
from torchpace.protocol.cases import cases_of
from torchpace.protocol.metrics import SCALING
from torchpace.protocol.outputs import Output
from torchpace.stats.comparison import Comparison, Revision
from torchpace.stats.samples import Measurement, SideSamples

HTML = "<img src=x onerror=alert(1)></script>$(id)`id`"
UNFUSED = "unfused: the fuser was on, but no fused kernel ran"
DRIFT = [1.0, 1.0, 1.0, 1.4, 1.4, 1.4]
"""The machine was slower on the day of the last three."""


def benchmark(name, unit, models, modes=("eager",), devices=("cpu",)):
    params = [list(map(repr, values)) for values in (models, devices, modes)]
    kind = name.rpartition(".")[2].partition("_")[0]
    axes = {"params": params, "param_names": ["model", "device", "mode"]}
    return {"name": name, "unit": unit, "type": kind, "version": "1", "code": "", **axes}


SUITE = [
    benchmark("vision.Nets.time_inference", "seconds", ["conv"], ["eager", "te", "compile"]),
    benchmark("vision.Nets.track_first_call", "seconds", ["conv"], ["compile"]),
    benchmark("vision.Nets.track_memory_inference", "bytes", ["conv"]),
    benchmark(
        "text.Nets.time_backward", "seconds", ["lstm", "flaky", HTML], devices=["cpu", "cuda"]
    ),
    benchmark("text.Nets.track_rate", "tokens/s", ["lstm"]),
    benchmark("text.Nets.track_scaling", SCALING.unit, ["lstm"]),
]
TRUTH = {
    ("time_inference", "conv", "eager"): [0.01, 0.01, 0.03, 0.03, 0.03, 0.03],
    ("time_inference", "conv", "te"): [0.02] * 6,
    ("time_inference", "conv", "compile"): [0.005] * 6,
    ("track_first_call", "conv", "compile"): [20.0] * 6,
    ("track_memory_inference", "conv", "eager"): [4e6] * 5 + [2e6],
    ("time_backward", "lstm", "eager"): [0.1, 0.15, 0.15, 0.15, 0.1, 0.1],
    ("time_backward", "flaky", "eager"): [0.1] * 5 + [None],
    ("time_backward", HTML, "eager"): [0.1] * 5 + [0.12],
    ("track_rate", "lstm", "eager"): [1000] * 3 + [500] * 3,
    ("track_scaling", "lstm", "eager"): [1.25] * 4 + [2.0] * 2,
}
SLOWED = "vision.Nets.time_inference('conv', 'cpu', 'eager')"
CHEATS = "text.Nets.time_backward('lstm', 'cpu', 'eager')"
"""It gets quicker in v5, with another result."""


def tell(project):
    """Commits v1 to v6, on the machines `box` and `other`."""
    project.configure(show_commit_url="https://example.invalid/commit/")
    commits = [project.commit(f"v{n}", HTML if n == 6 else f"change {n}") for n in range(1, 7)]
    project.git("branch", "stable", "v2")
    folder = project.path / "results"
    save_suite(folder, {one["name"]: one for one in SUITE})
    rng = random.Random(0)
    for machine, days in (("box", [([0, 1, 2], []), ([3, 4, 5], [0, 2])]), ("other", [([0], [])])):
        save_machine(folder, {"machine": machine})
        stored = MachineResults(folder, lambda commit, name=machine: _header(name, commit))
        for new, anchors in days:
            facts = {
                commits[at]: {"packages": {"numpy": "1.26" if at < 2 else "2.0"}} for at in new
            }
            for case in (case for one in SUITE for case in cases_of(one)):
                sides = [_series(case, at, DRIFT[new[0]], rng) for at in (*anchors, *new)]
                measured = Measurement(sides=sides, timed=case.benchmark["type"] == "time")
                stored.put(case, measured, [commits[at] for at in (*anchors, *new)], facts)
    repeat(project, SLOWED, "v2", "v3", _explained())


def repeat(project, name, before, after, compared):
    """Stores a later measurement on `box`."""
    (case,) = (case for one in SUITE for case in cases_of(one) if case.name == name)
    ends = [Revision(label=tag, commit=project.git("rev-parse", tag)) for tag in (before, after)]
    save_repeats(project.path / "results" / "box", "env", ends, [(case, compared)])


def _header(machine, commit):
    header = {"commit_hash": commit, "env_name": "env", "date": 0, "python": "3.11"}
    return header | {"params": {"machine": machine}, "requirements": {}, "env_vars": {}}


def _series(case, at, drift, rng):
    model, device, mode = (value[1:-1] for value in case.params)
    value = TRUTH[case.benchmark["name"].rpartition(".")[2], model, mode][at]
    if device == "cuda":
        return SideSamples(status="skipped", reason="there is no GPU")
    if value is None:
        return SideSamples(status="failed", reason="RuntimeError: no such kernel")
    noise = 0.005 if case.benchmark["unit"] != "bytes" else 0
    drift = drift if case.benchmark["unit"] == "seconds" else 1
    values = [value * drift * rng.lognormvariate(0, noise) for _ in range(8)]
    levels = [math.log(value / drift) for value in values]
    series = SideSamples(
        values=values, log_times=levels, batch=8, notes=[UNFUSED] if mode == "te" else []
    )
    differs = (case.name == SLOWED and at >= 2) or (case.name == CHEATS and at >= 4)
    output = Output({"the output": {"text": str(differs)}})
    series.outputs = dict.fromkeys(["first", "second", "jittered"], output)
    return series


def _explained():
    times = {"delta_seconds": 0.019, "before_seconds": 0.001, "after_seconds": 0.02, "share": 0.95}
    calls = {"change": "slower per call", "calls_before": 2, "calls_after": 2, "sites": []}
    case = Comparison(name=SLOWED, verdict="slower", threshold=0.05, ratio=3, low=2.9, high=3.1)
    case.cause, case.delta_seconds, case.pairs = "aten::conv2d: slower per call", 0.02, 5
    case.operators = [Operator(name="aten::conv2d", **times, **calls)]
    return case
