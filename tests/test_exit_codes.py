"""Ways in which a regression could pass a gate, or a crash pass for one."""

import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from projects import SUITE, A, B
from visits import visit

from torchpace.cli import app
from torchpace.plan.selection import select
from torchpace.processes.server_pool import ForkServerPool, RestartPolicy
from torchpace.processes.target import AdapterSpec
from torchpace.worker.adapters import adapter_for

pytestmark = pytest.mark.in_process

FAST = "--budget=1s"
DIRECTIONS = """
import toy

def track_rate(): return toy.COST["a"]
track_rate.unit = "tokens/min"

def track_errors(): return toy.COST["a"]
track_errors.unit, track_errors.higher_is_better = "errors/s", False

def track_score(): return toy.COST["a"]

class Quality:
    higher_is_better = True
    def track_accuracy(self): return toy.COST["a"]
"""


@pytest.mark.xdist_group("browser")
def test_the_gate_bisect_and_the_dashboard_agree_on_which_way_is_worse(project, page):
    project.suite(DIRECTIONS)
    project.settings(higher_is_better={"score": True})
    project.commit("old"), project.costs("new", a=0.5)
    worse = {"suite.track_rate", "suite.track_score", "suite.Quality.track_accuracy"}
    cases = project.cases("compare", "old", "new", code=1)
    assert {name for name in cases if cases[name]["verdict"] == "slower"} == worse
    assert cases["suite.track_errors"]["verdict"] == "faster"
    culprits = project.report("bisect", "old", "new")["culprits"]
    assert {one["case"] for one in culprits if one["verdict"] == "slower"} == worse
    project.torchpace("run", "old", "new")
    project.asv("run", "-b", "just-discover")  # which drops a class's attribute
    project.torchpace("publish")
    visit(page, project.path / "html")
    expect(page.locator(".answer")).to_contain_text("3 worse and 1 better")


OLD_CODE = {
    "library": "class Net:\n    def __init__(self): pass\ndef run(): return 1\nCONFIG = None",
    "crashes": "import json\njson.no_such_name",
    "needs": "import a_missing_dependency",
    "inner": "import library\ndef run(): return library.later()",
    "passes": "import library\ndef run(): return library.run(fast=True)",
}
NEW_LIBRARY = """
class Net:
    def __init__(self, width=1): pass
    def generate(self): return 1
def run(fast=False): return 1
later = run
class CONFIG: size = 1
"""
LACKING = {
    "module": "import novel",
    "name": "from library import later",
    "attribute": "library.later()",
    "method": "library.Net().generate()",
    "keyword": "library.Net(width=2)",
    "argument": "library.run(True)",
}
BROKEN = {
    "on_import": "import crashes",
    "dependency": "import needs",
    "inside": "import inner; inner.run()",
    "inner_call": "import passes; passes.run()",
    "none": "library.CONFIG.size",
    "not_its_own": "library.CONFIG or __import__('json').no_such_name",
}


@pytest.mark.processes
def test_only_a_name_that_the_older_code_lacks_is_skipped(project):
    functions = (
        f"def track_{n}():\n    {line}\n    return 1\n" for n, line in (LACKING | BROKEN).items()
    )
    project.suite("import library\n" + "".join(functions))
    for name, text in OLD_CODE.items():
        project.write(f"{name}.py", text)
    project.commit("old")
    project.write("library.py", NEW_LIBRARY)
    for name in ("crashes", "needs", "novel"):
        project.write(f"{name}.py", "")
    for options in ([], ["--python", sys.executable]):
        cases = project.cases("compare", "old", *options, code=3)
        verdicts = {name.removeprefix("suite.track_"): c["verdict"] for name, c in cases.items()}
        assert verdicts == dict.fromkeys(LACKING, "skipped") | dict.fromkeys(BROKEN, "failed")
        assert "has no attribute 'no_such_name'" in cases["suite.track_on_import"]["reason"]


def test_a_case_that_only_the_newer_side_skips_fails_the_gate(project):
    skipping = "if not toy.COST[model]: raise NotImplementedError('gone')"
    project.suite(
        SUITE.replace("pass", skipping) + "def track_b(): return toy.COST['b'] or 1e999 * 0"
    )
    project.costs(a=1, b=0)
    cases = project.cases(
        "compare",
        "HEAD~1",
        "HEAD",
        FAST,
        "--markdown",
        "report.md",
        "--junit",
        "report.xml",
        code=3,
    )
    assert (project.path / "report.xml").read_text().count("<error") == 2
    assert [name for name in cases if cases[name]["newly_skipped"]] == [B, "suite.track_b"]
    for text in (project.last.out, (project.path / "report.md").read_text()):
        lines = list(filter(None, text.splitlines()))
        assert all("No longer measured: suite." in line for line in lines[1:3])
        assert "gone" in lines[1] and "NaN" in lines[2]
    assert "No longer" not in project.torchpace("compare", "HEAD", "HEAD~1", FAST).out
    assert f"No longer measured: {B}" in project.asv("continuous", "HEAD~", "HEAD", code=3).text


@pytest.mark.parametrize(
    ("thresholds", "code"), [({}, 0), ({"suite": "5%"}, 0), ({"track_operators": "5%"}, 1)]
)
def test_a_count_of_operators_fails_the_gate_only_if_the_config_asks(project, thresholds, code):
    project.suite(
        "import toy\ndef track_operators(): return toy.COST['a']\n"
        "track_operators.unit = 'operators'"
    )
    project.settings(thresholds=thresholds)
    project.costs(a=2)
    (case,) = project.report("compare", "HEAD~", "HEAD", code=code)["cases"]
    assert (case["verdict"], case["gates"]) == ("slower", bool(code))
    assert "| + " in project.asv("continuous", "HEAD~", "HEAD", code=code).out


