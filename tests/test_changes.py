"""Finding changes in a stored history, on seeded simulations."""

import math
import random

import numpy as np
import pytest

from torchpace.dashboard.machine_data import _hardware_of
from torchpace.history.case_history import CaseHistory, RawValue, curve_of
from torchpace.history.changes import ChangeFinder
from torchpace.history.relative_series import MIN_ERROR, relative_series
from torchpace.history.repeats import Repeat
from torchpace.stats.verdicts import DecisionRule


def nightly(truth, rng, drift=0.2, noise=0.01, paired=True):
    """Each revision is measured on a day of its own, with the one before it and the first."""
    history = CaseHistory()
    for at, value in enumerate(truth):
        rotation = f"r{at}" if paired and at else None
        history.raw_values[str(at)] = RawValue(
            value * rng.lognormvariate(0, drift), noise, rotation
        )
        if rotation:
            history.rotations[rotation] = {
                str(side): [math.log(truth[side]) + rng.gauss(0, noise) for _ in range(10)]
                for side in {0, at - 1, at}
            }
    return history


def changes_in(history, breaks=(), cases=1):
    order, rules = list(history.raw_values), DecisionRule(0.05, cases)
    curve = curve_of(history, relative_series(history.rotations.values(), order), rules)
    finder = ChangeFinder(history, curve, dict.fromkeys(order, rules))
    finder.judge_along(order, 30)
    return finder.along(order, set(map(str, breaks)))


@pytest.mark.parametrize("seed", range(10))
def test_pairs_find_the_real_steps_of_a_long_history_and_overrule_every_raw_one(seed):
    truth = [1.0] * 20 + [1.1] * 60 + [0.8] * 20
    found = changes_in(nightly(truth, random.Random(seed)), breaks=range(1, 100, 3))
    assert [(change.after, change.judged.verdict) for change in found] == [
        *[("20", "slower"), ("80", "faster")]
    ]
    assert math.exp(found[0].size) == pytest.approx(1.1, rel=0.02)


@pytest.mark.parametrize(
    ("truth", "fate", "at"),
    [
        ([1, 2, 2, 2], "lasts", None),
        ([1, 2, 3, 2], "lasts", None),
        ([1, 2, 1.4, 1.4], "partly undone", None),
        ([1, 2, 1.4, 1], "undone", "3"),
        ([1, 2, 1, 2], "undone", "2"),
        ([1, 1.1, 1.075, 1.05, 1.025, 1], "undone", None),
    ],
)
def test_a_change_is_followed_to_the_newest_revision(truth, fate, at):
    first, *_ = changes_in(nightly(truth, random.Random(0), noise=0.002))
    assert (first.after, first.fate, first.undone_at) == ("1", fate, at)


def test_a_raw_step_is_suspected_only_if_it_stands_out_and_settled_by_pairs():
    truth = [1.0] * 10 + [1.3] * 10
    quiet, noisy = (nightly(truth, random.Random(1), drift, paired=False) for drift in (0.02, 0.5))
    (change,) = changes_in(quiet, breaks=[5, 10])
    assert (change.after, change.judged) == ("10", None)
    assert changes_in(noisy, breaks=[10]) == []
    quiet.repeats["9", "10"] = [Repeat(verdict="slower", ratio=1.25, low=1.2, high=1.3)]
    (change,) = changes_in(quiet)
    assert (change.size, change.judged.confirmed) == (math.log(1.25), False)


def test_a_count_that_leaves_zero_is_a_change():
    history = CaseHistory({str(at): RawValue(value) for at, value in enumerate([0, 0, 2, 2])})
    (change,) = changes_in(history, breaks=[2])
    assert change.after == "2" and change.size > 0


def test_the_band_covers_the_truth_as_often_as_it_claims():
    rng, missed = random.Random(2), 0
    for _ in range(400):
        history = nightly([1, 1.2, 1.2, 0.9], rng, noise=0.05)
        points = relative_series(history.rotations.values(), list(history.raw_values))
        curve = curve_of(history, points, DecisionRule(0.05))
        missed += abs(math.log(curve["3"].value / curve["0"].value / 0.9)) > curve["3"].half
    assert 4 <= missed <= 0.07 * 400


