"""What is tried on the GPU. A part returns its figures, or raises PartFailed."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asv.util import get_cpu_info

from ..lab import ROOT, Lab, lab

SUITE = """
import torch
import planted
from torchpace import bench

WIDTH = {width}

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        for layer in range(planted.LAYERS):
            x = self.linear(x).tanh()
            if layer < planted.SORTS:
                x = x.sort().values
        return x

def net():
    return Net(), torch.randn(WIDTH, WIDTH)

class Single(bench.ModelBenchmark):
    models = dict(net=net)

class Ranks(bench.ParallelBenchmark):
    models = dict(net=net)
    params = [["net"], bench.DEVICES, ["ddp"], [1], ["small"], ["fp32"]]
"""
TRAIN = """
import sys, torch
import planted

device, variant = sys.argv[1:]
if variant == "full":
    ballast = torch.empty(int(0.5 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device=device)
linear = torch.nn.Linear({width}, {width}).to(device)
optimizer, inputs = torch.optim.SGD(linear.parameters(), 1e-3), torch.randn_like(linear.weight)

def step():
    x = inputs
    optimizer.zero_grad()
    for _ in range(planted.LAYERS):
        x = linear(x).tanh()
    x.mean().backward()
    optimizer.step()

if variant == "graph":
    (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    step = graph.replay
for _ in range({steps} - (variant == "graph")):
    step()
"""
TESTS = """
import torch
import planted

def test_products(benchmark):
    x = torch.randn({width}, {width}, device="{device}")
    benchmark(lambda: [x @ x for _ in range(planted.LAYERS)][-1])
"""
STEPS = 40
REVISIONS = {"slower": (21, 0), "longer": (26, 0), "sorting": (20, 12), "base": (20, 0)}
"""The layers, and how many of them sort. The working tree is the last."""
WIDTH = {"cuda": 2048, "cpu": 256}
"""A call then takes some milliseconds, nearly all of them in kernels."""
TOTAL_SECONDS = 580
TIMEOUTS = {"torchpace": 200, "pytest": 300}

Case = dict[str, Any]


class PartFailed(Exception):
    pass


class Parts:
    def __init__(self, place: Lab, device: str, search_path: list[str]) -> None:
        self.place, self.device, self.search_path = place, device, search_path
        self.on_gpu = device == "cuda"
        self.card: dict[str, Any] | None = None
        place.with_suite()
        place.with_history()
        place.configure(presets={})
        place.write("benchmarks/planted.py", SUITE.format(width=WIDTH[device]))
        place.write("train.py", TRAIN.format(width=WIDTH[device], steps=STEPS))
        place.write("test_speed.py", TESTS.format(width=WIDTH[device], device=device))
        for tag, (layers, sorts) in REVISIONS.items():
            place.write("planted.py", f"LAYERS, SORTS = {layers}, {sorts}\n")
            place.commit(tag)

    def identical(self) -> str:
        case = self._case("compare", "base", "base", *self._net(), "--threshold=3%")
        return _expect(case["verdict"] == "same", case)

    def planted(self) -> str:
        case = self._case("compare", "base", "slower", *self._net(), "--threshold=3%")
        before, after = case["gpu_seconds"] or (1, 1)
        return _expect(case["verdict"] == "slower" and (after > before or not self.on_gpu), case)

    def explain(self) -> str:
        case = self._case("explain", "base", "sorting", *self._net())
        first = [one["name"] for one in case["operators"][:1]]
        found = first == ["aten::sort"] and bool(case["kernels"]) == self.on_gpu
        return _expect(found, case, f"cause: {case['cause']}")

    def lstm(self) -> str:
        jit = rf"LSTMs.%s\('jit', '{self.device}', '%s', 'small', 'fp32'"
        modes = ["legacy-old", "profiling-te"]
        counts = self._cases(
            "compare", "base", "base", "-b", jit % ("track_fusion_groups", f"({'|'.join(modes)})")
        )
        fused = [one["after"] for one in counts]
        case = self._case("compare", "--modes", *modes, "-b", jit % ("time_inference", modes[0]))
        needed = fused if self.on_gpu else fused[:1]
        remark = "; ".join(
            f"{mode} ran {n:.0f} fused kernels" for mode, n in zip(modes, fused, strict=True)
        )
        remark += "" if self.on_gpu else "; `te` fusion skipped, as it needs a card"
        return _expect(all(needed), case, remark)

    def compiled(self) -> str:
        mode = "compile-reduce-overhead" if self.on_gpu else "compile"
        case = self._case("compare", "--modes", "eager", mode, *self._net())
        remark = f"`{mode}` against eager"
        remark += "" if self.on_gpu else "; CUDA graphs skipped, as they need a card"
        return _expect("skipped CUDA graphs" not in " ".join(case["notes"]), case, remark)

    def one_rank(self) -> str:
        pattern = rf"Ranks.time_train_step\('net', '{self.device}'"
        case = self._case("compare", "base", "base", "-b", pattern, "--threshold=10%")
        remark = "NCCL" if self.on_gpu else "gloo; NCCL skipped, as it needs a card"
        return _expect(case["verdict"] in ("same", "unsure"), case, remark)

    def script(self, variant: str) -> str:
        """Its loop never waits for the GPU."""
        if variant != "plain" and not self.on_gpu:
            return "skipped, as it needs a card"
        words = ["-b", "step_time", "--", "python", "train.py", self.device, variant]
        case = self._case("compare", "base", "longer", *words)
        turns = "apart" if variant == "full" else "long" if self.on_gpu else case["method"]["turns"]
        met = (case["verdict"], case["steps"], case["method"]["turns"]) == (
            "slower",
            [STEPS] * 2,
            turns,
        )
        # Launches alone would take far less than the kernels.
        met &= not self.on_gpu or case["before"] > 0.8 * case["gpu_seconds"][0]
        return _expect(met, case, f"turns: {case['method']['turns']}")

    def pytest_suite(self) -> str:
        case = self._case("compare", "base", "longer", "--", "pytest", "test_speed.py")
        return _expect(case["verdict"] == "slower", case)

    def tests(self) -> str:
        files = [str(ROOT / "tests" / "bench" / f"test_{name}.py") for name in ("cuda", "parallel")]
        options = ["-m", "cuda", "-q", "-rfEs", "-p", "no:cacheprovider"]
        done = self._run("pytest", *files, *options, TORCHPACE_TEST_DEVICE=self.device)
        summary = done.stdout.strip().splitlines()[-1]
        # On a card, a skip is a test that found none, or that this card can't run.
        if done.returncode or (self.on_gpu and "no CUDA device" in done.stdout):
            raise PartFailed(summary)
        return summary

    def _net(self) -> list[str]:
        return ["-b", rf"Single.time_inference\('net', '{self.device}', 'eager', 'small', 'fp32'"]

    def _case(self, *args: str) -> Case:
        (case,) = self._cases(*args)
        return case

    def _cases(self, *args: str) -> list[Case]:
        (path := self.place.path / "report.json").unlink(missing_ok=True)
        options = ["--python", sys.executable, "--budget=25s", "--json", str(path)]
        options += ["--force"] * (args[0] == "compare")
        done = self._run("torchpace", args[0], *options, *args[1:])
        if not path.exists():
            raise PartFailed(done.stdout.strip().splitlines()[-1])
        cases: list[Case] = json.loads(path.read_text())["cases"]
        for case in cases:
            if case["verdict"] in ("failed", "skipped"):
                raise PartFailed(f"{case['verdict']}: {case['reason']}")
            if bool(case["gpu"]) != self.on_gpu:
                raise PartFailed(f"the GPU that the case used is recorded as {case['gpu']}")
            self.card = self.card or case["gpu"]
        return cases

    def _run(self, module: str, *args: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """The wheels go on sys.path. On PYTHONPATH they would reach the measured processes."""
        start = f"import runpy, sys; sys.path[:0] = {self.search_path}; "
        start += f"runpy.run_module({module!r}, run_name='__main__')"
        done = subprocess.run(
            [sys.executable, "-c", start, *args],
            cwd=self.place.path,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUTS[module],
        )
        print(done.stdout, file=sys.stderr, flush=True)
        return done


def _expect(met: bool, case: Case, *remarks: str) -> str:
    def milliseconds(before: float, after: float) -> str:
        return f"{before * 1e3:.3g} to {after * 1e3:.3g} ms"

    figures = [
        f"`{case['verdict']}`, {case['ratio']:.3f} ({case['low']:.3f} to {case['high']:.3f})"
    ]
    figures.append(milliseconds(case["before"], case["after"]))
    if case["gpu_seconds"]:
        figures.append(f"GPU time {milliseconds(*case['gpu_seconds'])}")
    text = "; ".join([*figures, *remarks])
    if not met:
        raise PartFailed(text)
    return text


def run_all(device: str, search_path: list[str], report: Path) -> int:
    """Returns an exit code. The report is written after each part, in case time runs out."""
    start, rows, failed = time.monotonic(), [], 0
    report.parent.mkdir(parents=True, exist_ok=True)
    with lab() as place:
        parts = Parts(place, device, search_path)
        titled: dict[str, Callable[[], str]] = {
            "identical code, at 3%": parts.identical,
            "a planted 5% slowdown, at 3%": parts.planted,
            "`explain` of a planted kernel": parts.explain,
            "the LSTM, `profiling-te` against `legacy-old`": parts.lstm,
            "torch.compile with CUDA graphs": parts.compiled,
            "DDP on one rank": parts.one_rank,
            "a script with 30% more layers": partial(parts.script, "plain"),
            "the same in a captured graph": partial(parts.script, "graph"),
            "the same on a half-full card": partial(parts.script, "full"),
            "a pytest suite": parts.pytest_suite,
            "the `cuda` tests": parts.tests,
        }
        for title, part in titled.items():
            began, outcome = time.monotonic(), "FAILED"
            try:
                figures, outcome = part(), "passed"
            except subprocess.TimeoutExpired as late:
                sys.stderr.buffer.write(late.output or b"")
                figures = f"stopped after {late.timeout:.0f} s"
            except Exception as error:  # whatever it is, the other parts still tell something
                figures = str(error) if isinstance(error, PartFailed) else repr(error)
            failed += outcome != "passed"
            figures = re.sub(r"[|\s]+", " ", figures)
            rows.append(f"| {title} | {outcome} | {figures} | {time.monotonic() - began:.0f} |")
            seconds = time.monotonic() - start
            report.write_text(_text(device, parts.card, rows, seconds))
    print(report.read_text())
    return bool(failed or seconds > TOTAL_SECONDS)


def _text(device: str, card: dict[str, Any] | None, rows: list[str], seconds: float) -> str:
    hardware = f"{card['name']}, driver {card['driver']}" if card else "No GPU was used"
    software = f"torch {version('torch')} on Python {platform.python_version()}"
    lines = [
        f"`scripts/gpu --device {device}`. {hardware}; {get_cpu_info()}; {software}.",
        f"It took {seconds:.0f} s, of {TOTAL_SECONDS} at most.",
        "",
        "| part | outcome | figures | seconds |",
        "|---|---|---|---|",
    ]
    return "\n".join([*lines, *rows, ""])
