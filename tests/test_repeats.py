"""All measurements of a step count, and `run` makes a second one of each change."""

import json
import math
import random

import pytest
from projects import A, B

from torchpace.history.case_history import CaseHistory, RawValue, curve_of
from torchpace.history.repeats import Repeat
from torchpace.history.side_files import FollowUps, read_follow_ups
from torchpace.protocol.cases import case_of
from torchpace.protocol.metrics import HELD, MEMORY, TIME
from torchpace.stats.verdicts import DecisionRule, Interval

pytestmark = pytest.mark.in_process

CASE = case_of({"name": "time_it", "params": [], "version": "1"}, ())
RULE = DecisionRule(0.05, 20, TIME)


def rotation(*truth, noise=0.01, when=100):
    rng, names = random.Random(0), list(map(str, range(len(truth))))
    levels = {
        n: [math.log(v) + rng.gauss(0, noise) for _ in range(8)]
        for n, v in zip(names, truth, strict=True)
    }
    raw = {n: RawValue(v, noise, "r", measured_at=when) for n, v in zip(names, truth, strict=True)}
    return CaseHistory(raw, {"r": levels})


def repeated(history, *ratios, step="01", width=1.02, **more):
    repeats = []
    for one in ratios:
        ends = Interval(one, one / width, one * width)
        own = {"version": "1", "measured_at": 200, "verdict": RULE.verdict(ends), **vars(ends)}
        repeats.append(Repeat(**own | more))
    history.add_follow_ups(CASE, FollowUps({tuple(step): repeats}))
    return history


@pytest.mark.parametrize(
    ("first", "later", "verdict", "confirmed"),
    [
        (1.2, [], "slower", False),
        (1.2, [1.21], "slower", True),
        (1.2, [1.6], "slower", True),
        (0.5, [0.52], "faster", True),
        (1.07, [1.0], "unsure", False),
        (1.2, [0.8], "unsure", False),
        (1.2, [1.2, 1.0], "unsure", False),
        (1.0, [1.2], "unsure", False),
        (1.1, [1.04], "slower", False),
        (1.06, [1.06], "slower", False),
        (1.06, [1.06, 1.06], "slower", True),
        (0.94, [0.94], "faster", False),
        (1.06, [1.06, 1.045], "slower", False),
        (1.3, [1.0, 1.3], "slower", True),
        (1.07, [1.0, 1.0], "same", False),
        (1.0, [1.01], "same", False),
    ],
)
def test_a_change_is_confirmed_by_a_second_measurement_and_withdrawn_by_the_newest(
    first, later, verdict, confirmed
):
    history = repeated(rotation(1, first), *later)
    found, back = (history.judge(tuple(step), RULE) for step in ("01", "10"))
    assert (found.verdict, found.confirmed) == (verdict, confirmed)
    if len(later) < 2:
        assert all(found.low <= one * 1.001 and one / 1.001 <= found.high for one in found.ratios)
    assert (1 / back.high, 1 / back.ratio, 1 / back.low) == pytest.approx(
        (found.low, found.ratio, found.high)
    )


@pytest.mark.parametrize("allocator", ["steadied", "default"])
def test_a_vague_repeat_neither_confirms_nor_withdraws_and_a_sharp_one_settles(allocator):
    found = repeated(rotation(1, 1.2), 1.1, width=1.3, allocator=allocator).judge(("0", "1"), RULE)
    assert (found.verdict, found.confirmed) == ("slower", False)
    assert not repeated(rotation(1, 1.2), 1.2, verdict="unsure").judge(("0", "1"), RULE).confirmed
    noisy = rotation(1, 1, noise=0.1)
    assert noisy.judge(("0", "1"), RULE).verdict == "unsure"
    assert repeated(noisy, 1.0).judge(("0", "1"), RULE).verdict == "same"


@pytest.mark.parametrize("more", [{"version": "2"}, {"measured_at": 50}, {"measured_at": 0}])
def test_a_repeat_of_other_code_or_from_before_the_results_does_not_count(more):
    assert repeated(rotation(1, 1.2), 1.0, **more).judge(("0", "1"), RULE).verdict == "slower"


def test_an_older_repeat_does_not_hide_a_new_leak_which_has_no_pairs():
    raw = {n: RawValue(v, samples=[v], measured_at=300) for n, v in (("0", 0), ("1", 2e8))}
    history = repeated(CaseHistory(raw), 1.0)
    assert history.judge(("0", "1"), DecisionRule(0.05, 1, MEMORY)).verdict == "slower"


def test_a_span_takes_the_corrected_size_of_a_step_within_it():
    history = repeated(rotation(1, 1, 1.28, 1.28), 1.12, 1.12, step="12")
    assert history.judge(("0", "3"), RULE).ratio == pytest.approx(1.12, rel=0.04)


