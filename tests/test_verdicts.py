"""The error rate, on seeded simulations of workers under the real engine."""

import math
import random

import noises
import numpy as np
import pytest
from hypothesis import given, settings, strategies
from noises import drift, gaussian, process_bias
from simulation import FakeSide, Machine, simulate

from torchpace.engine.policies import SequentialPolicy, usual_budget
from torchpace.history.relative_series import anchors_for, in_groups, relative_series
from torchpace.protocol.metrics import TIME
from torchpace.report.junit import to_junit
from torchpace.stats.comparison import Report, Revision, compare, judge
from torchpace.stats.samples import Measurement, SideSamples, log_means, log_typical
from torchpace.stats.verdicts import ERROR_RATE, SAME_ERROR_RATE, SAME_PAIRS, DecisionRule


@pytest.mark.parametrize("sides", [2, 3, 5])
def test_turns_give_each_side_the_level_of_its_typical_call(sides):
    truth = np.arange(sides) ** 2 / 10
    machine = np.where(np.arange(9 * sides) < 4 * sides + 1, 1, 3).reshape(9, sides).T
    levels = log_typical(np.exp(truth)[:, None] * machine)
    assert np.diff(levels) == pytest.approx(np.diff(truth))


def test_the_mean_counts_a_slow_turn_in_full():
    before, after = log_means([[1.0] * 10, [1.0] * 9 + [11.0]])
    assert math.exp(after - before) == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize("noise", noises.ALL)
def test_both_error_rates_hold(noise):
    """`scripts/evaluate calibrate --part simulated` does the same with more cases."""
    rates = noises.error_rates(noise, 40)
    assert rates[noises.FALSE_ALARMS] <= ERROR_RATE
    assert max(rates[noises.SAME_MISSES], rates[noises.SAME_AT_THRESHOLD]) <= SAME_ERROR_RATE
    assert rates[noises.SAME_BEYOND] <= SAME_ERROR_RATE / 2


@pytest.mark.parametrize("noise", [gaussian, process_bias, drift])
def test_a_slowdown_past_the_threshold_is_found_and_covered(noise):
    rng = np.random.default_rng(1)
    cases = [simulate(noise, rng, 1.05, DecisionRule(0.03, 20), 56, 0.007) for _ in range(100)]
    assert np.mean([case.verdict == "slower" for case in cases]) >= 0.97
    assert np.mean([case.low <= 1.05 <= case.high for case in cases]) >= 0.99


@settings(derandomize=True)
@given(
    strategies.lists(strategies.floats(-0.1, 0.2), min_size=3, max_size=30),
    strategies.integers(1, 200),
    strategies.booleans(),
)
def test_the_interval_is_the_one_that_decided(levels, comparisons, last):
    rule = DecisionRule(0.05, comparisons)
    sides = (
        SideSamples(values=[1.0] * len(levels), log_times=own)
        for own in ([0] * len(levels), levels)
    )
    found = judge(*sides, rule, timed=True, last=last)
    assert found.verdict != "same" or 1 / 1.05 <= found.low <= found.high <= 1.05
    assert found.verdict != "slower" or found.low > 1
    confidence = {"same": 1 - SAME_ERROR_RATE, "slower": rule.confidence, "faster": rule.confidence}
    assert found.confidence == confidence.get(found.verdict, found.confidence)
    assert found.in_doubt == (found.verdict == "unsure" and found.high > 1.1)


def gate(rng, ratio, spread):
    """Each process has a speed of its own."""
    machine = Machine(lambda: rng.normal(0, spread, (2, 1)))
    sides = [FakeSide(machine, 0.02), FakeSide(machine, 0.02 * ratio)]
    policy = SequentialPolicy(rule := DecisionRule(0.05), 20, gates=True)
    case = compare("case", machine.measure(sides, policy, random.Random(0)), ("A", "B"), rule)
    return Report(before=Revision(label="A"), after=Revision(label="B"), cases=[case])


@pytest.mark.parametrize(
    ("ratio", "spread", "passing"), [(1.3, 1.2, [0]), (1.12, 0.15, [0, 1]), (1, 0.1, [19, 20])]
)
def test_a_gate_passes_only_what_it_has_ruled_a_large_change_out_for(ratio, spread, passing):
    rng = np.random.default_rng(0)
    reports = [gate(rng, ratio, spread) for _ in range(20)]
    assert sum(report.exit_code() == 0 for report in reports) in passing
    for report in reports:
        assert ("<error" in to_junit(report)) == (report.exit_code() == 3)