@pytest.mark.parametrize("name", ["Pipfile.lock", "conda-lock.yml"])
def test_a_change_to_a_lock_file_that_is_not_read_is_refused(project, name):
    project.write(name, "{}")
    project.commit()
    project.torchpace("compare", "HEAD~", "--junit", "report.xml", code=2)
    assert f'<error message="failed; {name} differs' in (project.path / "report.xml").read_text()
    assert f"{name} differs between" in project.asv("continuous", "HEAD~", "HEAD", code=2).text
    project.write("requirements.txt", "# exported from it")
    project.torchpace("compare", "HEAD~", code=2)
    project.write("requirements.txt", "pympler")
    project.torchpace("compare", "HEAD~", "-b", A)


FIRST_CALL = """
import toy
class Clock:
    now, calls = 0.0, 0
class Cold:
    timer, warmup_time = staticmethod(lambda: Clock.now), 0
    {}
    def time_call(self):
        Clock.now += 1 if Clock.calls else toy.COST["a"]
        Clock.calls += 1
"""


@pytest.mark.processes
def test_a_benchmark_of_one_call_without_a_warm_up_times_the_first(project):
    project.suite(FIRST_CALL.format("number = repeat = 1"))
    project.costs(a=5)
    (case,) = project.report("compare", "HEAD~1", "HEAD", code=1)["cases"]
    assert (case["before"], case["after"], case["verdict"]) == (1, 5, "slower")


@pytest.mark.parametrize(
    ("attributes", "calls"),
    [
        ("number, repeat = 1, (1, 1, 60)", 1),
        ("number, repeat = 3, 1", 3),
        ("number, repeat = 1, 2", 2),
        ("repeat, setup = 1, lambda self: None", 1),
        ("number, repeat = 1, 5", 0),
        ("repeat = 1", 0),
        ("number, repeat, warmup_time = 1, 1, 0.1", 0),
    ],
)
def test_the_first_call_counts_where_it_is_part_of_asvs_result(
    attributes, calls, tmp_path, monkeypatch
):
    suite = tmp_path / f"suite_{tmp_path.name}"
    suite.mkdir()
    (suite / "__init__.py").write_text(FIRST_CALL.format(attributes).replace("import toy", ""))
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    adapter = adapter_for("asv_suite", str(suite))
    assert adapter.discover()[0].get("one_shot", False) == bool(calls)
    assert adapter.open("Cold.time_call", []).first_calls == calls


@pytest.mark.parametrize("error", [KeyError("x"), MemoryError(), SystemExit(1), SystemExit("no")])
def test_a_crash_exits_3_without_a_traceback(error, monkeypatch, capsys, tmp_path):
    def crash(**options):
        raise error

    monkeypatch.setattr(app, "app", crash)
    monkeypatch.setattr(app, "show_log", lambda: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(SystemExit) as ending:
        app.main()
    said = capsys.readouterr().err
    assert ending.value.code == 3 and said.startswith("error: ") and "Traceback" not in said
    for log in [] if isinstance(error, SystemExit) else [next(tmp_path.iterdir())]:
        assert str(log) in said and "in crash" in log.read_text()


@pytest.mark.processes
def test_an_end_that_fails_once_does_not_make_a_commit_in_between_look_broken(project):
    flag = project.path / "fail"
    trouble = f"""import os
        if toy.COST.get("middle"): open({str(flag)!r} + ".seen", "w").close()
        elif os.path.exists({str(flag)!r} + ".seen") and not os.path.exists({str(flag)!r}):
            open({str(flag)!r}, "w").close(); raise OSError("once")"""
    project.suite(SUITE.replace("pass", trouble))
    project.commit("good")
    culprit = project.costs(a=2, middle=True)
    project.costs(a=2)
    report = project.report("bisect", "good", "main", "-b", A, FAST)
    assert flag.exists() and report["broken"] == {}
    assert [one["suspects"] for one in report["culprits"]] == [[culprit]]


def test_sizes_of_ones_own_are_all_in_the_default_preset():
    def selected(*sizes):
        marker = {"whole_axes": {"size": 2}, "for_compilers": False}
        axes = {"param_names": ["size"], "params": [list(map(repr, sizes))]}
        return len(
            select([{"name": "time_x", "type": "time", "torchpace": marker, **axes}], [], {})
        )

    assert (selected("tiny", "large"), selected("small", "full")) == (2, 1)


def test_a_side_that_joins_later_gets_the_hash_seed_of_the_others(monkeypatch):
    def server(target, source, variables, steady):
        idle = dict.fromkeys(("close", "wait_until_ready"), lambda: None)
        return SimpleNamespace(usable=True, obstacle=None, seed=variables["PYTHONHASHSEED"], **idle)

    monkeypatch.setattr("torchpace.processes.server_pool.ForkServer", server)
    pools = [ForkServerPool(None, AdapterSpec("asv_suite", None), True) for _ in range(3)]
    restarts, seen = RestartPolicy(), set()
    for active, new_servers in ((2, True), (2, True), (3, False), (2, True), (3, False), (3, True)):
        restarts.before_pair(pools[:active], new_servers)
        for turn in range(3):
            pools[0].get(turn).usable = turn != 1
            (seed,) = {pool.get(turn).seed for pool in pools[:active]}
            seen.add(seed)
    assert len(seen) > 2
