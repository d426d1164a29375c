"""What worked in a release goes on working. Each release wrote its own folder of fixtures."""

import json
import math
import shutil
from pathlib import Path

import golden
import pytest
import released
from projects import ROOT, A, add_wheel, snapshot
from visits import PAGES, visit

from torchpace.history.case_history import CaseHistory, RawValue, curve_of
from torchpace.history.changes import ChangeFinder
from torchpace.history.relative_series import relative_series
from torchpace.protocol.metrics import MEMORY
from torchpace.stats.verdicts import DecisionRule
from torchpace.worker.adapters import adapter_for

pytestmark = pytest.mark.in_process

FIXTURES = Path(__file__).parent / "fixtures"
FIRST, SECOND = RELEASES = [FIXTURES / "f9ff8b1", FIXTURES / "9bf2e6e"]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def frozen(release, name):
    return json.loads((release / f"{name}.json").read_text())


def restore(workspace, release):
    """The same three releases of toy, with the suite and the results as they were then."""
    for name in ("benchmarks", "results"):
        shutil.copytree(release / name, workspace.path / name, dirs_exist_ok=True)
    if (release / "results" / "benchmarks.programs").exists():
        workspace.settings(**released.PROGRAMS)
    return workspace


@pytest.fixture
def stored(releases, release):
    return restore(releases, release)


@each_release
def test_commands_keep_their_arguments_and_options_and_need_no_new_one(release):
    now = released.surface()["commands"]
    for name, parameters in frozen(release, "surface")["commands"].items():
        for one, (*form, is_required) in parameters.items():
            assert now[name][one] in ([*form, is_required], [*form, False]), (name, one)
        added = now[name].keys() - parameters.keys()
        assert not [one for one in added if now[name][one][2] or one.startswith("argument")]


@each_release
def test_settings_keep_their_names(release):
    assert set(frozen(release, "surface")["settings"]) <= set(released.surface()["settings"])


@pytest.mark.parametrize(
    ("release", "module"), [(FIRST, "bench"), (SECOND, "bench"), (SECOND, "python")]
)
def test_python_keeps_its_names_parameters_methods_fields_and_values(release, module):
    now = released.surface()[module]
    for name, members in frozen(release, "surface")[module].items():
        assert [member for member in now[name] if member in members] == members, name


@pytest.mark.parametrize("name", released.SCRIPTED)
def test_reports_keep_their_keys_verdicts_and_exit_codes(releases, name):
    shutil.copytree(SECOND / "benchmarks", releases.path / "benchmarks", dirs_exist_ok=True)
    released.add_environments(releases)
    arguments, code = released.SCRIPTED[name]
    now = releases.report(*arguments, code=code)

    def decisions(report):
        kept = report["cases"][: released.KEPT_CASES]
        cases = [(case["name"], case["verdict"], case.get("place")) for case in kept]
        ends = [(report[end]["label"], report[end]["commit"]) for end in ("before", "after")]
        return report["format"], ends, cases

    for release in RELEASES if (FIRST / f"{name}.json").exists() else [SECOND]:
        then = frozen(release, name)
        assert released.keys(then) <= released.keys(now)
        assert decisions(then) == decisions(now)
        assert then["after"]["packages"].items() <= now["after"]["packages"].items()
        for found, known in zip(now.get("culprits", []), then.get("culprits", []), strict=True):
            assert known.items() <= found.items()


@pytest.mark.parametrize(
    ("release", "name", "key"),
    [
        (FIRST, "explain", "cases.operators.sites.line"),
        (SECOND, "explain", "cases.operators.sites.line"),
        (SECOND, "script", "cases.steps"),
    ],
)
def test_reports_of_real_torch_are_read_and_written_with_all_their_keys(release, name, key):
    from torchpace.stats.comparison import Report

    then = frozen(release, name)
    now = Report.model_validate(then).model_dump(mode="json")
    assert key in released.keys(then) <= released.keys(now)


def test_the_seeded_simulation_takes_the_same_pairs_to_the_same_verdicts():
    assert golden.decisions() == frozen(SECOND, "simulation")