@pytest.mark.parametrize(
    ("seconds", "servers", "half"), [(1e-4, 1, 0.03), (1e-4, 9, 0.01), (1e-3, 1, 0.005)]
)
def test_the_interval_of_a_short_call_allows_for_the_luck_of_its_servers(seconds, servers, half):
    own = {
        "values": [seconds] * 9,
        "log_times": [0] * 9,
        "servers": [n % servers for n in range(9)],
    }
    found = judge(SideSamples(**own), SideSamples(**own), DecisionRule(0.05, 1, TIME), timed=True)
    assert math.log(found.high) == pytest.approx(half)


def test_same_takes_no_more_pairs_in_a_larger_report():
    def pairs(comparisons):
        rng = np.random.default_rng(6)
        return [simulate(gaussian, rng, 1, DecisionRule(0.1, comparisons)).pairs for _ in range(20)]

    assert pairs(1) == pairs(200)
    assert min(pairs(200)) == SAME_PAIRS


def test_a_pair_that_trimming_leaves_out_still_stands_against_same():
    sides = [SideSamples(values=[1.0] * 12, log_times=[0.0] * 11 + [last]) for last in (0, 1.0)]
    assert judge(*sides, DecisionRule(0.05), timed=True).verdict == "unsure"


def test_a_clear_case_takes_the_fewest_pairs_and_a_close_one_more():
    rng, rules = np.random.default_rng(2), DecisionRule(0.05, 20)
    clear, close = (
        [simulate(gaussian, rng, r, rules).pairs for _ in range(20)] for r in (1.25, 1.04)
    )
    assert np.median(clear) <= rules.min_pairs + 1
    assert np.median(close) > 2 * rules.min_pairs


def test_the_budget_that_unsure_names_usually_settles_it():
    rng, rules = np.random.default_rng(3), DecisionRule(0.02, 10)
    cases = [simulate(gaussian, rng, 1, rules, budget=4) for _ in range(100)]
    budgets = [case.budget_needed for case in cases if case.budget_needed]
    assert len(budgets) > 60
    assert min(budgets) > 4
    again = [simulate(gaussian, rng, 1, rules, budget).verdict for budget in budgets]
    assert again.count("same") >= 0.7 * len(again)


@pytest.mark.parametrize(
    ("pairs", "ratio", "advice"),
    [
        (3, 1.05, "3 pairs are too few"),
        (20, 1.05, "no budget would"),
        (20, 1, "measuring it again with"),
    ],
)
def test_stored_results_that_are_unsure_say_what_would_settle_them(pairs, ratio, advice):
    scatter = [0.3 * (pair - (pairs - 1) / 2) / pairs for pair in range(pairs)]
    size = math.log(ratio) * (1 - 1e-3)
    levels = [0.0] * pairs, [size + 1.2 * own for own in scatter]
    series = [SideSamples(values=[1.0] * pairs, log_times=own) for own in levels]
    case = compare("case", Measurement(sides=series), ("A", "B"), DecisionRule(0.05))
    assert (case.verdict, case.budget_needed) == ("unsure", None)
    assert case.reason.startswith(advice)


def test_the_usual_budget_grows_enough_to_settle_a_narrower_threshold():
    def noise(rng):
        return 2.5 * gaussian(rng)

    def unsure(threshold, budget):
        cases = [simulate(noise, rng, 1, DecisionRule(threshold, 20), budget) for _ in range(60)]
        return np.mean([case.verdict == "unsure" for case in cases])

    rng = np.random.default_rng(5)
    assert unsure(0.03, usual_budget(0.03)) <= 0.1 < 0.3 < unsure(0.03, usual_budget(0.05))


@settings(derandomize=True)
@given(strategies.lists(strategies.floats(-0.3, 0.3), min_size=3, max_size=30))
def test_swapping_the_sides_mirrors_the_verdict(levels):
    one = SideSamples(values=[1.0] * len(levels), log_times=[0.0] * len(levels))
    other = SideSamples(values=[1.0] * len(levels), log_times=levels)
    there, back = (
        judge(*pair, DecisionRule(0.05), timed=True) for pair in ((one, other), (other, one))
    )
    assert there.low * back.high == pytest.approx(1)
    assert back.verdict == {"slower": "faster", "faster": "slower"}.get(
        there.verdict, there.verdict
    )


