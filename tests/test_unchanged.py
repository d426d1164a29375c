"""By default only what a change can affect is measured."""

import csv
import io
import sys

import projects
import pytest
from projects import A, B

from torchpace.plan.project import Project
from torchpace.plan.request import CommonOptions

TOY = """
def a():
    return {a}

def b():
    return {b}

def idle():
    return {idle}
"""
SUITE = projects.SUITE.replace("toy.COST[model]", "getattr(toy, model)()")
HERE = ("--python", "same")


def commit(project, tag=None, a=1.0, b=1.0, idle=0):
    project.write("toy.py", TOY.format(a=a, b=b, idle=idle))
    return project.commit(tag)


def edit_docs(project, tag=None):
    project.write("README.md", project.git("rev-parse", "HEAD"))
    return project.commit(tag)


@pytest.fixture
def toy(project):
    project.selecting().suite(SUITE)
    commit(project, "v1")
    return project


def unchanged(report):
    return {case["name"] for case in report["cases"] if case["unchanged"]}


def exported(project):
    rows = csv.DictReader(io.StringIO(project.torchpace("export").out))
    return {(row["revision"], row["name"]): row for row in rows}


@pytest.mark.smoke
def test_compare_measures_the_cases_that_run_changed_code(toy):
    commit(toy, "v2", a=2.0, idle=1)
    report = toy.report("compare", "v1", "v2", *HERE, code=1)
    cases = {case["name"]: case for case in report["cases"]}
    assert (cases[A]["verdict"], cases[A]["ratio"], cases[A]["unchanged"]) == ("slower", 2, False)
    assert (cases[B]["verdict"], cases[B]["pairs"], cases[B]["unchanged"]) == ("same", 0, True)
    assert report["not_run"] == [{"name": "idle", "file": "toy.py", "line": 8}]
    assert "Unchanged, so not measured: 1 case." in toy.last.text
    assert "Changed, but run by no case: idle (toy.py:8)." in toy.last.text
    assert B not in toy.last.text

    edit_docs(toy, "v3")
    assert unchanged(toy.report("compare", "v2", "v3", *HERE)) == {A, B}
    assert "Tracing" not in toy.last.text
    forced = toy.cases("compare", "v2", "v3", "--force", *HERE)
    assert all(case["pairs"] and not case["unchanged"] for case in forced.values())


def test_a_trace_is_taken_again_when_the_suite_or_a_file_outside_changes(toy, tmp_path):
    (choice := tmp_path / "choice").write_text("a")
    toy.suite(SUITE.replace("toy, model", f"toy, open({str(choice)!r}).read()"))
    commit(toy, "v2")
    commit(toy, "v3", b=2.0)
    assert unchanged(toy.report("compare", "v2", "v3", *HERE)) == {A, B}
    choice.write_text("b")
    assert toy.cases("compare", "v2", "v3", *HERE, code=1)[A]["ratio"] == 2
    toy.suite(SUITE)
    assert unchanged(toy.report("compare", "v2", "v3", *HERE, code=1)) == {A}


def test_checks_of_start_up_depend_on_all_that_is_imported(toy):
    toy.checks = True
    toy.write("extra.py", "TABLE = [0] * 10")
    # The case passes `toy` to getattr, so what `toy` itself imports is within its reach.
    toy.write("middle.py", "import extra")
    toy.write("toy.py", "import middle" + TOY.format(a=1.0, b=1.0, idle=0))
    toy.commit("v2")
    toy.write("extra.py", "TABLE = [0] * 20")
    toy.commit("v3")
    cases = toy.report("compare", "v2", "v3", *HERE)["cases"]
    measured = {case["check"] for case in cases if not case["unchanged"]}
    assert measured == {"import_suite", "resident_peak"}


