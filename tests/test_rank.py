"""`rank`: its statistics over fake workers, and the command on a scripted clock."""

import random
import re
import sys
import time
import venv

import numpy as np
import projects
import pytest
from projects import A, add_wheel
from simulation import CASE, ROUNDS, FakeSide, Machine
from visits import lines, visit

import torchpace
from torchpace.engine.policies import RankingPolicy
from torchpace.report.rank_document import rank_document
from torchpace.report.terminal import to_text
from torchpace.stats.comparison import Revision
from torchpace.stats.standings import Ranking, Variant, break_even_calls, standings
from torchpace.stats.verdicts import DecisionRule

pytestmark = pytest.mark.in_process

SUITE = """
import os

class Clock:
    now = 0.0

class Net:
    params = [["eager", "fast", "twin", "slow", "broken", "absent"]]
    param_names = ["mode"]
    timer = staticmethod(lambda: Clock.now)
    number, repeat, rounds, warmup_time = 1, 10, 1, 0
    compiled = False

    def setup(self, mode):
        if mode == "absent":
            raise NotImplementedError("needs a GPU")

    def time_call(self, mode):
        cost = {"eager": 2, "fast": 1, "twin": 1.02, "slow": 3}[mode]
        Clock.now += cost / int(os.environ["OMP_NUM_THREADS"])
        return [3.0, 4.0 + 0.05 * (mode == "slow")]
"""


