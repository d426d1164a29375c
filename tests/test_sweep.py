"""Screening many cases in few processes, on a scripted clock."""

import csv
import gzip
import io
import json
import math
import random
import sys
import types
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect
from projects import Project
from visits import lines, visit

from torchpace._util.limits import Deadline
from torchpace.actions.sweep import sweep
from torchpace.engine.executor import LocalExecutor
from torchpace.engine.interfaces import (
    Sampler,
    SamplingOptions,
    SideSpec,
    Source,
    one_value,
    source_of,
)
from torchpace.engine.runner import Runner
from torchpace.history.side_files import read_sweeps
from torchpace.history.sweep_findings import findings_of, followed, in_a_row
from torchpace.processes.target import Target
from torchpace.protocol.cases import cases_of
from torchpace.samplers.batch import batches_of
from torchpace.stats.comparison import Comparison
from torchpace.stats.samples import Measurement
from torchpace.stats.sweep_screen import Screening, cause_of, is_cleared, is_overhead

SUITE = """
import ctypes, os, time, toy

class Clock:
    now = 0.0

class Operators:
    params = [[f"op{n}" for n in range(30)], ["float32", "float64"]]
    param_names = ["operator", "dtype"]
    screened, timeout, warmup_time = True, 2, 0.0001
    timer = staticmethod(lambda: Clock.now)

    def setup(self, operator, dtype):
        self.cost = toy.COST.get(f"{operator} {dtype}", toy.COST.get(operator, 1))
        if self.cost == "lacks":
            raise NotImplementedError("this release lacks the operator")
        if self.cost == "crashes":
            ctypes.string_at(0)
        if self.cost == "hangs":
            time.sleep(60)
        if str(self.cost).startswith("/"):  # a suspect, which hangs when it comes again
            if os.path.exists(self.cost):
                open(f"{self.cost} again", "w")
                time.sleep(600)
            self.cost = open(self.cost, "w").write("abc")
        if self.cost == "hungry":
            bytearray(3 * 2**30)

    def time_forward(self, operator, dtype):
        Clock.now += self.cost / 1000
"""
MODEL = """
import torch
from torchpace import bench

class Models(bench.ModelBenchmark):
    models = {"linear": lambda: (torch.nn.Linear(256, 256), torch.randn(64, 256))}
"""


def name(operator, dtype="float32"):
    return f"suite.Operators.time_forward('{operator}', '{dtype}')"


def with_costs(path, *revisions):
    project = Project.with_toy(path)
    project.checks = True  # the cases of a sweep have none
    project.in_process = not any(isinstance(c, str) for own in revisions for c in own.values())
    project.suite(SUITE)
    for number, costs in enumerate(revisions, 1):
        project.costs(f"v{number}", **costs)
    return project


@pytest.fixture(scope="module")
def swept(home, tmp_path_factory):
    slow = {"op1": 3, "op2 float64": 1.5}
    project = with_costs(
        tmp_path_factory.mktemp("swept"), {}, slow, slow | {"op3": 0.5}, {"op1": 3}
    )
    project.ran = project.torchpace("run", "v1", "v2", "v3", "v4")
    return project


@pytest.mark.slow
def test_changes_are_found_and_grouped_and_trouble_stays_with_its_case(home, tmp_path):
    trouble = {f"op{n} float32": how for n, how in enumerate(["crashes", "hangs", "hungry"], 4)}
    project = with_costs(tmp_path, {"op9": "lacks"}, {"op1": 2, "op2 float64": 0.5, **trouble})
    cases = project.cases("compare", "v1", "v2", code=3)
    verdicts = Counter(case["verdict"] for case in cases.values())
    assert verdicts == {"slower": 2, "faster": 1, "failed": 3, "skipped": 2, "same": 52}
    assert cases[name("op1")]["ratio"] == pytest.approx(2)
    assert (cases[name("op0")]["pairs"], cases[name("op0")]["low"]) == (1, None)
    for operator, reason in (
        ("op4", "crashed"),
        ("op5", "stopped after 2 s"),
        ("op6", "MemoryError"),
    ):
        assert cases[name(operator)]["reason"].startswith(f"v2: {reason}")
    assert project.last.out.count("'op1'") == 1 and "'op0'" not in project.last.out
    assert "cause: op1, in float32, float64; also behind 1 more case of op1" in project.last.out
    assert "The screen cleared 52 of 55 cases" in project.last.out


