"""What worked in a release goes on working. All of fixtures/f9ff8b1 was written by that release."""

import json
import math
import shutil
from pathlib import Path

import pytest
import released
from projects import ROOT, A, add_wheel, snapshot

from torchpace.analysis.changes import ChangeFinder
from torchpace.analysis.history import CaseHistory, RawValue, curve_of
from torchpace.analysis.relative import relative_series
from torchpace.analysis.verdicts import DecisionRule
from torchpace.cli.app import app
from torchpace.config.settings import Settings
from torchpace.protocol.metrics import MEMORY
from torchpace.worker.sources import adapter_for

RELEASE = Path(__file__).parent / "fixtures" / "f9ff8b1"
SURFACE = json.loads((RELEASE / "surface.json").read_text())


@pytest.fixture
def stored(releases):
    """The same three releases, with the suite and the results as they were then."""
    for name in ("benchmarks", "results"):
        shutil.copytree(RELEASE / name, releases.path / name, dirs_exist_ok=True)
    return releases


def test_commands_keep_their_arguments_and_options_and_need_no_new_one():
    now = released.commands(app)
    for name, parameters in SURFACE["commands"].items():
        for one, (*form, is_required) in parameters.items():
            assert now[name][one] in ([*form, is_required], [*form, False]), (name, one)
        added = now[name].keys() - parameters.keys()
        assert not [one for one in added if now[name][one][2] or one.startswith("argument")]


def test_settings_keep_their_names():
    assert set(SURFACE["settings"]) <= Settings.model_fields.keys()


def test_bench_keeps_its_names_methods_fields_and_values():
    now = released.bench_names()
    for name, members in SURFACE["bench"].items():
        assert [member for member in now[name] if member in members] == members, name


@pytest.mark.parametrize(
    ("command", "code"),
    [("compare 1.1.0 2.0.0 -b Toy", 1), ("bisect 1.0.0 2.0.0 -b track_size", 0)],
)
def test_reports_keep_their_keys_verdicts_and_exit_codes(stored, command, code):
    then = json.loads((RELEASE / f"{command.split()[0]}.json").read_text())
    now = stored.report(*command.split(), "--budget=1s", code=code)
    assert released.keys(then) <= released.keys(now)
    assert (now["format"], now["before"], now["after"]) == (1, then["before"], then["after"])
    assert [case["verdict"] for case in now["cases"]] == [case["verdict"] for case in then["cases"]]
    for found, known in zip(now.get("culprits", []), then.get("culprits", []), strict=True):
        assert known.items() <= found.items()


def test_an_explanation_keeps_its_keys():
    from torchpace.analysis.comparison import Report

    then = (RELEASE / "explain.json").read_text()
    now = Report.model_validate_json(then).model_dump(mode="json")
    assert released.keys(json.loads(then)) <= released.keys(now)
    assert "cases.operators.sites.line" in released.keys(now)


@pytest.mark.smoke
def test_stored_results_export_as_they_did_and_are_not_rewritten(stored):
    before = snapshot(stored.path / "results")
    now = map(json.loads, stored.torchpace("export", "--format=jsonl").out.splitlines())
    for row, line in zip(now, (RELEASE / "export.jsonl").read_text().splitlines(), strict=True):
        then = json.loads(line)
        assert {key: row[key] for key in then} == pytest.approx(then)
    assert snapshot(stored.path / "results") == before


@pytest.mark.smoke
def test_stored_results_reach_the_dashboard_asv_and_the_next_run(stored):
    stored.torchpace("publish")
    page = (stored.path / "html" / "torchpace" / "data.js").read_text()
    assert all(text in page for text in ("aten::sort", "no such layer", "track_skipped"))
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


def test_a_new_revision_joins_the_stored_series_through_one_anchor(stored):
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
    finder = ChangeFinder(history, curve, dict.fromkeys(raw, rule), {})
    assert len(finder.along(list(raw), ["new"])) == (verdict == "slower")
    assert finder.verdicts["old", "new"].verdict == verdict
