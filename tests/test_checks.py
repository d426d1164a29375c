"""The checks of a plain asv suite: growth, peak memory and imports."""

import collections
import functools
import gc
import itertools
import json
import math
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from visits import visit

from torchpace._util.errors import TorchpaceError
from torchpace.actions.two_sides import ungate_shifted_start_up
from torchpace.config.settings import parse_settings
from torchpace.plan.check_choice import applies, threshold_of, usual_checks
from torchpace.plan.planner import Planner
from torchpace.plan.request import CommonOptions
from torchpace.plan.selection import by_pattern, select
from torchpace.protocol.cases import cases_of
from torchpace.protocol.checks import CHECKS
from torchpace.stats.comparison import Comparison, judge
from torchpace.stats.samples import SideSamples
from torchpace.stats.verdicts import DecisionRule
from torchpace.worker import memory_checks

SUITE = """
import toy

class Clock:
    now = 0.0

class Calls:
    timer, warmup_time = staticmethod(lambda: Clock.now), 0.001

    def setup(self):
        self.model = toy.Model()

    def time_call(self):
        self.model()
        Clock.now += 1
"""
TOY = """
import collections, time
{top}
class Model:
    def __init__(self):
        self.kept = collections.deque(maxlen={limit})

    def __call__(self):
        {call}
"""
FAST = "--budget=4s"
OBJECTS, RESIDENT = "suite.Calls.growth_objects_call", "suite.Calls.growth_resident_call"
FLOATS = "self.kept.extend(i + 0.5 for i in range(50))"


@pytest.fixture
def checked(project):
    def change(tag=None, top="", limit=None, call="pass"):
        project.write("toy.py", TOY.format(top=top, limit=limit, call=call))
        return project.commit(tag)

    project.checks, project.change = True, change
    project.suite(SUITE)
    change("base")
    return project


def with_verdict(cases, verdict):
    return [name for name, case in cases.items() if case["verdict"] == verdict]


@pytest.mark.smoke
def test_a_leak_in_what_setup_builds_anew_fails_the_gate_and_its_line_is_named(checked):
    checked.change(call=FLOATS)
    cases = checked.cases("compare", "base", "--explain", FAST, code=1)
    assert with_verdict(cases, "slower") == [OBJECTS, RESIDENT]
    leak = cases[OBJECTS]
    assert (leak["before"], leak["after"]) == (0, pytest.approx(50, abs=1))
    assert (leak["unit"], leak["check"], leak["ratio"]) == ("objects/call", "growth_objects", None)
    assert leak["cause"] == "Python objects, made at toy.py:9 (all of the change)"
    assert (
        "No change in 3 checks: growth (1), resident memory (1), start-up (1)" in checked.last.out
    )
    assert "growth_tensors" not in checked.last.out and "need a ModelBenchmark" in checked.last.out


def test_a_leak_of_large_blocks_is_growth_and_no_higher_peak(checked):
    checked.change(call="self.kept.append(b'x' * (100_000 + len(self.kept) % 2))")
    cases = checked.cases("compare", "base", FAST, code=1)
    assert set(with_verdict(cases, "slower")) - {OBJECTS} == {RESIDENT}
    assert cases[RESIDENT]["after"] == pytest.approx(100_000, rel=0.05)


def test_a_leak_that_is_small_in_each_call_counts_by_the_second_also_in_asv_continuous(checked):
    checked.change("leak", call="self.kept.append(len(self.kept) + 0.5)")
    checked.settings(budget="1s", checks={"startup": False})
    done = checked.asv("continuous", "base", "leak", code=1)
    assert re.search(rf"slower +0 +1(\.0\d*)? +{OBJECTS}", done.out)


def test_a_leak_in_a_child_process_counts(checked):
    child = "kept = [b'x' * 100_000 * len(line) * (print(flush=True) or 1) for line in open(0)]"
    words = f"[sys.executable, '-c', {child!r}], bufsize=0, stdin=-1, stdout=-1"
    top = "import functools, subprocess, sys\n"
    top += f"child = functools.cache(lambda: subprocess.Popen({words}))"
    checked.change(top=top, call="child().stdin.write(b'\\n'), child().stdout.readline()")
    cases = checked.cases("compare", "base", "-b", RESIDENT, "--budget=1s", code=1)
    assert cases[RESIDENT]["after"] == pytest.approx(100_000, rel=0.1)


