"""The bundled suite on real torch releases, installed as a user's run installs them."""

import json
import shutil

import pytest
from projects import ROOT, Project

JIT = "recurrent.LSTMs.{}('jit', '{}', '{}', 'small', 'fp32')"

pytestmark = pytest.mark.xdist_group("torch")  # one worker, which installs each release once


@pytest.fixture
def workspace(home, tmp_path):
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


def test_list_shows_the_presets_and_why_a_case_cannot_run(workspace):
    done = workspace.torchpace("list", "2.16.0", "-b", r"time_forward\('py', 'cpu'.*small.*fp32")
    assert "recurrent.LSTMs.time_forward('py', 'cpu', 'eager', 'small', 'fp32')" in done.out
    assert "`py` is the loop without TorchScript" in done.out
    presets = json.loads((ROOT / "asv.conf.json").read_text())["torchpace"]["presets"]
    assert all(f"{name} (" in done.out for name in presets)
