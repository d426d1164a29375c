"""Unmodified scripts on real torch."""

import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from functools import partial

import pytest
from projects import ROOT

from torchpace.actions.explain import ask_profiler
from torchpace.plan.project import Project
from torchpace.plan.request import CommonOptions, SideArgs
from torchpace.plan.side_specs import sides_of
from torchpace.protocol import commands

VARIANTS = """
import json, os, torch
from torchpace.worker import steps
from torch import nn
from torch._dynamo.utils import counters

def train(name, wrap=lambda f: f, optimizers=1, accumulate=1):
    print(json.dumps([0, 0, "begin", name]), file=events, flush=True)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1)))
    every = [torch.optim.SGD(net.parameters(), 0.1) for _ in range(optimizers)]
    model = torch.compile(net, backend="eager", fullgraph=True) if name == "module" else net
    if name in ("in place", "inference"):
        net.compile(backend="eager", fullgraph=True)

    def step():
        for _ in range(accumulate):
            model(torch.randn(2, 4)).sum().backward()
        for optimizer in every:
            optimizer.step()

    torch._dynamo.reset()
    counters.clear()
    step = wrap(step)
    for _ in range(5):
        step()
    print(name, net[0][0].bias.tolist(), counters["graph_break"].total(), counters["stats"])

frozen = nn.Identity()
del frozen.training  # as TorchScript's freezing does
events = open(os.environ["TORCHPACE_RUN"] + "/events", "a")
for hooked in (False, True):
    if hooked:
        steps.record(torch)
        frozen(torch.ones(1))
    train("inference", optimizers=0)
    train("plain")
    train("accumulated", accumulate=3)
    train("two optimizers", optimizers=2)
    train("module")
    train("in place")
    train("whole step", lambda step: torch.compile(step, backend="eager"))
"""
PROFILED = """
import os, time, torch
from torchpace.protocol.commands import *
from torchpace.worker import steps

holds = iter([(1, RUN), (2, LOCATE), (3, PROFILE), (4, PROFILE), (NEVER, RUN)])

def release(seconds):
    count, task = next(holds)
    with open(f"{os.environ[RUN_FOLDER]}/{HOLD}", "r+b") as file:
        file.write(HOLD_FORMAT.pack(count, number_of(OPTIMIZER), task, -1))

def start(self, usual=torch.autograd.profiler.profile.__enter__):
    print("a profiler")
    return usual(self)

release(0)
time.sleep, torch.autograd.profiler.profile.__enter__ = release, start
steps.record(torch)
net = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(net.parameters())
for step in range(6):
    [torch.ones(2).sort() for _ in range(step)]  # here
    net(torch.ones(2, 4)).sum().backward()
    optimizer.step()
"""
AWKWARD = """
import json, os, time, torch

class Graph:
    capture_begin = capture_end = replay = lambda self: None

def begin(name):
    print(json.dumps([0, 0, "begin", name]), file=events, flush=True)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.ones(4)

from torchpace.worker import steps
events = open(os.environ["TORCHPACE_RUN"] + "/events", "a")
cuda, waits = torch.cuda, []
cuda.CUDAGraph = Graph
steps.record(torch)

net, x = begin("traced")
traced = torch.jit._trace.trace(net, x, check_trace=False)
for _ in range(5):
    traced(x)

net, x = begin("by group")
optimizer = torch.optim.SGD([{"params": layer.parameters()} for layer in net], 0.1)
groups = optimizer.param_groups
for _ in range(5):
    net(x).sum().backward()
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()

net, x = begin("captured")
optimizer, graph = torch.optim.SGD(net.parameters(), 0.1), cuda.CUDAGraph()
for captures in (False, False, True):
    captures and graph.capture_begin()
    net(x).sum().backward()
    optimizer.step()
graph.capture_end()
for _ in range(3):
    graph.replay()

cuda.is_initialized, cuda.device_count, cuda.memory_allocated = lambda: True, lambda: 1, lambda _: 0
cuda.synchronize, time.monotonic = lambda: waits.append(0), lambda: now
for name, reserved, now in (("started", 0, 1e9), ("used", 2**21, 2e9)):
    cuda.memory_reserved = lambda _: reserved
    begin(name)
    for _ in range(200):
        now += 0.01
        graph.replay()
    print(len(waits))
net.eval()(x), net(x), graph.replay(), graph.replay()
print(len(waits))

for name, is_training in (("evaluated", False), ("rolled out", True)):
    steps.Recorder.current.counts.clear()
    steps.Recorder.current._gpu.is_used = False
    net, x = begin(name)
    with torch.no_grad():
        net.train(is_training)(x)
"""
SORTING = """
import torch

net = torch.nn.Linear(64, 64)
for step in range(30):
    net(torch.ones(64)).sort()
"""
TRAIN = """
import sys, threading, time, torch

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep({loading})
        return torch.ones(64)

def save(file):
    with file:
        print("begun", file=file, flush=True)
        time.sleep(0.1)
        print("whole", file=file)

net = torch.nn.Linear(64, 64)
for step, x in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1)):
    net(x)
    if step % 5 == 0:
        file = open(f"{{sys.argv[1]}}/{{time.time()}}.pt", "w")
        threading.Thread(target=save, args=[file]).start()
"""


