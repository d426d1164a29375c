"""Stored results get the verdict of their live samples, in `run`, `asv compare` and the page."""

import math
import random
from itertools import combinations

import pytest

from torchpace.dashboard.verdict_table import LETTERS, RevisionPairs
from torchpace.history.asv_files import save_suite
from torchpace.history.case_history import CaseHistory, RawValue, curve_of
from torchpace.history.changes import ChangeFinder
from torchpace.history.reading import read_histories
from torchpace.history.repeats import widen
from torchpace.history.store import ResultStore
from torchpace.history.stored_comparisons import NOT_PAIRED, compare_revisions, compare_stored
from torchpace.protocol.cases import cases_of
from torchpace.protocol.metrics import BY_METHOD, MEMORY, OPERATORS, PLAIN, TIME
from torchpace.stats.comparison import ONE_SERVER, compare
from torchpace.stats.samples import Measurement, Method, SideSamples
from torchpace.stats.verdicts import DecisionRule

A, B, C = (letter * 40 for letter in "abc")
BENCHMARK = {"name": "suite.time_x", "unit": "seconds", "type": "time", "version": "1"}
BENCHMARK |= {"params": [], "param_names": []}
(CASE,) = cases_of(BENCHMARK)
RULE = DecisionRule(0.05, 1, TIME)


def header(machine, commit):
    own = {"commit_hash": commit, "env_name": "env", "date": 0, "python": "3.11"}
    return own | {"params": machine, "requirements": {}, "env_vars": {}}


@pytest.fixture
def store(tmp_path):
    save_suite(tmp_path, {BENCHMARK["name"]: BENCHMARK})
    return ResultStore(tmp_path, {name: {"machine": name} for name in ("box", "other")}, header)


def pairs(ratios, servers=()):
    sides = [
        SideSamples(values=own, log_times=list(map(math.log, own)), servers=list(servers))
        for own in ([1.0] * len(ratios), ratios)
    ]
    return Measurement(sides=sides, method=Method(statistic="mean", allocator="default"))


def put(store, measured, commits, new=None, machine="box", append=False):
    environments = {commit: {} for commit in new or commits}
    store.for_writing(machine).put(CASE, measured, commits, environments, append)


def everywhere(store, step):
    """The judgements of `run`, of `asv compare` and of the dashboard."""
    (row,) = compare_revisions(store.results_dir, "box", "env", step, 0.05, lambda case: None)
    (machine,) = read_histories(store.results_dir)
    history, order = machine.cases[CASE.name].history, sorted(machine.dates)
    curve = curve_of(history, history.relative(order), RULE)
    finder = ChangeFinder(history, curve, dict.fromkeys(order, RULE))
    return [compare_stored(store, CASE, step, ("A", "B"), RULE), row.paired, finder.judge(step)]


@pytest.mark.parametrize("new", [[A, B], [B]], ids=["both new", "with an anchor"])
@pytest.mark.parametrize(
    ("servers", "verdict", "reason"),
    [
        ([4711] * 9 + [4712] * 3, "unsure", ONE_SERVER),
        ([4711, 4712] * 6, "slower", None),
        ([], "slower", None),
    ],
)
def test_a_stored_change_must_hold_without_any_one_server(store, new, servers, verdict, reason):
    measured = pairs([1.2] * 9 + [1.01] * 3, servers)
    put(store, Measurement(sides=measured.sides[:1], method=measured.method), [A])
    put(store, measured, [A, B], new)
    live = compare(CASE.name, measured, ("A", "B"), RULE)
    assert (live.verdict, live.reason) == (verdict, reason)
    widen(live, RULE)
    for found in everywhere(store, (A, B)):
        assert (found.verdict, found.reason) == (verdict, reason)
        assert (found.low, found.high) == pytest.approx((live.low, live.high), rel=1e-4)


@pytest.mark.parametrize(
    ("earlier", "kept"), [([7] * 4, [0, 0, 0, 0, 1, 1, 2]), ([], [0, 1, 2, 3, 4, 4, 5])]
)
def test_appended_pairs_come_from_other_servers(store, earlier, kept):
    put(store, pairs([1.2] * 4, earlier), [A, B])
    put(store, pairs([1.2] * 3, [7, 7, 8]), [A, B], append=True)
    assert store.get(B, CASE).paired.servers == {B: kept}
    assert {found.verdict for found in everywhere(store, (A, B))} == {"slower"}


def test_revisions_that_share_an_anchor_have_one_verdict_and_one_ratio(store):
    put(store, pairs([1.1] * 7), [A, B])
    put(store, pairs([1.32] * 7), [A, C], [C])
    for found in everywhere(store, (B, C)):
        assert (found.verdict, found.ratio) == ("slower", pytest.approx(1.2, rel=1e-4))


def test_an_anchor_links_no_revisions_of_two_machines(store):
    put(store, pairs([1.1] * 7), [A, B])
    put(store, pairs([1.32] * 7), [A, C], [C], machine="other")
    found = compare_stored(store, CASE, (B, C), ("B", "C"), RULE)
    assert (found.verdict, found.reason, found.before) == ("unsure", NOT_PAIRED, 1.1)


def random_history(rng, metric):
    """Revisions that are paired with an earlier one or not, exact or noisy, by two methods."""
    history, is_check = CaseHistory(), metric.least_threshold is not None
    size = max(metric.floor, 1e-3) * rng.choice([3, 100])
    truth = [rng.choice([0, 1, 1, 1, 1.02, 1.06, 1.3, 4]) * size for _ in range(12)]
    if metric is PLAIN:
        truth = [value * rng.choice([1, 1, 1, -1]) for value in truth]
    varying = rng.choice([0, 0.5, 1])
    for at, value in enumerate(truth):
        noise = rng.choice([0.003, 0.05]) if value and rng.random() < varying else None
        samples = [value * rng.gauss(1, noise) for _ in range(7)] if noise else [value]
        if rng.random() < 0.2 or (noise and metric.drifts and not is_check):
            samples = []
        rotation, anchor = None, rng.randrange(at or 1)
        if at and min(value, truth[anchor]) > 0 and rng.random() < 0.8:
            rotation = f"r{at}"
            history.rotations[rotation] = {
                str(side): [math.log(truth[side]) + rng.gauss(0, noise or 0) for _ in range(7)]
                for side in (anchor, at)
            }
        scale = rng.choice([None, None, None, "another"])
        history.raw_values[str(at)] = RawValue(value, noise, rotation, scale, samples)
    return history


@pytest.mark.parametrize(
    "metric", [TIME, MEMORY, OPERATORS, PLAIN, *BY_METHOD.values()], ids=lambda one: one.unit
)
def test_the_table_of_all_revisions_agrees_with_the_verdict_on_each_two(metric):
    rng, seen = random.Random(0), set()
    rule = DecisionRule(0 if metric is OPERATORS else 0.05, 10, metric)
    for _ in range(25):
        history = random_history(rng, metric)
        order = list(history.raw_values)
        curve = curve_of(history, history.relative(order), rule)
        finder = ChangeFinder(history, curve, dict.fromkeys(order, rule))
        steps = sorted(combinations(order, 2), key=lambda step: int(step[1]))
        for step in (step for step in steps if history.shared(*step)):
            finder.judge(step)
        letters = RevisionPairs(order, [order], (), 1).letters(finder)
        for step, letter in zip(steps, letters, strict=True):
            found = history.judge(step, rule, curve)
            assert letter == LETTERS[found.verdict if found else "not paired"], step
            seen.add(letter)
    assert seen == set("+-=?.")