@pytest.mark.parametrize(("most", "kept"), [(20_000, 0), (10**7, 1), (None, 1)])
def test_a_cache_that_is_slow_to_fill_is_no_leak_if_it_stays_small(most, kept, monkeypatch):
    clock, keys = itertools.count(), itertools.count()
    monkeypatch.setattr(
        memory_checks,
        "time",
        SimpleNamespace(perf_counter=lambda: next(clock) / 1e4, process_time=int),
    )
    monkeypatch.setattr(memory_checks.layout, "release_free_memory", int)
    monkeypatch.setattr(memory_checks.memory, "new_tensor_bytes", int)
    monkeypatch.setattr(
        memory_checks.memory, "resident_bytes", lambda _: 500 * cached.cache_info().currsize
    )
    cached = functools.lru_cache(most)(lambda key: [key + 0.5 for _ in range(10)])
    recent = collections.deque(maxlen=20_000)
    found = memory_checks.GrowthWatch(lambda: recent.append(cached(next(keys)))).read(
        True, 0.1, 10**9
    )
    gc.freeze()
    assert bool(found["values"]["growth_objects"]) == kept


def test_a_cache_that_fills_and_what_lies_under_the_floors_pass(checked):
    top = "time.sleep(0.003); TABLE = b'x' * 4000"
    checked.change(top=top, limit=50 * 2000, call=FLOATS)
    report = checked.report("compare", "base", FAST)
    assert {case["verdict"] for case in report["cases"]} == {"same"}
    assert [case["after"] for case in report["cases"] if "growth" in case["name"]] == [0, 0, 0]
    assert report["geometric_mean"] == 1


def test_a_higher_peak_and_a_slower_import_are_explained(checked):
    checked.write("heavy.py", "import time\ntime.sleep(0.3)")
    checked.change(top="import heavy; TABLE = b'x' * 50_000_000")
    cases = checked.cases("explain", "base", FAST)
    assert with_verdict(cases, "slower") == ["suite.Calls.resident_peak_call", "import_suite"]
    peak = cases["suite.Calls.resident_peak_call"]
    assert peak["after"] - peak["before"] == pytest.approx(5e7, rel=0.1)
    assert peak["cause"].startswith("Python objects, made at toy.py:3")
    assert cases["import_suite"]["cause"].startswith("heavy, imported at toy.py:3")
    assert "+50.0 MB  Python objects" in checked.last.out


@pytest.mark.parametrize(
    ("trouble", "verdict"), [("raise ValueError", "same"), ("__import__('os').abort()", "skipped")]
)
def test_a_call_that_needs_its_setup_does_not_fail(checked, trouble, verdict):
    checked.change("once", call=f"self.kept.append(1)\n        if len(self.kept) > 1: {trouble}")
    checked.settings(checks={"startup": False})
    cases = checked.cases("compare", "once", "once", FAST)
    assert (cases["suite.Calls.time_call"]["verdict"], cases[OBJECTS]["verdict"]) == (
        "same",
        verdict,
    )
    assert "import_suite" not in cases and "start-up: turned off" in checked.last.out


def test_a_pattern_takes_checks_only_if_it_names_them_or_they_are_asked_for(checked):
    checked.change(call=FLOATS)
    assert list(checked.cases("compare", "base", "-b", "Calls", FAST)) == ["suite.Calls.time_call"]
    assert "with -b, they take --checks" in checked.last.out
    assert list(checked.cases("compare", "base", "-b", OBJECTS, FAST, code=1)) == [OBJECTS]
    checked.settings(checks={"startup": False})
    assert OBJECTS in checked.cases("compare", "base", "-b", "Calls", "--checks", FAST, code=1)