def run_hooked(folder, script):
    (folder / "train.py").write_text(script)
    (folder / commands.HOLD).write_bytes(commands.HOLD_FORMAT.pack(commands.NEVER, 0, 0, -1))
    (folder / commands.EVENTS).touch()
    os.mkfifo(folder / commands.BELL)
    hooked = {"PYTHONPATH": str(ROOT / "src"), commands.RUN_FOLDER: str(folder)}
    words = [sys.executable, folder / "train.py"]
    return subprocess.run(words, env=os.environ | hooked, capture_output=True, text=True)


@pytest.mark.slow
def test_steps_share_one_profiler_as_the_optimizers_range_is_open_between_them(tmp_path):
    done = run_hooked(tmp_path, PROFILED)
    assert done.stdout == "a profiler\n", done.stderr
    events = map(json.loads, (tmp_path / commands.EVENTS).open())
    (profiles,) = (details for _, _, word, *details in events if word == "profiles")
    found = defaultdict(list)
    for _, name, *_, place, _, calls in (row for one in profiles for row in one["rows"]):
        found[name].append((place.split("/")[-1], calls))
    line = PROFILED[: PROFILED.index("# here")].count("\n") + 1
    assert found["aten::sort"] == [(f"train.py:{line}", 2), (f"train.py:{line}", 3)]
    assert found["aten::addmm"] == [(f"train.py:{line + 1}", 1)] * 2
    assert {place for place, _ in found["aten::ones"]} == {""}


def steps_by_part(folder):
    counts = {}
    for _, _, word, *details in map(json.loads, (folder / commands.EVENTS).open()):
        if word == "begin":
            counts[details[0]] = current = Counter()
        elif word == "step":
            current[details[0]] += 1
    return {name: own[commands.OPTIMIZER] or max(own.values()) for name, own in counts.items()}


@pytest.mark.slow
def test_steps_of_traces_groups_and_graphs_count_and_a_gpu_in_use_is_seldom_waited_for(tmp_path):
    done = run_hooked(tmp_path, AWKWARD)
    assert done.returncode == 0, done.stderr
    few = dict.fromkeys(["traced", "by group", "captured"], 5)
    others = {"evaluated": 1, "rolled out": 1}
    events = map(json.loads, (tmp_path / commands.EVENTS).open())
    assert [event[4] for event in events if event[2] == "step"][-2:] == [True, False]
    assert steps_by_part(tmp_path) == few | {"started": 200, "used": 202} | others
    # At once, from 0.5 s on every 0.25 s, and before and after an evaluation.
    assert done.stdout.split() == ["0", "7", "9"]


