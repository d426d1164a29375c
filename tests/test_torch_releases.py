"""The bundled suite on real torch releases, installed as a user's run installs them."""

import json
import os
import shutil

import psutil
import pytest
from projects import ROOT, Project, wait_for

JIT = "recurrent.LSTMs.{}('jit', '{}', '{}', 'small', 'fp32')"
OWN_FILE = """
import torch
from torchpace.bench.compat.profiles import count_operators

def track_minor():
    return int(torch.__version__.split(".")[1])

def track_short_operators():
    x = torch.ones(4, 4)
    return count_operators(lambda: [x.t() for _ in range(500)])
"""

pytestmark = pytest.mark.xdist_group("torch")  # one worker, which installs each release once


@pytest.fixture
def workspace(torch_cache, tmp_path):
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    for name in ("asv.conf.json", "releases.json"):
        shutil.copy(ROOT / name, tmp_path)
    return Project(tmp_path)


@pytest.mark.parametrize(("release", "has_llvm"), [("2.0.1", True), ("2.16.0", False)])
def test_both_fusers_give_timings_and_say_whether_they_fused(workspace, release, has_llvm):
    pattern = (
        r"(time_forward|fusion_groups)\('jit', '\w+', '(legacy-old|profiling-te)', 'small', 'fp32'"
    )
    workspace.asv("run", f"v{release}^!", "--quick", "-b", pattern)
    (path,) = workspace.result_files()
    values, notes = workspace.values(path), workspace.notes(path)

    for mode, fuses in (("legacy-old", True), ("profiling-te", has_llvm)):
        timed = JIT.format("time_forward", "cpu", mode)
        assert values[timed] > 0
        assert (values[JIT.format("track_fusion_groups", "cpu", mode)] > 0) == fuses
        assert any("unfused" in note for note in notes.cases[timed].notes) != fuses
        assert notes.cases[timed].flags["cudnn.benchmark"] is False
        on_gpu = notes.cases[JIT.format("time_forward", "cuda", mode)]
        assert on_gpu.status == "ok" or on_gpu.reason.startswith("no CUDA device")

    facts = notes.environment
    assert facts["torch"].startswith(release)
    assert facts["threads"] == 1
    assert "torchvision" in facts["packages"]
    assert {"cuda", "cudnn", "driver", "gpus"} <= set(facts)


def test_two_releases_are_compared_on_a_users_own_file(workspace):
    shutil.rmtree(workspace.path / "benchmarks")
    workspace.suite(OWN_FILE)
    cases = workspace.report("compare", "2.0.1", "2.16.0", "-b", "track_", code=1)["cases"]
    assert sorted((case["before"], case["after"]) for case in cases) == [(0, 16), (500, 500)]


def test_list_shows_the_presets_and_why_a_case_cannot_run(workspace):
    done = workspace.torchpace("list", "2.16.0", "-b", r"time_forward\('py', 'cpu'.*small.*fp32")
    assert "recurrent.LSTMs.time_forward('py', 'cpu', 'eager', 'small', 'fp32')" in done.out
    assert "`py` is the loop without TorchScript" in done.out
    presets = json.loads((ROOT / "asv.conf.json").read_text())["torchpace"]["presets"]
    assert all(f"{name} (" in done.out for name in presets)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two ranks need two cores")
def test_ranks_work_under_stock_asv_and_in_pairs_and_a_dead_one_fails_its_case(workspace):
    shutil.rmtree(workspace.path / "benchmarks")
    workspace.suite((ROOT / "tests" / "support" / "ranked.py").read_text())
    pattern = r"\('(plain|dying)', 'cpu', 'ddp', 2, 'small', 'fp32'"
    step = "suite.Ranked.time_train_step('{}', 'cpu', 'ddp', 2, 'small', 'fp32')".format

    done = workspace.asv("run", "v2.16.0^!", "--quick", "-b", pattern, code=2)
    assert "rank 1 died" in done.text
    assert workspace.values(workspace.result_files()[0])[step("plain")] > 0
    lines = workspace.torchpace("export", "--format=jsonl").out.splitlines()
    rows = {row["name"]: row for row in map(json.loads, lines)}
    assert rows[step("plain")]["items_per_second"] == pytest.approx(
        8 / rows[step("plain")]["value"]
    )
    scaling = rows[step("plain").replace("time_train_step", "track_scaling")]
    assert scaling["scaling_efficiency"] == pytest.approx(1 / scaling["value"])

    options = ["-b", f"time_train_step{pattern}", "--threshold=300%", "--budget=2s"]
    cases = workspace.cases("compare", "2.16.0", "2.16.0", *options, code=3)
    assert cases[step("plain")]["pairs"] >= 3
    assert "rank 1 died" in cases[step("dying")]["reason"]
    wait_for(lambda: not processes_of(workspace))


def processes_of(project):
    found = []
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("ASV_CONF_DIR") == str(project.path):
            found.append(process)
    return found
