"""`track_first_call`: which first calls share a core, and that sharing it adds no time."""

import sys

import pytest

SUITE = """
import os, subprocess, sys, threading, time
import torch
from torchpace import bench
import amount

def spin(seconds, clock=time.thread_time):
    end = clock() + seconds
    while clock() < end:
        pass

def in_a_thread():
    helper = threading.Thread(target=spin, args=[0.03])
    helper.start()
    helper.join()

def refuse():
    raise NotImplementedError("not on this machine")

ONCE = {
    "works": lambda: spin(0.1),
    "grows": lambda: spin(amount.SECONDS),
    "sleeps": lambda: time.sleep(float(os.environ["SET_BY_THE_BUILD"])),
    "polls": lambda: spin(0.03, time.perf_counter),
    "thread": in_a_thread,
    "child": lambda: subprocess.run([sys.executable, "-S", "-c", "sum(range(10**6))"]),
    "refuses": refuse,
}

class Lazy(torch.nn.Identity):
    def forward(self, x):
        if self.pending:
            self.pending.pop()()
        return x + 1

def lazy(name):
    def build():
        os.environ["SET_BY_THE_BUILD"] = "0.02"
        model = Lazy()
        model.pending = [ONCE[name]]
        return model, torch.ones(2)
    return build

class Models(bench.ModelBenchmark):
    models = {name: lazy(name) for name in ONCE}
    params = [list(models), ["cpu"], ["eager"], ["small"], ["fp32"]]
"""


@pytest.mark.xdist_group("own bytecode")
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a wait for a core")
def test_first_calls_share_a_core_only_where_that_leaves_their_time_as_it_is(project):
    project.suite(SUITE)
    for number, seconds in enumerate((0.02, 0.16)):
        project.write("amount.py", f"SECONDS = {seconds}")
        project.commit(f"v{number}")
    options = ["--python", sys.executable, "--budget=1s", "--threshold=100%"]
    report = project.report("compare", "v0", "v1", "-b", "track_first_call", *options, code=1)
    cases = {case["name"].split("'")[1]: case for case in report["cases"]}

    refused = cases.pop("refuses")
    assert (refused["verdict"], refused["reason"]) == ("skipped", "not on this machine")
    assert {name: case["method"]["turns"] for name, case in cases.items()} == {
        "works": "sliced",
        **dict.fromkeys(["grows", "sleeps", "polls", "thread", "child"]),
    }
    assert cases["works"]["before"] >= 0.1 and cases["works"]["verdict"] == "same"
    assert cases["grows"]["verdict"] == "slower"