@pytest.mark.parametrize("seed", range(20))
def test_sparse_elimination_agrees_with_plain_least_squares(seed):
    rng, names = random.Random(seed), [str(at) for at in range(9)]
    members = [[name, rng.choice(names[:at])] for at, name in enumerate(names) if at]
    members += [rng.sample(names, rng.randint(2, 5)) for _ in range(4)]
    # Without noise within a rotation, each of its levels has the least error.
    rotations = [{name: [rng.gauss(0, 1)] * 3 for name in group} for group in members]
    rows = [(int(n), 9 + r, own[0]) for r, one in enumerate(rotations) for n, own in one.items()]
    design = np.zeros((len(rows), 9 + len(rotations)))
    for row, (revision, rotation, _) in enumerate(rows):
        design[row, [revision, rotation]] = 1
    covariance = np.linalg.inv(design[:, 1:].T @ design[:, 1:])
    levels = covariance @ design[:, 1:].T @ [level for *_, level in rows]
    _, *points = relative_series(rotations, names).values()
    assert [math.log(point.ratio) for point in points] == pytest.approx(levels[:8])
    errors = MIN_ERROR * np.sqrt(covariance.diagonal()[:8])
    assert [point.error for point in points] == pytest.approx(errors)


@pytest.mark.parametrize("joined", [True, False])
def test_a_new_method_makes_no_step_among_results_of_asvs(joined):
    """It reads 30% less. Its one rotation had the first and the last of asv's as anchors."""
    history = CaseHistory({str(at): RawValue(1.0, 0.01) for at in range(6)})
    for at in range(6, 16):
        history.raw_values[str(at)] = RawValue(0.7, 0.01, "r" if joined else None, "mean")
    if joined:
        history.rotations["r"] = {str(at): [0.0] * 7 for at in (0, *range(5, 16))}
        points = relative_series(history.rotations.values(), list(history.raw_values))
        curve = curve_of(history, points, DecisionRule(0.05))
        assert [point.value for point in curve.values()] == pytest.approx([1] * 16)
    assert changes_in(history, breaks=[6]) == []


@pytest.mark.parametrize(
    ("truth", "breaks", "found"),
    [
        ([1] * 9 + [0.4] + [1] * 9, [9, 10], []),
        ([1] * 9 + [2.5, 2.5] + [1] * 9, [9, 11], []),
        ([1] * 9 + [0.4] + [2] * 9, [9, 10], [("8", "10", 2)]),
        ([1] * 9 + [1.5] + [2] * 9, [9, 10], [("8", "9", 1.5), ("9", "10", 1.33)]),
        ([1, 2, 1], [1, 2], [("0", "1", 2), ("1", "2", 0.5)]),
    ],
)
def test_a_raw_value_or_two_past_both_longer_stretches_around_are_no_change(truth, breaks, found):
    changes = changes_in(nightly(truth, random.Random(0), drift=0, paired=False), breaks)
    assert [(one.before, one.after, round(math.exp(one.size), 2)) for one in changes] == found


def test_a_confirmed_regression_that_then_shrinks_by_about_the_threshold_is_listed_once():
    history = nightly([1] * 5 + [5] + [4.79] * 4, random.Random(0), noise=0.005)
    changes = changes_in(history, breaks=[5, 6])
    assert [(one.before, one.after, bool(one.judged)) for one in changes] == [("4", "5", True)]


def test_a_revision_that_notes_no_cpu_model_has_that_of_its_neighbour():
    facts = {"a": {}, "b": {"cpu_model": "old"}, "c": {}, "d": {"cpu_model": "new"}, "e": {}}
    a, b, c, d, e = _hardware_of(facts).values()
    assert a == b == c != d == e


def test_a_raw_step_to_other_hardware_is_no_change():
    history = nightly([1, 1, 2, 2], random.Random(0), drift=0, paired=False)
    order, rule = list(history.raw_values), DecisionRule(0.05)
    finder = ChangeFinder(
        history, curve_of(history, {}, rule), dict.fromkeys(order, rule), {"1": "a", "2": "b"}
    )
    assert finder.along(order, {"2"}) == [] != changes_in(history, breaks=[2])