def simulated(costs, seed, bias=0.01):
    rng, count = np.random.default_rng(seed), len(costs)
    machine = Machine(
        lambda: rng.normal(0, bias, (count, 1)) + rng.normal(0, 0.03, (count, ROUNDS))
    )
    rule = DecisionRule(0.03, count * (count - 1) // 2, CASE.metric)
    sides = [FakeSide(machine, 0.01 * cost) for cost in costs]
    policy = RankingPolicy(rule, 60, variants=count)
    measured = machine.measure(sides, policy, random.Random(seed))
    places = {one.side: one.place for one in standings(measured.sides, rule, True)}
    return [places[at] for at in range(count)], [len(side.values) for side in measured.sides]


def test_variants_five_percent_apart_are_put_in_order():
    found = [simulated([1.05**step for step in (2, 0, 4, 1, 3)], seed)[0] for seed in range(10)]
    assert found == [[3, 1, 5, 2, 4]] * 10


def test_equal_variants_share_their_place():
    assert [simulated([1, 1, 1, 1], seed)[0] for seed in range(10)] == [[1] * 4] * 10


def test_a_clear_loser_leaves_the_rotation_while_close_ones_go_on():
    places, pairs = simulated([1, 1.05, 4, 4.1], seed=0, bias=0.03)
    assert places[:2] == [1, 2] and min(places[2:]) == 3
    assert max(pairs[2:]) < pairs[1] == pairs[0]


def test_compiling_has_paid_off_once_the_calls_have_saved_its_time():
    common = {"name": "", "variant": "", "group": "", "threshold": 0.05, "mean_before": 0.5}
    eager = Variant(**common, verdict="same", ratio=1, first_call=1)
    compiled = Variant(**common, verdict="faster", ratio=0.5, first_call=11)
    assert break_even_calls(compiled, eager) == 41  # 11 + 40 × 0.25 = 1 + 40 × 0.5
    assert break_even_calls(compiled.model_copy(update={"verdict": "unsure"}), eager) is None


def test_times_keep_the_order_of_the_ratios_although_the_machine_drifts():
    common = {"name": "", "group": "", "threshold": 0.05, "baseline": "eager", "unit": "seconds"}
    cases = [
        Variant(**common, variant="fast", place=1, verdict="faster", ratio=0.5, mean_before=9),
        Variant(**common, variant="eager", place=2, verdict="same", ratio=1, mean_before=4),
    ]
    ends = {"before": Revision(label="eager"), "after": Revision(label="fast")}
    text = to_text(rank_document(Ranking(**ends, cases=cases)))
    assert re.findall(r"(\S+) s .* (\w+)$", text, re.MULTILINE) == [
        ("2.00", "fast"),
        ("4.00", "eager"),
    ]


@pytest.mark.smoke
def test_modes_come_best_first_with_ties_and_with_why_some_have_no_number(project):
    project.suite(SUITE)
    cases = project.report("rank", "--modes=all", "--markdown=rank.md", code=3)["cases"]
    assert [(case["variant"], case["place"], case["verdict"]) for case in cases] == [
        ("fast", 1, "faster"),
        ("twin", 1, "faster"),
        ("eager", 3, "same"),
        ("slow", 4, "slower"),
        ("broken", None, "failed"),
        ("absent", None, "skipped"),
    ]
    assert [case["ratio"] for case in cases[:4]] == pytest.approx([0.5, 0.51, 1, 1.5])
    assert [case["first_call"] for case in cases[:4]] == pytest.approx([1, 1.02, 2, 3])
    assert cases[1]["tie"] == "same" and cases[0]["peak_memory"] > 10**6
    assert (cases[0]["output_distance"], cases[3]["output_distance"] > 0) == (0, True)
    for text in (project.last.text, (project.path / "rank.md").read_text()):
        assert "fast and twin share the first place" in text
        assert "absent: skipped: needs a GPU" in text and "KeyError" in text


@pytest.mark.processes
def test_two_lists_give_each_combination(project):
    project.suite(SUITE)
    cases = project.report("rank", "--modes=eager,slow", "--threads=1,2")["cases"]
    assert {case["variant"]: round(case["ratio"], 2) for case in cases} == {
        "eager, 2 threads": 0.5,
        "slow, 2 threads": 0.75,
        "eager, 1 thread": 1,
        "slow, 1 thread": 1.5,
    }


def test_revisions_are_ranked(project):
    for tag, cost in (("v1", 2), ("v2", 3), ("v3", 1)):
        project.costs(tag, a=cost)
    cases = project.report("rank", "v1", "v2", "v3", "-b", A)["cases"]
    assert [case["variant"] for case in cases] == ["v3", "v1", "v2"]
    assert [case["ratio"] for case in cases] == pytest.approx([0.5, 1, 1.5])


def test_a_revision_that_does_not_install_or_import_fails_and_the_others_are_ranked(project):
    project.commit("v1")
    project.write("requirements.txt", "-r missing.txt")
    project.commit("uninstallable")
    project.write("requirements.txt", "")
    project.costs("v2", a=2)
    project.write("toy.py", "raise ValueError")
    project.commit("crashes")
    cases = project.report("rank", "v1", "uninstallable", "v2", "crashes", "-b", A, code=3)["cases"]
    assert [(case["variant"], case["place"] or case["verdict"]) for case in cases] == [
        *[("v1", 1), ("v2", 2), ("crashes", "failed"), ("uninstallable", "failed")]
    ]
    assert "Can't install uninstallable" in project.last.out


@pytest.mark.processes
@pytest.mark.parametrize("option", ["--package", "--pythons"])
def test_versions_and_interpreters_are_ranked(project, tmp_path, option):
    project.suite(projects.SUITE.replace("toy.COST[model]", "__import__('dep').COST"))
    project.settings(index=(tmp_path / "index").as_uri())
    project.commit()
    for version, cost in (("1", 2), ("2", 3), ("3", 1)):
        add_wheel(tmp_path / "index", "dep", version, {"dep.py": f"COST = {cost}"})
        venv.create(tmp_path / version, symlinks=True)
        next(tmp_path.glob(f"{version}/lib/*/site-*")).joinpath("dep.py").write_text(f"COST={cost}")
    values = ["dep", *"123"] if option == "--package" else [tmp_path / name for name in "123"]
    cases = project.report("rank", "-b", A, option, *values)["cases"]
    assert [case["variant"][-1] for case in cases] == ["3", "1", "2"]
    assert [case["ratio"] for case in cases] == pytest.approx([0.5, 1, 1.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Name two or more variants"),
        (["--modes", "eager", "fast", "slow"], "Put commas between variants"),
        (["--modes=eager,eager"], "has a value twice"),
        (["--modes=eager,fsat"], "Did you mean 'fast'"),
        (["main", "main"], "has a value twice"),
        (["--threads=1,0"], "'0' is no count"),
        (["--precisions=fp32,bf16"], "None has a parameter 'precision'"),
        (["--batch-sizes=1,2"], "needs a ModelBenchmark"),
    ],
)
def test_wrong_variants_are_refused(project, options, message):
    project.suite(SUITE)
    assert message in project.torchpace("rank", *options, code=2).text


def test_commands_are_ranked_without_a_project(bare):
    commands = ["sleep 0.2", "sleep 0.01", "exit 7"]
    options = ["--commands", *commands, "--threshold=100%", "--budget=0.5s"]
    cases = bare.report("rank", *options, code=3)["cases"]
    assert [(case["variant"], case["place"]) for case in cases] == [
        ("sleep 0.01", 1),
        ("sleep 0.2", 2),
        ("exit 7", None),
    ]


def test_functions_are_ranked_by_their_names(home, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    waits = {"<b>": 0.01, "short": 0.001, "long": 0.1}
    functions = {name: lambda wait=wait: time.sleep(wait) for name, wait in waits.items()}
    ranking = torchpace.rank(functions, threshold="100%", budget="0.5s")
    assert [case.variant for case in ranking.cases] == ["short", "<b>", "long"]
    assert "short is first" in repr(ranking) and "<code>&lt;b&gt;</code>" in ranking._repr_html_()
    with pytest.raises(torchpace.TorchpaceError, match="two or more functions"):
        torchpace.rank(time.time)


def test_run_pairs_the_modes_of_its_newest_revision_for_the_dashboard(project, page):
    project.suite(SUITE.replace(', "broken"', ""))
    project.commit("new")
    project.torchpace("run", "new^", "new")
    older, newer = sorted(map(project.notes, project.result_files()), key=lambda n: len(n.dumps()))
    assert not any(note.modes for note in older.cases.values())
    ranks = {name[21:-2]: note.modes for name, note in newer.cases.items() if note.modes}
    assert {mode: (one.place, round(one.ratio, 2)) for mode, one in ranks.items()} == {
        "fast": (1, 0.5),
        "twin": (1, 0.51),
        "eager": (3, 1),
        "slow": (4, 1.5),
    }
    assert "Ranking" not in project.torchpace("run", "new").text

    project.torchpace("publish")
    visit(page, project.path / "html", "page=modes")
    cells = {row.split()[0]: row for row in lines(page, ".modes tbody tr")}
    assert "= tied" in cells["fast"] and "= tied" in cells["twin"] and "tied" not in cells["eager"]
    assert "× the speed of eager" in cells["slow"] and "Not paired" not in lines(page, "main")[0]
