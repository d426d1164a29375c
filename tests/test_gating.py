"""Comparing a branch or the working tree, and what CI gets out of it."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from projects import SUITE, A, B, snapshot

pytestmark = pytest.mark.in_process

FAST = ["--budget", "1s"]


@pytest.mark.processes
def test_the_working_tree_counts_with_all_its_edits_and_is_not_touched(project):
    project.write("old.py", "")
    project.commit()
    project.write("toy.py", "COST = dict(a=9, b=9)")
    project.git("add", "toy.py")
    project.write("extra/new.py", "FACTOR = 2")
    project.git("rm", "--quiet", "old.py")
    project.write(
        "toy.py",
        """
        import importlib.util, extra.new
        COST = dict(a=extra.new.FACTOR, b=3 if importlib.util.find_spec("old") else 1)
        """,
    )
    before = snapshot(project.path, "__pycache__")
    cases = project.cases("compare", "main", *FAST, code=1)
    assert [cases[name]["ratio"] for name in (A, B)] == pytest.approx([2, 1])
    assert "working tree against main" in project.last.out
    assert snapshot(project.path, "__pycache__") == before

    project.write("extra/new.py", "FACTOR = 1")
    project.torchpace("compare", *FAST)


def test_three_dots_mean_the_merge_base(project):
    project.git("branch", "topic")
    project.costs(a=0.5, b=1.0)
    project.git("switch", "--quiet", "topic")
    project.commit()
    assert project.cases("compare", "main...HEAD", "-b", A, *FAST)[A]["verdict"] == "same"
    project.torchpace("compare", "main", "HEAD", "-b", A, *FAST, code=1)


def test_a_pattern_can_have_a_threshold_of_its_own(project):
    project.costs(a=1.2, b=1.2)
    project.settings(thresholds={"'a'": "30%", "Toy": 0.1})
    cases = project.cases("compare", "HEAD~", *FAST, code=1)
    assert [(c["verdict"], c["threshold"]) for c in cases.values()] == [
        ("same", 0.3),
        ("slower", 0.1),
    ]
    project.settings(thresholds={"Tyo": "30%"})
    assert "'Tyo' matches no case" in project.torchpace("compare", "HEAD~", code=2).err


def test_one_revision_in_two_modes(project):
    project.suite(SUITE.replace('["model"]', '["mode"]'))
    project.costs(a=1.0, b=0.5)
    (case,) = project.report("compare", "--modes", "A", "b", *FAST)["cases"]
    assert (case["name"], case["verdict"], case["ratio"]) == (B, "faster", pytest.approx(0.5))
    assert "b against a" in project.last.out
    done = project.torchpace("compare", "--modes", "a", "bb", code=2)
    assert "Did you mean 'b'?" in done.err


def test_a_device_is_taken_as_people_type_it(project):
    project.suite("""
        import os
        def track_gpu(device): return int(os.environ.get("TORCHPACE_GPU", 0))
        track_gpu.params, track_gpu.param_names = ["cpu", "cuda"], ["device"]
    """)
    for typed, gpu in (("CUDA", 0), ("cuda:1", 1)):
        (case,) = project.report("compare", "--device", typed)["cases"]
        assert (case["name"], case["after"]) == ("suite.track_gpu('cuda')", gpu)


def test_junit_has_a_test_a_case_and_keeps_text_as_text(project, tmp_path):
    project.suite(SUITE + "\ndef track_bad(): raise ValueError('<b>&\\x1b[0m')")
    project.costs(a=2.0, b=1.0)
    done = project.torchpace("compare", "HEAD~", *FAST, "--junit", tmp_path / "j.xml", code=3)
    assert "at benchmarks/suite.py:" in done.out
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert suite.find("testcase[failure]").get("name") == "time_call('a')"
    assert "<b>&" in suite.find("testcase/error").get("message")


def test_export_is_tidy_and_the_same_in_both_formats(releases):
    releases.suite(
        SUITE.replace('["a", "b"]', '["a", "=b"]').replace(
            "pass", "if model != 'a': raise NotImplementedError('@no, \"never\"')"
        )
    )
    assert "no results" in releases.torchpace("export", code=2).err
    releases.torchpace("run", "1.1.0", "2.0.0", *FAST)
    releases.torchpace("export", "rows.jsonl")
    rows = list(map(json.loads, (releases.path / "rows.jsonl").read_text().splitlines()))
    table = list(csv.DictReader(io.StringIO(releases.torchpace("export").out)))

    assert [list(row) for row in rows] == [list(row) for row in table]
    assert [(row["param_model"], row["revision"], row["status"]) for row in rows] == [
        *(("=b", "v1.1.0", "skipped"), ("=b", "v2.0.0", "skipped")),
        *(("a", "v1.1.0", "ok"), ("a", "v2.0.0", "ok")),
    ]
    assert (table[0]["param_model"], table[0]["reason"]) == ("'=b", '\'@no, "never"')
    wanted = {"value": 3, "p50": 3, "p99": 3, "calls_per_second": 1 / 3, "relative": 3}
    assert {key: rows[3][key] for key in wanted} == pytest.approx(wanted, rel=1e-4)
    assert len(releases.torchpace("export", "--format=jsonl", "-b", A).out.splitlines()) == 2