@pytest.mark.slow
def test_hooks_find_each_step_and_change_no_result_and_no_graph(tmp_path):
    done = run_hooked(tmp_path, VARIANTS)
    lines = done.stdout.splitlines()
    assert len(lines) == 14 and lines[:7] == lines[7:], done.stderr
    assert "global hooks" not in done.stderr
    assert list(steps_by_part(tmp_path).values()) == [5] * 7


@pytest.mark.xdist_group("own bytecode")
def test_an_endless_run_is_ended_between_checkpoints_and_its_loader_is_blamed(bare, tmp_path):
    bare.write("train.py", TRAIN.format(loading=0.004))
    bare.commit()
    bare.write("train.py", TRAIN.format(loading=0.04))
    (saved := tmp_path / "saved").mkdir()
    args = ["-b", "wall|step_time", "--threshold=100%", "--budget=3s"]
    cases = bare.cases("explain", *args, "--writable", saved, "--", "python", "train.py", saved)
    step, wall = cases["command.step_time"], cases["command.wall_time"]
    assert step["verdict"] == "slower" and step["after"] > 0.02 and step["data_share"][1] > 0.5
    assert step["step"] == "calls of Linear" and step["steps"][0] == step["steps"][1]
    assert wall["verdict"] == "skipped" and "what they do later is not compared" in bare.last.out
    assert step["cause"].startswith("waiting for data")
    assert step["cause"].endswith("Data.__getitem__ at train.py:9, in the loader's workers")
    assert {file.read_text() for file in saved.iterdir()} == {"begun\nwhole\n"}


@pytest.mark.xdist_group("own bytecode")
def test_a_run_that_is_ended_early_names_the_changed_lines_that_it_never_reached(bare):
    script = "import time, torch\nnet = torch.nn.Linear(2, 2)\nfor _ in range(100_000):\n"
    script += "    time.sleep(0.02), net(torch.{}(2))\ntime.sleep({})"
    bare.write("train.py", script.format("ones", 1))
    bare.commit()
    bare.write("train.py", script.format("zeros", 100))
    args = ["-b", "step_time", "--threshold=900%", "--budget=1s", "--", "python", "train.py"]
    (left,) = bare.report("compare", *args, code=3)["unmeasured"]
    assert left.startswith("The change to train.py:5 was not measured")


@pytest.mark.xdist_group("own bytecode")
def test_a_side_that_has_not_run_yet_gives_a_trace_and_a_recipe(bare, monkeypatch):
    """As one that a bisection has closed and opened again."""
    bare.write("train.py", SORTING)
    bare.commit()
    monkeypatch.chdir(bare.path)
    options = CommonOptions(command=["python", "train.py"], bench=["step_time"])
    with Project(options, SideArgs(revisions=["HEAD"])) as project:
        runner, sides = project.runner, sides_of(project, project.args)[:1]
        policies = project.planner.policies(project.select(runner.discover(*sides)), runner, sides)
        (job,) = runner.jobs(policies, sides, project.sampling)

        def question(profiler):
            (side,) = profiler.sides
            return profiler.trace(side), profiler.recipes(side, "aten::sort", "float32[64]")

        trace, recipes = runner.ask(partial(ask_profiler, question), job)
    names = Counter(event.get("name") for event in json.loads(trace)["traceEvents"])
    assert names["aten::addmm"] == 3 and recipes[0]["name"] == "sort"


@pytest.mark.xdist_group("own bytecode")
def test_a_run_that_builds_an_optimizer_and_makes_no_step_fails(bare):
    bare.write("train.py", "import torch\ntorch.optim.SGD(torch.nn.Linear(2, 2).parameters())")
    bare.commit()
    (case,) = bare.report("compare", "-b", "step_time", "--", "python", "train.py", code=3)["cases"]
    assert case["verdict"] == "failed" and "makes no step" in case["reason"]
