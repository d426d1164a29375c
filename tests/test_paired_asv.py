"""asv's `run`, `compare`, `continuous` and `find` on a scripted machine that drifts."""

import json
import re
import shlex

import pytest
from projects import SUITE, A, B

from torchpace.history.asv_files import read_results
from torchpace.history.reading import read_histories
from torchpace.history.relative_series import relative_series
from torchpace.history.side_files import read_notes

pytestmark = pytest.mark.in_process

DRIFTING = SUITE.replace("toy.COST[model]", "toy.COST[model] * float(os.environ.get('DRIFT', 1))")
DRIFTING = f"import os\n{DRIFTING}"


def rows(done):
    """By case: the mark and the ratio."""
    lines = (line.split("|")[1:-1] for line in done.out.splitlines() if "time_call" in line)
    cells = (list(map(str.strip, line)) for line in lines if len(line) == 5)
    return {name: (mark, float(ratio.lstrip("~"))) for mark, _, _, ratio, name in cells}


@pytest.fixture
def history(project):
    """`a` gets 30% slower at v3, and `b` 20% faster at v4."""
    project.suite(DRIFTING)
    for tag, a, b in (("v1", 1, 1), ("v2", 1, 1), ("v3", 1.3, 1), ("v4", 1.3, 0.8)):
        project.costs(tag, a=a, b=b)
    return project


def measured(project):
    commits = [json.loads(path.read_text())["commit_hash"] for path in project.result_files()]
    return sorted(project.git("describe", "--tags", commit) for commit in commits)


def test_revisions_of_different_days_are_compared_through_those_that_link_them(history):
    for tag, drift in (("v1", 1), ("v2", 2), ("v3", 3), ("v4", 5)):
        history.asv("run", f"{tag}^!", env={"DRIFT": str(drift)})
    assert rows(history.asv("compare", "v1", "v2")) == {A: ("", 1), B: ("", 1)}
    done = history.asv("compare", "v2", "v4")
    assert rows(done) == {A: ("+", 1.3), B: ("-", 0.8)}
    assert "unpaired" not in done.err
    assert re.search(r"\| 2\.00\S*s +\| 2\.60\S*s +\| +1\.3", done.out)  # it took 6.5 s that day
    assert rows(history.asv("compare", "v4", "v2")) == {A: ("-", 0.77), B: ("+", 1.25)}

    assert rows(history.asv("compare", "v2", "v4", "--factor=1.27"))[B] == ("", 0.8)
    assert list(rows(history.asv("compare", "v1", "v3", "--only-changed"))) == [A]
    assert list(rows(history.asv("compare", "v4", "v2", "--sort=ratio"))) == [B, A]
    split = history.asv("compare", "v2", "v4", "--split").out
    assert re.search(r"improved:.*'b'.*got worse:.*'a'", split, re.DOTALL)

    history.settings(paired_asv=False)
    assert rows(history.asv("compare", "v1", "v2")) == {A: ("+", 2), B: ("+", 2)}


def test_unpaired_rows_are_named_and_the_suggested_command_settles_them(history):
    history.settings(paired_asv=False)
    history.asv("run", "v1^!", "-b", A)
    history.asv("run", "v2^!", "-b", A, env={"DRIFT": "2"})
    history.settings(paired_asv=True)
    history.asv("run", "v1^..v2", "-b", B)
    done = history.asv("compare", "v1", "v2", "--factor=1.03")
    assert rows(done) == {A: ("+", 2), B: ("", 1)}
    assert "asv continuous v1 v2 --factor=1.03 -b " in done.err
    assert f"unpaired: {A}\n" in done.err and B not in done.err
    command = re.search("`asv (continuous.*)`", done.err)[1]
    history.asv(*shlex.split(command), env={"DRIFT": "3"})
    assert rows(history.asv("compare", "v1", "v2")) == {A: ("", 1), B: ("", 1)}


def test_measuring_revisions_again_cuts_no_link(history):
    history.asv("run", "v1^..v4", "-b", A)
    history.asv("continuous", "v1", "v2", "-b", A, env={"DRIFT": "2"})
    history.asv("run", "v1^!", "-b", A, env={"DRIFT": "3"})
    done = history.asv("compare", "v2", "v4")
    assert rows(done) == {A: ("+", 1.3)} and "unpaired" not in done.err
    (stored,) = (one.cases[A] for one in read_histories(history.path / "results"))
    order = history.git("rev-parse", "v1", "v2", "v3", "v4").split()
    points = relative_series(stored.history.rotations.values(), order)
    assert [points[commit].ratio for commit in order] == pytest.approx([1, 1, 1.3, 1.3], rel=1e-3)


def test_the_newest_pairs_count_either_way_round_and_old_ones_do_not_pile_up(history):
    history.suite(DRIFTING.replace("'DRIFT', 1))", "'DRIFT', 1)) ** (toy.COST[model] > 1)"))
    history.commit("v5")
    history.asv("run", "v1..v3", "-b", A, env={"DRIFT": "2"})
    assert rows(history.asv("compare", "v2", "v3")) == {A: ("+", 2.6)}
    history.asv("run", "v2^!", "-b", A)
    assert rows(history.asv("compare", "v2", "v3")) == {A: ("+", 1.3)}
    assert rows(history.asv("compare", "v3", "v2")) == {A: ("-", 0.77)}
    assert [read_notes(path).cases[A].replaced for path in history.result_files()] == [[], []]