@pytest.mark.slow
def test_the_total_ends_a_sweep_whose_call_hangs_and_keeps_the_verdicts_so_far(home, tmp_path):
    project = with_costs(tmp_path / "project", {}, {"op1 float32": str(tmp_path / "seen")})
    late = {"TIME_RUNS_OUT_WITH": str(tmp_path / "seen again")}
    project.suite(SUITE.replace("True, 2,", "True, 50,"))
    cases = project.cases("compare", "v1", "v2", "--total=10m", code=3, env=late)
    assert Counter(case["verdict"] for case in cases.values()) == {"same": 59, "failed": 1}
    assert "--total" in cases[name("op1")]["reason"]


@pytest.mark.slow
def test_a_few_cases_get_pairs_of_their_own_and_a_sweep_sets_the_exit_code(swept):
    cases = swept.cases("compare", "v1", "v2", "-b", "'op1'", code=1)
    assert [case["screening"] for case in cases.values()] == [None, None]
    done = swept.torchpace("compare", "v1", "v2", "--budget=5s", code=1)
    assert "don't apply to the cases of the sweep" in done.err
    swept.torchpace("compare", "v2", "v3")


@pytest.mark.slow
def test_run_stores_each_step_once_and_export_and_merge_read_it(swept, home, tmp_path):
    paths = list(swept.path.glob("results/*/*.sweep"))
    assert len(paths) == 3 and all(path.stat().st_size < 60 * 40 for path in paths)
    assert {json.loads(gzip.decompress(path.read_bytes()))["format"] for path in paths} == {1}
    again = swept.torchpace("run", "v1", "v2", "v3", "v4")
    assert "Screening" in swept.ran.err and "Screening" not in again.err
    assert again.out.count("slower") == swept.ran.out.count("slower") > 0
    rows = list(csv.DictReader(io.StringIO(swept.torchpace("export", "-b", name("op1")).out)))
    assert [(row["revision"], float(row["relative"]), float(row["value"])) for row in rows] == [
        *[("v2", 3, 0.003), ("v3", 1, 0.003), ("v4", 1, 0.003)]
    ]
    other = Project.with_toy(tmp_path)
    other.torchpace("merge", swept.path / "results")
    assert len(list(other.path.glob("results/*/*.sweep"))) == 3


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_the_page_says_what_an_upgrade_brings_and_what_was_mended_on_the_way(swept, page):
    swept.torchpace("publish")
    site = swept.path / "html"
    visit(page, site)
    assert lines(page, ".finding .name b") == ["op1", "op3"]
    expect(page.locator("footer")).to_contain_text("counts from 5%, and in the sweep from 10%")
    visit(page, site, "page=upgrade&a=v1&b=v4")
    assert lines(page, ".answer") == [
        "The sweep has 1 finding of slower operators, up to 3.0×, and 0 of faster ones."
    ]
    assert lines(page, ".tags") == ["in v2 still there"]
    page.get_by_role("link", name="What got worse").click()
    page.get_by_label("Show").select_option("All regressions")
    expect(page.locator(".finding", has_text="op2")).to_contain_text("recovered by v4")
    page.get_by_role("link", name="From A to B").click()
    page.get_by_label("From").select_option("v3")
    expect(page.locator("h1")).to_have_text("From v3 to v4")
    assert lines(page, ".finding .name b") == ["op3", "op2"]
    assert "undoes v2" in lines(page, ".tags")[1]
    page.locator(".finding summary").first.click()
    expect(page.locator(".finding code")).to_contain_text("torchpace explain v3 v4 -b")
    page.get_by_role("link", name="More about op3").click()
    expect(page.locator("h1")).to_have_text("op3")
    expect(page.locator(".finding")).to_have_count(1)
    page.get_by_label("From").select_option("The first")
    expect(page.locator(".finding")).to_have_count(2)


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_an_upgrade_brings_what_is_left_of_a_finding_less_what_it_takes_back(home, tmp_path, page):
    second = {"op1 float32": 30, "op1 float64": 2, "op2": 3, "op3": 0.25}
    project = with_costs(tmp_path, {}, second, {"op1 float32": 1.5, "op2": 2, "op3": 2})
    project.torchpace("run", "v1", "v2", "v3")
    project.torchpace("publish")

    def shown(address):
        visit(page, project.path / "html", address)
        amounts = (text.removeprefix("up to").strip() for text in lines(page, ".finding .amount"))
        return list(zip(lines(page, ".finding .name b"), amounts, strict=True))

    assert shown("") == [("op3", "8.0× slower"), ("op2", "3.0× slower"), ("op1", "30× slower")]
    assert lines(page, ".tags")[2].endswith("mostly recovered, now 1.50×")
    assert sorted(shown("page=upgrade&a=v1&b=v3")) == [
        *[("op1", "1.50× slower"), ("op2", "2.00× slower"), ("op3", "2.00× slower")]
    ]
    page.locator(".finding summary").last.click()
    assert lines(page, ".finding tbody td:last-child") == ["1.50× slower", "nothing"]
    assert shown("page=upgrade&a=v1&b=v2")[0] == ("op1", "30× slower")
    assert shown("page=upgrade&a=v2&b=v3") == [
        *[("op3", "8.0× slower"), ("op1", "20× faster"), ("op2", "1.50× faster")]
    ]


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_the_page_gives_no_all_clear_for_what_was_filtered_or_lost(home, tmp_path, page):
    later = {"op1": 2, "op4 float32": "crashes", "op5 float32": "lacks"}
    project = with_costs(tmp_path, {}, {}, later)
    project.git("branch", "stable", "v2")
    project.configure(branches=["main", "stable"])
    project.torchpace("run", "v1", "v3", code=3)
    assert project.torchpace("run", "v2", code=3).err.count("Sweeping") == 2
    project.torchpace("publish")
    site = project.path / "html"
    visit(page, site, "page=upgrade&a=v1&b=v3")
    assert lines(page, ".tags") == ["in v3 still there"]
    for address in ("page=upgrade&a=v1&b=v3", "page=gaps"):
        visit(page, site, address)
        assert [text[:3] for text in lines(page, ".lost .name")] == ["op4", "op5"]
    visit(page, site, "page=upgrade&a=v1&b=v3&pass=inference")
    expect(page.locator("main")).to_contain_text("That is of what the filters leave.")
    visit(page, site, "show=all&branch=stable")
    assert "0 changes of operators by themselves" in lines(page, "h2")