def test_an_explanation_of_an_earlier_release_counts_for_its_results():
    history = rotation(1, 1.2, when=0)
    assert (
        repeated(history, 1.0, measured_at=0, version=None).judge(("0", "1"), RULE).verdict
        == "unsure"
    )


def test_the_size_under_the_default_allocator_holds_in_the_graph_and_across_the_step():
    history = repeated(rotation(1, 1, 4.6, 4.6), 3.2, step="12", allocator="default")
    found = history.judge(("1", "2"), RULE)
    assert found.ratio == pytest.approx(3.2) and found.high > 4.6
    curve = curve_of(history, history.relative("0123", repeats=True), RULE)
    values = [point.value / curve["0"].value for point in curve.values()]
    assert values == pytest.approx([1, 1, 3.2, 3.2], rel=0.02)
    assert history.judge(("0", "3"), RULE).ratio == pytest.approx(values[3], rel=0.001)
    assert history.judge(("0", "1"), RULE).verdict == "same"


@pytest.mark.parametrize("seed", range(5))
def test_an_interval_holds_a_size_that_varies_by_a_twentieth_between_measurements(seed):
    rng, held = random.Random(seed), 0
    for _ in range(40):
        size = rng.uniform(0.1, 2.5)
        first, second, third = (math.exp(size * rng.gauss(1, 0.05)) for _ in range(3))
        found = repeated(rotation(1, first), second).judge(("0", "1"), RULE)
        held += found.low <= third <= found.high
    assert held >= 37


def test_values_that_are_known_to_be_wrong_get_no_ratio():
    raw = {
        name: RawValue(value, samples=[value], caveat="too low")
        for name, value in (("0", 6e4), ("1", 9e4))
    }
    found = CaseHistory(raw).judge(("0", "1"), DecisionRule(0.05, 1, MEMORY))
    assert (found.verdict, found.ratio) == ("unsure", None)


@pytest.mark.parametrize(("metric", "confirmed"), [(MEMORY, True), (HELD, False)])
def test_the_size_of_a_process_is_not_exact_even_if_all_forks_agree(metric, confirmed):
    raw = {name: RawValue(value, samples=[value]) for name, value in (("0", 3e8), ("1", 4e8))}
    found = CaseHistory(raw).judge(("0", "1"), DecisionRule(0.05, 1, metric))
    assert (found.verdict, found.confirmed) == ("slower", confirmed)
    assert found.high / found.ratio == pytest.approx(1 if confirmed else 1.01)


def test_nor_is_it_exact_where_it_grew_by_less_than_its_floor():
    raw = {name: RawValue(value, samples=[value]) for name, value in (("0", 2e8), ("1", 2.15e8))}
    found = CaseHistory(raw).judge(("0", "1"), DecisionRule(0.05, 1, HELD))
    assert (found.verdict, found.high) == ("same", pytest.approx(1.075 * 1.01))


VARYING = """
import os, random, toy
from pathlib import Path

class Clock:
    now = 0.0

class Toy:
    params = [["a", "b"]]
    param_names = ["model"]
    timer = staticmethod(lambda: Clock.now)

    def setup(self, model):
        folder = Path(os.environ["RESULTS"])
        is_over = os.environ.get("FLUKE") and len(list(folder.glob("*/*.notes"))) == 2
        self.cost = (1 if is_over else toy.COST[model]) * random.Random(os.getpid()).gauss(1, 0.003)

    def time_call(self, model):
        Clock.now += self.cost
"""


@pytest.mark.processes
@pytest.mark.parametrize(("fluke", "verdict"), [("", "slower"), ("1", "same")])
def test_run_measures_a_change_again_and_a_later_comparison_counts_too(project, fluke, verdict):
    project.suite(VARYING)
    step = project.costs("old", a=1, b=1), project.costs("new", a=1.2, b=1)
    env = {"RESULTS": str(project.path / "results"), "FLUKE": fluke}

    def repeats():
        (folder,) = (path.parent for path in project.path.glob("results/*/machine.json"))
        found = read_follow_ups(folder, project.result_files()[0].stem[9:])
        return {name: len(one.repeats[step]) for name, one in found.items()}

    done = project.torchpace("run", "old", "new", env=env)
    assert "Measuring 1 case again: new against old" in done.err and (
        "1 slower" in done.out
    ) != bool(fluke)
    assert "again:" not in project.torchpace("run", "old", "new", env=env).err
    row = json.loads(project.torchpace("export", "--format=jsonl", "-b", A).out.splitlines()[1])
    assert (row["verdict"], row["confirmed"], repeats()) == (
        verdict,
        not fluke,
        {A: 1 + bool(fluke)},
    )
    project.torchpace("compare", "old", "new", env=env | {"FLUKE": "1"})
    assert repeats() == {A: 2 + bool(fluke), B: 1}
    assert "| + " not in project.asv("compare", "old", "new").out