def test_a_case_that_fails_or_skips_itself_is_never_unchanged(toy):
    error = "NotImplementedError if model == 'a' else OSError"
    toy.suite(f"{SUITE}    def setup(self, model):\n        raise {error}\n")
    toy.commit("v2")
    edit_docs(toy, "v3")
    cases = toy.cases("compare", "v2", "v3", *HERE, code=3)
    assert [cases[name]["verdict"] for name in (A, B)] == ["skipped", "failed"]


def test_a_command_and_a_pytest_suite_are_selected_too(bare):
    bare.selecting().write("run.py", "import toy\ntoy.a()")
    tests = "import toy\ndef test_a(benchmark):\n    benchmark(toy.a)\n"
    bare.write("test_toy.py", tests + tests.replace("_a", "_b").replace(".a", ".b"))
    commit(bare, "v1")
    commit(bare, "v2", b="float(1)")
    report = bare.report("compare", "v1", "v2", "--", "python", "run.py")
    assert all(case["unchanged"] for case in report["cases"])
    assert [one["name"] for one in report["not_run"]] == ["b"]
    report = bare.report("compare", "v1", "v2", "--threshold=900%", "--budget=1s", "--", "pytest")
    assert unchanged(report) == {"test_toy.py::test_a"}
    assert report["not_run"] == []


MODEL = """
import torch
from torch import nn
from torch.jit._script import script

def scale(x):
    return x * {scale}

def shift(x):
    return x + {shift}

def item(at):
    return torch.ones({item})

class Scripted(nn.Module):
    def forward(self, x):
        return scale(x)

class Shifted(nn.Module):
    def forward(self, x):
        return shift(x)

class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return item(at)
"""
MODELS = """
import torch, net
from torchpace import bench

class Models(bench.ModelBenchmark):
    models = {
        "scripted": lambda: (net.script(net.Scripted()), torch.ones(4)),
        "shifted": lambda: (net.Shifted(), torch.ones(4)),
    }
    params = [list(models), ["cpu"], ["eager", "compile"], ["small"], ["fp32"]]

def time_loader():
    list(torch.utils.data.DataLoader(net.Items(), num_workers=1))
"""


def test_torchscript_compiled_code_and_loader_workers_are_traced(toy, monkeypatch):
    toy.suite(MODELS)
    usual = {"scale": 2, "shift": 2, "item": 2}
    for name in ("base", *usual):
        toy.write("net.py", MODEL.format(**usual | {name: 3}))
        toy.commit(name)
    monkeypatch.chdir(toy.path)
    bench = ["time_inference.*(eager|shifted)", "time_loader"]
    with Project(CommonOptions(python=sys.executable, bench=bench)) as own:
        base, *others = (own.side(own.entry, own.revision(name)) for name in ("base", *usual))
        cases = own.select(own.runner.discover(base))
        affected = [
            [c.params[:3:2] for c in cases if not own.impact().is_unchanged(c, other, base)]
            for other in others
        ]
    assert affected == [
        [("'scripted'", "'eager'")],
        [("'shifted'", "'eager'"), ("'shifted'", "'compile'")],
        [()],
    ]


def test_run_with_checks_measures_no_commit_that_changes_only_docs(toy):
    toy.checks = True
    for tag in ("v2", "v3"):
        edit_docs(toy, tag)
    assert "Measuring v1 " in toy.torchpace("run", "v1~1..v3", *HERE).text
    assert {row["status"] for (tag, _), row in exported(toy).items() if tag == "v3"} == {"carried"}