@pytest.mark.slow
def test_a_model_that_is_measured_after_the_sweep_gets_its_operators(home, tmp_path):
    project = with_costs(tmp_path, {}, {})
    project.in_process = False
    sweep = ("run", "v1", "v2", "--python", sys.executable, "-b", "Operators")
    project.torchpace(*sweep)
    project.write("benchmarks/models.py", MODEL)
    model = "models.Models.time_inference('linear', 'cpu', 'eager', 'small', 'fp32')"
    project.torchpace("run", "v2", "--python", sys.executable, "-b", model, "--budget=1s")
    assert "Screening" not in project.torchpace(*sweep).err
    (stored,) = read_sweeps(project.path / "results")
    assert len(stored.cases) == 60 and "aten::addmm" in stored.uses[model]


@pytest.mark.parametrize(
    ("sizes", "shown"),
    [
        ({"ad": 100, "ab": 100}, ["ad"]),
        ({"ad": 100, "ab": 100, "bd": 100}, ["ab", "bd"]),
        ({"ad": 100, "ab": 50, "bd": 50}, ["ad"]),
        ({"cd": 100, "ab": 100, "bx": 100}, ["ab", "cd"]),
    ],
)
def test_a_part_of_a_sweep_does_not_take_the_place_of_the_whole(sizes, shown):
    sweeps = [types.SimpleNamespace(commits=ends, cases=range(n)) for ends, n in sizes.items()]
    assert [one.commits for one in in_a_row(sweeps, "abcd")] == shown


def test_a_pair_more_than_the_screen_has_passes_is_held_to_the_last_limit():
    assert [is_cleared([0.07] * pairs, 0.1) for pairs in (1, 2, 3, 4)] == [False, False, True, True]


@pytest.mark.parametrize(
    ("nanoseconds", "shared", "is_it"),
    [(30, 20, True), (150, 20, True), (2900, 20, False), (3500, 500, False), (-30, 20, False)],
)
def test_a_small_overhead_is_not_blamed_for_a_far_larger_change(nanoseconds, shared, is_it):
    assert is_overhead(nanoseconds / 1e9, shared / 1e9) == is_it


@dataclass
class NoisySource(Source):
    """Each process has a bias of its own."""

    truth: Callable
    rng: random.Random
    seconds: Callable = lambda case: 1
    pairs: int = 0

    def discover(self, side):
        return []

    def groups(self, cases, options):
        return batches_of(cases)

    def sampler(self, job, sides, context):
        return NoisySampler(job, sides, context)

    def sweep(self, cases):
        sides = [SideSpec(name, name, Target(name, Path("python"), {}), [self]) for name in "ab"]
        with Runner(LocalExecutor({"machine": "box"}), Deadline()) as runner:
            return sweep(runner, sides, dict.fromkeys(cases, 0.1), SamplingOptions())


class NoisySampler(Sampler):
    def sample(self, sides, cases):
        source, found = source_of(self.job), {}
        source.pairs += len(cases)
        for case in cases:
            noisy = (f * math.exp(source.rng.gauss(0, 0.03)) for f in (1, source.truth(case)))
            found[case] = Measurement(sides=[one_value(source.seconds(case) * f) for f in noisy])
        return found