@pytest.mark.parametrize(
    ("held", "verdict"),
    [("mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)", "same"), ("file.read()", "slower")],
)
def test_resident_memory_leaves_out_mapped_files(checked, tmp_path, held, verdict):
    (path := tmp_path / "library").write_bytes(b"1" * 60_000_000)
    top = f"import mmap\nfile = open({str(path)!r}, 'rb')\nHELD = {held}"
    checked.change(top=top, call="HELD[::4096]")
    (case,) = checked.cases(
        "compare", "base", "-b", "resident_peak", FAST, code=int(verdict == "slower")
    ).values()
    assert (case["verdict"], case["method"]["statistic"]) == (verdict, "anonymous")


def test_the_checks_of_a_failed_case_are_left_out(checked):
    checked.change(call="raise ValueError")
    assert list(checked.cases("compare", "base", FAST, code=3)) == ["suite.Calls.time_call"]


@pytest.mark.xdist_group("browser")
def test_a_leak_is_bisected_stored_exported_and_published(checked, page):
    commits = [checked.change(top=f"N = {n}", call=FLOATS if n else "pass") for n in range(3)]
    (culprit,) = checked.report("bisect", "base", "main", "-b", "growth_objects", FAST)["culprits"]
    assert (culprit["commit"], culprit["verdict"]) == (commits[1], "slower")

    assert OBJECTS in checked.torchpace("run", "base", "main", FAST).out
    assert "Measuring" not in checked.torchpace("run", "base", "main").err
    checked.asv("run", "-b", "just-discover")  # writes benchmarks.json anew
    rows = checked.torchpace("export", "--format=jsonl", "-b", OBJECTS).out.splitlines()
    assert [json.loads(row)["value"] for row in rows] == pytest.approx([0, 50], abs=1)
    assert "growth" not in checked.asv("compare", "base", "main").out
    checked.torchpace("publish")
    visit(page, checked.path / "html")
    expect(page.locator("h2").first).to_contain_text("2 regressions")
    (change := page.locator(".change", has_text="objects")).locator("summary").click()
    expect(change).to_contain_text("From 0 objects/call in base to 50")


@pytest.mark.parametrize(
    ("check", "before", "after", "verdict"),
    [
        ("first_call", 0.001, 0.004, "same"),
        ("first_call", 0.001, 0.08, "slower"),
        ("first_call", 10, 11, "same"),
        ("first_call", 10, 5, "faster"),
        ("import", 0, 1.5, "slower"),
        ("resident_built", 3e7, 3e7 + 4000, "same"),
        ("resident_built", 3e8, 4e8, "slower"),
        ("growth_tensors", 0, 600, "same"),
        ("growth_tensors", 2**18, 0, "faster"),
    ],
)
def test_a_check_must_pass_both_its_floor_and_its_threshold(check, before, after, verdict):
    metric = CHECKS[check].metric
    noise = [1, 1.03, 0.98, 1.01, 0.97, 1.02]
    sides = [[before * n for n in noise], [after * n for n in reversed(noise)]]
    rule = DecisionRule(max(0.05, metric.least_threshold), 20, metric)
    samples = (SideSamples(values=v, log_times=[math.log(x or 1e-12) for x in v]) for v in sides)
    found = judge(*samples, rule, timed=False)
    assert found.verdict == verdict
    assert found.low < after / before < found.high if before and after else found.ratio is None


def models(*methods):
    axes = {"param_names": ["model", "device"], "params": [["'net'"], ["'cpu'", "'cuda'"]]}
    marker = {"torchpace": {"whole_axes": {}, "for_compilers": False}}
    return [{"name": f"m.M.{name}", "type": "time", **axes, **marker} for name in methods]


def test_a_model_is_started_once_and_its_training_step_stands_for_both_its_halves():
    suite = models("time_forward", "time_backward", "time_inference", "time_train_step")
    names = [case.name for case in usual_checks(select(suite, [], {}), has_gpu=False)]
    assert not [name for name in names if "ward" in name or "build_train" in name]
    assert "m.M.growth_gpu_train_step('net', 'cuda')" in names
    assert [name for name in names if "thread" in name] == ["m.M.threads_inference('net', 'cpu')"]
    assert not [name for name in names if "gpu" in name and "'cpu'" in name]