def test_run_carries_results_over_and_a_change_lands_on_its_commit(toy, page):
    edit_docs(toy, "v2")
    commit(toy, "v3", a=2.0)
    commit(toy, "v4", a=2.0, idle=1)
    commit(toy, "v5", a=2.0, b=3.0, idle=1)
    edit_docs(toy, "v6")
    done = toy.asv("run", "v1~1..v6")
    assert "8 of 12 results are carried over" in done.text
    assert "v3 against v2: 1 slower, 1 same" in done.text
    assert "v4 against" not in done.text and "Building v4" not in done.text

    rows, v3 = exported(toy), toy.git("rev-parse", "v3")
    measured = {key for key, row in rows.items() if row["status"] == "ok"}
    assert measured == {("v1", A), ("v1", B), ("v3", A), ("v5", B)}
    carried = [
        rows["v6", A][key] for key in ("status", "carried_from", "samples", "value", "relative")
    ]
    assert carried[:3] == ["carried", v3, ""]
    assert list(map(float, carried[3:])) == pytest.approx([2, 2], 1e-3)

    table = toy.asv("compare", "v2", "v4")
    assert "2.00" in next(line for line in table.out.splitlines() if line.startswith("| +"))
    assert "1 row unchanged" in table.text and "unpaired" not in table.text
    assert toy.asv("compare", "v2", "v6").out.count("| +") == 2

    toy.asv("publish")
    page.goto(f"{(toy.path / 'html' / 'index.html').as_uri()}#page=case&case={A}")
    page.locator(".chart .line").first.wait_for(state="attached")
    assert "3 commits, v4 to v6" in page.locator("tr", has_text="carried over from v3").inner_text()
    assert page.locator(".chart").first.locator(".carried").count() == 1
    assert page.locator(".chart").first.locator("circle.value").count() == 2
    assert "v3" in page.locator("section", has_text="Where it changed").inner_text()

    # A later run goes on from what is stored, and stock asv reads all of it.
    edit_docs(toy, "v7")
    assert "Measuring" not in toy.torchpace("run", "v7").text
    assert exported(toy)["v7", A]["carried_from"] == v3
    toy.configure(plugins=None, environment_type="virtualenv")
    assert toy.asv("compare", "v2", "v7").out.count("| +") == 2


def test_nothing_is_carried_from_a_failure_or_from_another_suite(toy):
    commit(toy, "v2", a="1 / 0")
    edit_docs(toy, "v3")
    toy.torchpace("run", "v1~1..v3", *HERE, code=3)
    assert [exported(toy)["v3", name]["status"] for name in (A, B)] == ["failed", "carried"]
    toy.git("rm", "-r", "--cached", "benchmarks")
    toy.write(".gitignore", "/results\n/benchmarks\n")
    commit(toy, "v4")
    toy.torchpace("run", "v4", *HERE)
    toy.suite(SUITE.replace("now = 0.0", "now = 5.0"))
    edit_docs(toy, "v5")
    toy.torchpace("run", "v5", *HERE)
    assert exported(toy)["v5", B]["status"] == "ok"


def test_asv_continuous_measures_what_changed(toy):
    commit(toy, "v2", a=2.0)
    done = toy.asv("continuous", "v1", "v2", code=1)
    assert "Unchanged, so not measured: 1 case" in done.text and B not in done.text
    edit_docs(toy, "v3")
    done = toy.asv("continuous", "v2", "v3")
    assert "NOT SIGNIFICANTLY CHANGED" in done.text and "Measuring" not in done.text
    assert exported(toy)["v3", A]["status"] == "carried"


def test_bisect_tries_only_the_commits_that_can_matter(toy):
    for step in range(1, 17):
        commit(toy, f"c{step}", a=2.0 if step >= 5 else 1.0, idle=step)
    report = toy.report("bisect", "v1", "c16", *HERE)
    assert [(one["tag"], one["good"]["label"]) for one in report["culprits"]] == [("c5", "c4")]
    assert report["comparisons"] == 2
    for step in range(17, 25):
        commit(toy, f"c{step}", a=3.0 if step >= 20 else 2.0, idle=step)
    report = toy.report("bisect", "v1", "c24", *HERE)
    assert [one["tag"] for one in report["culprits"]] == ["c5", "c20"]
    assert "Greatest regression found" in toy.asv("find", "v1..c24", "time_call").text