@pytest.mark.parametrize("seed", range(3))
def test_noise_makes_suspects_but_no_finding_and_twice_the_threshold_is_found(seed):
    benchmark = {"name": "time_x", "type": "time", "param_names": ["n"]}
    cases = list(cases_of(benchmark | {"params": [list(map(str, range(2000)))]}))
    source = NoisySource(lambda case: 1.2 if case.index < 100 else 1, random.Random(seed))
    found = source.sweep(cases)
    assert sum(case.verdict == "slower" for case in found[:100]) >= 97
    assert {case.verdict for case in found[100:]} <= {"same", "unsure"}
    assert source.pairs < 2.5 * len(cases)


def changed(operator, ratio, cause=None, dtype="float32"):
    screening = Screening(params={"operator": operator, "dtype": dtype}, operator=cause)
    verdict = "slower" if ratio > 1 else "faster"
    return Comparison(
        name=operator + dtype, verdict=verdict, threshold=0.1, ratio=ratio, screening=screening
    )


def test_cases_with_one_cause_make_one_finding_which_is_followed_until_it_is_mended():
    first = [
        changed("dropout", 3, "aten::bernoulli_"),
        changed("sort/flat", 1.5),
        changed("sort", 1.4),
    ]
    first.append(changed("bernoulli", 5, "aten::bernoulli_", "float64"))
    found = findings_of(first)
    assert [(one.cause, one.values("dtype")) for one in found] == [
        *[("aten::bernoulli_", ["float64", "float32"]), ("sort", ["float32"])]
    ]
    later = [changed("sort/flat", 1 / 1.5), changed("sort", 1 / 1.4), changed("dropout", 0.8)]
    random_numbers, sort, mend, _ = followed([first, [], later])
    assert (random_numbers.undone_at(), sort.undone_at()) == (None, 2)
    assert mend.undoes == [{0: math.log(1.5)}, {0: math.log(1.4)}]
    assert (random_numbers.now, sort.now) == (random_numbers.size, 0)
    assert (mend.reverted, mend.net(0)) == (0, {0: {2: 0.0}})


def test_a_finding_lasts_while_any_case_does_and_a_later_slowdown_is_not_its_own():
    first = [changed("bmm", ratio, dtype=str(ratio)) for ratio in (4, 1.2, 1.15)]
    small_ones = [changed("bmm", 0.8, dtype=dtype) for dtype in ("1.2", "1.15")]
    later = [[changed("bmm", ratio, dtype="4")] for ratio in (0.5, 3, 0.34, 0.52)]
    assert followed([first, small_ones])[0].undone_at() is None
    finding, *_ = followed([first, small_ones, *later])
    assert finding.left[0] == pytest.approx({0: math.log(4), 2: math.log(2), 5: 0})
    assert (finding.undone_at(), finding.undone_at(math.log(2.1))) == (5, 2)


def test_the_cause_is_the_operator_whose_own_time_accounts_for_the_change():
    before = [{"aten::mul": 1e-4, "aten::fill_": 1e-4}, {"aten::mul": 9e-4, "aten::fill_": 1e-4}]
    after = [{"aten::mul": 1e-4, "aten::copy_": 5e-4}] * 2
    assert cause_of([before, after], 4e-4) == cause_of([after, before], -4e-4) == "aten::copy_"
    assert cause_of([before, after], 4e-3) is None


def test_a_case_without_a_cause_joins_the_finding_of_its_operator():
    cases = [changed("clamp", 2, "aten::clamp"), changed("clamp", 1.5, None, "float64")]
    cases += [changed("clamp", 0.5, None, "int64"), changed("cat", 1.2)]
    found = [(one.cause, one.verdict, len(one.cases)) for one in findings_of(cases)]
    assert sorted(found) == [
        *[("aten::clamp", "slower", 2), ("cat", "slower", 1), ("clamp", "faster", 1)]
    ]


@pytest.mark.parametrize(("added", "causes"), [(0.4, 2), (0, 1)])
def test_what_every_call_has_gained_is_one_finding_and_hides_no_other(added, causes):
    def seconds(case):
        return 1 + case.index / 10

    benchmark = {"name": "a.B.time_backward", "type": "time", "param_names": ["operator"]}
    cases = list(cases_of(benchmark | {"params": [list(map(str, range(200)))]}))
    source = NoisySource(
        lambda c: 1 + added / seconds(c) + 2 * (c.index == 3), random.Random(0), seconds
    )
    found = findings_of(source.sweep(cases))
    assert [one.cause for one in found] == ["3", "the overhead of a call in time_backward"][:causes]
    assert len(found[-1].cases) > 15 or not added