@pytest.mark.smoke
@each_release
def test_stored_results_export_as_they_did_and_are_not_rewritten(stored, release):
    before = snapshot(stored.path / "results")
    now = map(json.loads, stored.torchpace(*released.EXPORT).out.splitlines())
    for row, line in zip(now, (release / "export.jsonl").read_text().splitlines(), strict=True):
        then = json.loads(line)
        assert {key: row[key] for key in then} == pytest.approx(then)
    assert snapshot(stored.path / "results") == before


@pytest.mark.xdist_group("browser")
@each_release
def test_stored_results_open_on_every_page_of_the_dashboard(stored, release, page):
    stored.torchpace("publish")
    shown = ""
    for name in PAGES:
        visit(page, stored.path / "html", f"page={name}")
        shown += page.locator("main").text_content()
    expected = ["3.0× more memory", "aten::sort at benchmarks/more.py", "no such layer", "NaN"]
    if release == SECOND:
        expected += ["1 case of op1", "hello", "2.000× the speed of eager"]
    assert [text for text in expected if text not in shown] == []


@pytest.mark.smoke
@each_release
def test_stored_results_reach_asv_and_the_next_run(stored):
    assert f"{A} " in stored.asv("compare", "1.1.0", "2.0.0").out
    done = stored.torchpace("run", "ALL", "-b", "Toy")
    assert "Keeping 6 stored results" in done.err
    assert "v2.0.0 against v1.1.0: 1 slower, 1 same" in done.out


def test_the_bundled_suite_continues_its_recorded_series():
    recorded = json.loads((ROOT / "results" / "benchmarks.json").read_text())
    now = {
        one["name"]: one for one in adapter_for("asv_suite", str(ROOT / "benchmarks")).discover()
    }
    for name in recorded.keys() - {"version"}:
        assert [now[name][key] for key in ("version", "unit")] == [
            *(recorded[name][key] for key in ("version", "unit"))
        ]


def test_a_new_revision_joins_the_stored_series_through_one_anchor(releases):
    stored = restore(releases, FIRST)
    listed = json.loads((stored.path / "releases.json").read_text())
    listed["releases"].append({"version": "2.1.0", "date": "2024-01-04"})
    stored.write("releases.json", json.dumps(listed))
    index = Path(stored.config["torchpace"]["index"].removeprefix("file://"))
    add_wheel(index, "toy", "2.1.0", {"toy.py": "COST = dict(a=3, b=1)"})
    stored.torchpace("run", "2.1.0", "-b", A)
    rows = stored.torchpace("export", "--format=jsonl", "-b", A).out.splitlines()
    rows = list(map(json.loads, rows))
    assert [row["relative"] for row in rows] == pytest.approx([1, 1, 3, 3], rel=0.001)
    assert [row["statistic"] for row in rows] == [None, None, None, "mean"]
    assert len(stored.notes(stored.result_files()[-1]).cases[A].paired.levels) == 2
    stored.torchpace("publish")
    assert r"\"newMethod\":[3]" in (stored.path / "html" / "torchpace" / "data.js").read_text()


@pytest.mark.parametrize(("counted_again", "verdict"), [(1000, "same"), (500, "slower")])
def test_a_training_steps_memory_has_no_step_where_the_gradients_came_in(counted_again, verdict):
    levels = {"old": [math.log(counted_again)] * 3, "new": [math.log(1000)] * 3}
    raw = {"old": RawValue(10, scale="less the gradients"), "new": RawValue(1000, rotation="r")}
    history, rule = CaseHistory(raw, {"r": levels}), DecisionRule(0.05, 1, MEMORY)
    curve = curve_of(history, relative_series([levels], list(raw)), rule)
    finder = ChangeFinder(history, curve, dict.fromkeys(raw, rule))
    finder.judge_along(list(raw), 1)
    assert len(finder.along(list(raw), ["new"])) == (verdict == "slower")
    assert finder.verdicts["old", "new"].verdict == verdict