def test_a_later_same_withdraws_a_change_from_the_table_and_the_dashboard(history, page):
    history.suite(DRIFTING.replace("'DRIFT', 1))", "'DRIFT', 1)) ** (toy.COST[model] > 1)"))
    history.asv("run", "v1..v3", "-b", A)
    history.torchpace("publish")
    page.goto((history.path / "html" / "index.html").as_uri() + "#page=changes")
    assert "✓ confirmed" in page.locator("main").inner_text()
    history.torchpace("explain", "v2", "v3", "-b", A, env={"DRIFT": str(1 / 1.3)})
    done = history.asv("compare", "v2", "v3")
    assert rows(done) == {A: ("", pytest.approx(1.19, abs=0.11))} and f"unsure: {A}" in done.err
    history.torchpace("publish")
    page.reload()
    assert "✓ confirmed" not in page.locator("main").inner_text()


def test_run_takes_the_revisions_that_asv_would(history):
    history.asv("run", "v1..v4", "--dry-run")
    assert measured(history) == []
    history.write("hashes", history.git("rev-parse", "v2") + "\n")
    history.asv("run", "HASHFILE:hashes")
    assert measured(history) == ["v2"]
    history.asv("run", "NEW", "--steps=1")
    assert len(measured(history)) == 2
    history.asv("run", "v1..v4", "--skip-existing-commits", "-b", A)
    assert measured(history) == ["v2", "v3", "v4"]
    assert sorted(len(history.values(path)) for path in history.result_files()) == [1, 2, 2]


def test_a_run_replaces_samples_unless_it_appends_and_m_names_the_machine(history):
    def samples():
        (path,) = history.result_files()
        return len(read_results(path).rows[A[:-5]].cells["'a'",].samples)

    history.asv("run", "v1^!")
    once = samples()
    history.asv("run", "v1^!")
    assert samples() == once
    history.asv("run", "v1^!", "--append-samples")
    assert samples() == 2 * once
    history.asv("machine", "--yes", "--machine=other")
    history.asv("run", "v2^!", "-m", "other")
    assert sorted(path.parent.name for path in history.result_files()) == ["box", "other"]


def test_compare_takes_its_own_machine_or_else_the_fullest_and_says_so(history):
    history.asv("run", "v1..v4", "-m", "fullest")
    history.asv("run", "v1..v3", "-m", "another")
    done = history.asv("compare", "v3", "v4")
    assert rows(done)[B] == ("-", 0.8)
    assert "the results of fullest. -m chooses another: another." in done.err
    history.asv("run", "v1^!")
    assert "Nothing is measured for v3" in history.asv("compare", "v3", "v4", code=1).text


@pytest.mark.processes
def test_continuous_has_the_exit_codes_of_a_gate(history):
    assert "NOT SIGNIFICANTLY CHANGED" in history.asv("continuous", "v1", "v2").out
    assert rows(history.asv("continuous", "v3", code=1)) == {A: ("+", 1.3)}
    assert "PERFORMANCE INCREASED" in history.asv("continuous", "v3", "v4").out
    history.asv("continuous", "v2", "v3", "--factor=1.5")
    history.costs("broken", a=1)
    assert "KeyError" in history.asv("continuous", "v4", "broken", code=3).text
    assert "Unknown revision" in history.asv("continuous", "v4", "nothing", code=2).text


def test_find_steps_over_a_broken_end_and_can_look_for_an_improvement(history):
    history.write("toy.py", "raise ImportError('unfinished')")
    history.commit("v5")
    assert re.search(r"regression found: \w+ <v3", history.asv("find", "v1..v5", "Toy").text)
    inverted = history.asv("find", "v1..v4", "Toy", "--invert")
    assert re.search(r"improvement found: \w+ <v4", inverted.text)
    assert "No regression found" in history.asv("find", "v1..v2", "Toy").text


@pytest.mark.parametrize("option", ["--quick", "--profile", "-a=repeat=2"])
def test_what_pairs_cannot_honour_runs_asvs_own_way_and_says_so(history, option):
    done = history.asv("run", "v1^!", option)
    assert done.text.count("so this runs asv's own way") == 1
    assert history.values(history.result_files()[0]) == {A: 1, B: 1}


def test_asv_without_the_plugin_reads_and_publishes_what_was_stored(history):
    history.asv("run", "v1..v3")
    history.configure(plugins=None, environment_type="virtualenv")
    assert rows(history.asv("compare", "v2", "v3")) == {A: ("+", 1.3), B: ("", 1)}
    history.asv("publish")
    index = json.loads((history.path / "html" / "index.json").read_text())
    assert list(index["benchmarks"]) == [A[:-5]]