def test_checks_that_are_selected_by_name_fit_the_chosen_device():
    def selected(pattern, device):
        planner = Planner(parse_settings({}), CommonOptions(bench=[pattern], device=device))
        return {case.check.name for case in planner.select(models("time_inference"))}

    assert selected("growth", "cuda") - selected("growth", "cpu") == {"growth_gpu"}
    with pytest.raises(TorchpaceError, match="No selected check is made on cuda"):
        selected("threads", "cuda")


def test_a_threshold_for_a_model_leaves_the_wider_ones_of_its_checks():
    cases = list(cases_of(*models("time_inference")))[:1]
    checks = {case.check.name: case for case in usual_checks(cases, has_gpu=False)}
    matched = by_pattern({"build_": 0.01, "'net'": 0.03}, [*cases, *checks.values()])
    found = [
        threshold_of(checks[n], matched, 0.05) for n in ("build", "first_call", "resident_built")
    ]
    assert found == [0.01, 0.2, 0.03]


@pytest.mark.parametrize(
    ("checks", "message"),
    [({"thread": False}, "Did you mean 'threads'"), (["growth"], "must be false, or an object")],
)
def test_a_wrong_setting_of_checks_names_its_remedy(checks, message):
    with pytest.raises(TorchpaceError, match=message):
        parse_settings({"checks": checks})


def test_an_import_is_checked_beside_a_module_that_the_baseline_lacks(checked):
    checked.write("benchmarks/new.py", "from toy import NEW\nimport time\ntime.sleep(0.5)")
    checked.change(top="NEW = time.sleep(0.25)")
    (case,) = checked.report("compare", "base", "-b", "import_suite", FAST, code=1)["cases"]
    assert 0.2 < case["after"] - case["before"] < 0.6


def test_without_growth_a_benchmark_is_never_called_without_its_setup(checked):
    checked.settings(checks={"growth": False, "startup": False})
    checked.change(
        "once",
        top="import os",
        call="self.kept.append(1); self.kept[-1] == len(self.kept) or os.abort()",
    )
    cases = checked.cases("compare", "base", "once", FAST)
    assert cases["suite.Calls.resident_peak_call"]["verdict"] == "same"
    checked.settings(checks={"startup": False})
    done = checked.torchpace("compare", "base", "once", FAST)
    assert f"No longer measured: {OBJECTS} (once: further calls" in done.text


def test_a_pass_that_is_skipped_hands_its_checks_to_the_next():
    described = {"type": "time", "params": [], "param_names": [], "torchpace": {}}
    names = ("inference", "train_step", "forward", "backward")
    passes = [next(cases_of({**described, "name": f"M.time_{name}"})) for name in names]
    cases = [*passes, *usual_checks(passes, False, fallbacks=True)]

    def checked(*skipped):
        has_number = {case: not case.name.endswith(skipped) for case in passes}.get
        checks = [case for case in cases if case.check and applies(case, passes, has_number)]
        return [c.name for c in checks if c.check.name in ("growth_tensors", "build")]

    assert checked() == [
        "M.growth_tensors_inference",
        "M.build_inference",
        "M.growth_tensors_train_step",
    ]
    assert checked("inference", "step") == [
        *("M.growth_tensors_forward", "M.build_forward", "M.growth_tensors_backward")
    ]


@pytest.mark.parametrize(
    ("changes", "gates"),
    [
        ({"import_suite": -0.4, "M.first_call_x(1)": 0.42}, False),
        ({"import_suite": 0.4, "M.import_x(1)": -0.4}, False),
        ({"import_suite": 0.4, "M.import_x(1)": -0.4, "M.import_x(2)": 0}, True),
        ({"M.import_x(2)": -0.4, "M.build_x(1)": 0.4}, True),
        ({"import_suite": -0.2, "M.first_call_x(1)": 0.4}, True),
    ],
)
def test_time_that_only_moves_between_checks_of_start_up_passes(changes, gates):
    cases = [
        Comparison(
            name=name,
            check=name.removeprefix("M.").partition("_x")[0],
            verdict="slower" if change > 0 else "faster" if change else "same",
            threshold=0.1,
            before=1,
            after=1 + change,
        )
        for name, change in changes.items()
    ]
    ungate_shifted_start_up(cases)
    assert [case.gates for case in cases if case.verdict == "slower"] == [gates]
