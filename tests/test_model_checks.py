"""The checks of a model, on real torch. What is planted lies far past each floor."""

import os
import subprocess
import sys

import pytest

SUITE = """
import torch
from torchpace import bench

class Clock:
    now = 0.0

def net():
    from net import Net
    return Net(Clock), torch.randn(16, 8, 64)

class Models(bench.ModelBenchmark):
    models = {"net": net}
    params = [["net"], ["cpu"], ["eager"], ["small"], ["fp32"]]
    timer = staticmethod(lambda: Clock.now)
    time_forward = time_backward = time_train_step = track_operators = None
    track_memory_forward = track_memory_backward = track_first_call = None
    track_memory_inference = track_memory_train_step = None
"""
NET = """
import time, torch
NEW = {}
time.sleep(0.2 * NEW)

class Net(torch.nn.Linear):
    def __init__(self, clock):
        super().__init__(64, 64)
        self.clock, self.kept, self.lengths = clock, [], set()
        self.register_buffer("table", torch.zeros(12_000_000 * NEW))

    def forward(self, x):
        out = super().forward(x).relu()
        self.kept += [out] * NEW
        if x.shape[1] not in self.lengths:
            self.lengths.add(x.shape[1])
            time.sleep(0.15 * NEW)
        self.clock.now += 1 if NEW else 1 / torch.get_num_threads()
        return out
"""


@pytest.mark.xdist_group("own bytecode")
def test_what_a_model_leaks_holds_and_does_once_is_found_and_explained(project, tmp_path):
    project.checks = True
    project.suite(SUITE)
    for new in (0, 1):
        project.write("net.py", NET.format(new))
        project.commit(f"v{new}")
    has_cores = len(os.sched_getaffinity(0)) > 1
    options = ["--python", sys.executable, "--budget=1s", "--markdown", tmp_path / "summary.md"]
    kinds = ["time", "growth_tensors", "resident_built", "import", "first_call", "new_shape"]
    options += [f"-b{kind}_inference" for kind in kinds + ["threads"] * has_cores]
    report = project.report("compare", "v0", "v1", "--explain", *options, code=1)
    cases = {case["check"]: case for case in report["cases"] if case["pairs"]}
    causes = {name: case["cause"] for name, case in cases.items() if case["verdict"] == "slower"}

    assert cases[None]["verdict"] == "same" and report["geometric_mean"] == 1
    assert cases["growth_tensors"]["after"] == pytest.approx(16 * 8 * 64 * 4, rel=0.01)
    assert causes["growth_tensors"].startswith("tensors of float32[16,8,64], made at net.py:13")
    assert causes["resident_built"].startswith("tensors of float32[12000000], made at net.py:10")
    assert causes["import"].startswith("net, imported at benchmarks/suite.py:9")
    assert "forward, at net.py:12" in causes["new_shape"] and "first_call" in causes
    assert ("threads" in causes) == has_cores
    assert "cause: tensors of float32" in (tmp_path / "summary.md").read_text()
    first_row = next(line for line in project.last.out.splitlines() if line.startswith("slower"))
    assert "0 B/call  32.8 kB/call" in first_row and "growth_tensors_inference" in first_row


OWN_SETTINGS = """
import torch
torch.set_num_threads(3)
torch.backends.mkldnn.enabled = False

class Net(torch.nn.Linear):
    def __init__(self, clock):
        super().__init__(64, 1)
        self.clock = clock

    def forward(self, x):
        self.clock.now += torch.get_num_threads() + 10 * torch.backends.mkldnn.enabled
        return super().forward(x)
"""


@pytest.mark.xdist_group("own bytecode")
def test_settings_that_the_suites_imports_make_are_kept(project):
    project.suite(f"import net\n{SUITE}")
    project.write("net.py", OWN_SETTINGS)
    options = ["--python", sys.executable, "--threshold=900%", "-b", "time_inference"]
    project.commit()
    (case,) = project.report("compare", "HEAD", "HEAD", *options)["cases"]
    assert case["before"] == 3


AT_A_PROMPT = """
import torch, torch._dynamo, torchpace
from torchpace.sources import function

def show(imported, usual=function.patches_for):
    found = list(usual(imported))
    print(*(f"{patch.module}.{patch.name}" for patch in found), end=" ")
    if imported:
        quit()
    return found

torch.compile(torch.sin, backend="eager")(torch.ones(1))
torch.nn.functional.silu = torch.nn.functional.relu
torch._dynamo.config.verbose = True
function.patches_for = show
torchpace.compare(lambda: torch._dynamo.config, lambda: 1)
"""


@pytest.mark.xdist_group("own bytecode")
def test_what_torch_patches_in_itself_is_not_sent_to_a_worker(home, tmp_path):
    words = [sys.executable, "-c", AT_A_PROMPT]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    sent = set(done.stdout.split()) - {"torch.set_num_threads", "torch.compiler.config.verbose"}
    assert sent == {"torch.nn.functional.silu", "torch._dynamo.config.verbose"}, done.stderr
    assert "Warning" not in done.stderr


COUNTED = """
import os, torch
from torchpace import bench

class Net(torch.nn.Linear):
    def forward(self, x):
        from size import ROWS
        if ROWS > 64 and torch.autograd._profiler_enabled() and os.environ.get("CRASH"):
            os._exit(7)
        return super().forward(x.repeat(ROWS, 1))

def net():
    with open(os.environ["BUILDS"], "a") as builds:
        builds.write("built ")
    return Net(64, 64), torch.randn(1, 64)

class Models(bench.ModelBenchmark):
    models = {"net": net}
    params = [["net"], ["cpu"], ["eager"], ["small"], ["fp32"]]
    timer = staticmethod(iter(range(10**9)).__next__)
"""


def test_the_counts_of_a_pass_come_from_the_processes_that_time_it(project, tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDS", str(builds := tmp_path / "builds"))
    project.suite(COUNTED)
    for rows in (64, 128):
        project.write("size.py", f"ROWS = {rows}")
        project.commit(f"v{rows}")
    options = ["--python", sys.executable, "-b", "time_inference", "-b", "operators"]
    options += ["-b", "memory_inference"]

    def verdicts(after, code):
        builds.write_text("")
        cases = project.report("compare", "v64", after, *options, code=code)["cases"]
        return cases, [case["verdict"] for case in cases]

    cases, found = verdicts("v64", 0)
    assert found == ["same"] * 3 and cases[1]["before"] == 2 * 64 * 64 * 4
    assert len(builds.read_text().split()) <= 2 * (cases[0]["pairs"] + 2)  # apart, 18 or more
    monkeypatch.setenv("CRASH", "1")
    assert verdicts("v128", 3)[1] == ["same", "failed", "failed"]