@pytest.mark.parametrize(
    ("before", "after", "verdict", "ratio"),
    [(12, 12, "same", 1), (0, 0, "same", 1), (10, 12, "slower", 1.2), (100, 101, "same", 1.01),
     (0, 2, "slower", None), (2, 0, "faster", 0), (-3, -5, "faster", None),
     (-1000, -999, "same", None)],
)  # fmt: skip
def test_counts_are_compared_exactly(before, after, verdict, ratio):
    sides = (SideSamples(values=[value] * 4) for value in (before, after))
    judged = judge(*sides, DecisionRule(0.05), timed=False)
    assert (judged.verdict, judged.ratio) == (verdict, ratio)


def test_a_changed_count_must_hold_in_as_many_processes_as_any_change():
    sides = [SideSamples(values=[count] * 5) for count in (100, 200)]
    assert judge(*sides, DecisionRule(0.05, comparisons=1), timed=False).verdict == "slower"
    assert judge(*sides, DecisionRule(0.05, comparisons=20), timed=False).verdict == "unsure"


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [("same unsure faster skipped", 0), ("same slower", 1), ("slower failed", 3), ("skipped", 3)],
)
def test_the_exit_code_follows_the_worst_verdict(verdicts, code):
    side = Revision(label="a", commit="a")
    cases = [{"name": v, "verdict": v, "threshold": 0.05} for v in verdicts.split()]
    assert Report(before=side, after=side, cases=cases).exit_code() == code


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [("same unsure", 3), ("slower unsure", 1), ("same faster skipped", 0), ("slower failed", 3)],
)
def test_under_strict_unsure_exits_3_unless_something_is_slower(verdicts, code):
    side = Revision(label="a", commit="a")
    cases = [{"name": v, "verdict": v, "threshold": 0.05} for v in verdicts.split()]
    assert Report(before=side, after=side, cases=cases).exit_code(strict=True) == code


def history_errors(rng, count, choose_anchors):
    """Add one revision at a time, each on a machine that has drifted, and fit the series."""
    order = [str(number) for number in range(count)]
    truth = dict(zip(order, rng.normal(0, 0.05, count).cumsum(), strict=True))
    rotations = []
    for number in range(1, count):
        sides = [*choose_anchors([order[number]], order[:number], order), order[number]]
        machine = rng.normal(0, 0.3, 7)
        rotations.append({s: truth[s] + machine + rng.normal(0, 0.015, 7) for s in sides})
    points = relative_series(rotations, order)
    errors = [math.log(points[s].ratio) - (truth[s] - truth["0"]) for s in order[1:]]
    return np.array(errors), np.array([points[s].error for s in order[1:]])


def test_errors_do_not_pile_up_along_a_history():
    rng = np.random.default_rng(4)
    runs = [history_errors(rng, 100, anchors_for) for _ in range(10)]
    errors, claimed = (np.array(part) for part in zip(*runs, strict=True))
    chained = [history_errors(rng, 100, lambda new, old, order: old[-1:])[0] for _ in range(10)]

    def rms(values):
        return np.sqrt(np.mean(np.square(values)))

    assert rms(errors[:, -20:]) < 1.3 * rms(errors[:, :20]) < 0.012
    assert rms(np.array(chained)[:, -20:]) > 5 * rms(errors[:, -20:])
    assert 0.8 < rms(errors / claimed) < 1.2


def test_revisions_that_no_rotation_ties_together_have_separate_references():
    rotations = [
        {"a": [0, 0, 0], "b": [1, 1, 1]},
        {"c": [0, 0, 0], "d": [0, 0, 0], "gone": [0] * 3},
    ]
    points = relative_series(rotations, "abcde")
    assert {name: p.reference for name, p in points.items()} == dict(
        zip("abcd", "aacc", strict=True)
    )
    assert points["b"].ratio == pytest.approx(math.e)


def test_a_range_is_measured_in_groups_of_neighbours():
    assert in_groups("abcdefghi") == ["abc", "def", "ghi"]
    assert in_groups("") == []


def test_the_oldest_revision_joins_once_for_every_four_measured_results():
    order = "abcdefghijkl"
    joined = [new for at, new in enumerate(order) if "a" in anchors_for(new, order[:at], order)]
    assert joined == ["b", "d", "h", "l"]
    assert anchors_for("fghi", "abcde", order) == ("a", "e")
    assert anchors_for("h", "abcdefg", order, carried=2) == ("g",)


def test_revisions_that_an_earlier_method_paired_are_joined_at_one_place():
    assert anchors_for("d", "abc", "abcde") == ("a", "c")
    assert anchors_for("d", "abc", "abcde", "abc") == ("c",)
    assert anchors_for("h", "abcdefg", "abcdefgh", "abc") == ("d", "g")
    assert anchors_for("a", "bc", "abc", "bc") == ("b",)
