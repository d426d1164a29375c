"""`explain` on real torch. The change is a hundredfold, so no outcome hangs on a timing."""

import json
import subprocess
import sys

import pytest

from torchpace.cli.output_files import output_path

pytestmark = pytest.mark.xdist_group("torch")

SUITE = """
import torch, toy
import torch._dynamo  # the profiler would, in each worker
from torchpace import bench

class Models(bench.ModelBenchmark):
    models = {"net": lambda: (toy.Net(), torch.ones(4))}
"""
NET = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        {}
        return x + 1
"""
OPTIONS = ["-b", "default:time_inference", "--threshold=100%", "--budget=3s"]


def test_a_new_operator_is_named_traced_scripted_and_stored(project, torch_cache, tmp_path):
    project.write("requirements.txt", "torch==2.16.0")
    project.settings(requirements=["torchvision", "numpy", "setuptools"])
    project.suite(SUITE)
    for tag, extra in (("old", "pass"), ("new", "torch.empty(500_000).exponential_()")):
        project.write("toy.py", NET.format(extra))
        project.commit(tag)

    files = ["--traces", tmp_path / "traces", "--reproduce", tmp_path / "bug"]
    (case,) = project.report("explain", "old", "new", *OPTIONS, *files)["cases"]
    first = case["operators"][0]
    assert (first["name"], first["change"]) == ("aten::exponential_", "new")
    assert first["sites"][0]["line"] == "toy.py:6"
    assert case["counts"]["peak memory"][1] >= 2_000_000
    assert "aten::exponential_: new" in project.last.out

    after, before = (path.read_text() for path in sorted((tmp_path / "traces").iterdir()))
    assert ("exponential_" in before, "exponential_" in after) == (False, True)
    assert json.loads(after)["traceEvents"]
    # Both sides have the same torch, so the operator by itself has not changed.
    assert not case["reproduction"]["reproduces"]
    (script,) = (tmp_path / "bug").glob("*/reproduce.py")
    for path in (*(tmp_path / "traces").iterdir(), *script.parent.iterdir()):
        assert output_path(path) == path  # the same command may be run again
    text = script.with_name("report.md").read_text()
    assert text.startswith("# suite.Models")
    assert "did **not** reproduce" in text
    assert "| torch | 2.16.0 | 2.16.0 |" in text
    assert " ms" in subprocess.check_output([sys.executable, script], text=True)

    (stored,) = (project.path / "results" / "box").glob("*.explained")
    assert json.loads(stored.read_text())["cases"][0]["cause"] == case["cause"]


def test_a_suite_without_torch_gets_its_verdict_and_no_operators(project):
    project.costs(a=2.0, b=1.0)
    changed, same = project.report("explain", "HEAD~", "HEAD", "--budget=1s")["cases"]
    assert (changed["verdict"], changed["operators"]) == ("slower", [])
    assert changed["cause"] and changed["delta_seconds"] is None
    assert same["cause"].startswith("nothing to explain") and same["operators"] == []
