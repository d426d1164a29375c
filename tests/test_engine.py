"""When a case ends, and what a failing side does to the others, on a scripted clock."""

import random
import time

import numpy as np
import pytest
from simulation import ROUNDS, FakeSide, Machine

from torchpace.engine.policies import OVERRUN, TARGET_PRECISION, SequentialPolicy, Time
from torchpace.processes.failures import UNMEASURED, CaseFailed, CaseSkipped
from torchpace.stats.comparison import compare
from torchpace.stats.verdicts import DecisionRule

RULE = DecisionRule(0.05, 20)


def machine(jitter=0.0, bias=0.0, sides=2, **options):
    rng = np.random.default_rng(0)
    return Machine(
        lambda: rng.normal(0, jitter, (sides, ROUNDS)) + rng.normal(0, bias, (sides, 1)), **options
    )


def run(on, *sides, budget=20, **options):
    sides = [side if isinstance(side, FakeSide) else FakeSide(on, side) for side in sides]
    job = {name: options.pop(name) for name in ("deadline", "share") if name in options}
    return on.measure(sides, SequentialPolicy(RULE, budget, **options), random.Random(0), **job)


def test_a_pair_that_was_dear_to_set_up_gives_more_turns():
    cheap, dear = machine(0.3), machine(0.3, setup_seconds=1)
    run(cheap, 0.01, 0.01), run(dear, 0.01, 0.01)
    assert dear.pairs[0][0].turns > 3 * cheap.pairs[0][0].turns


def test_an_open_case_stops_within_a_pair_of_its_budget():
    measured = run(machine(0.01, bias=0.3), 0.01, 0.01, budget=10, precision=0.01)
    assert compare("case", measured, "AB", RULE).verdict == "unsure"
    assert 10 <= measured.seconds < 10.8


def test_a_hopeless_case_gives_up_and_its_time_settles_another():
    def verdict(bias, spare):
        on = machine(bias=bias)
        on.spare_seconds = spare
        measured = run(on, 0.1, 0.1, budget=12)
        return compare("case", measured, "AB", RULE).verdict, measured.seconds, on.spare_seconds

    hopeless, seconds, spare = verdict(0.5, 0)
    assert hopeless == "unsure" and seconds < 5
    assert spare == pytest.approx(12 - seconds)
    assert verdict(0.07, 0)[0] == "unsure"
    helped, longer, left = verdict(0.07, spare)
    assert helped == "same" and longer > 12
    assert left == pytest.approx(24 - seconds - longer)


def test_asking_whether_a_case_is_done_changes_no_later_answer():
    measured = run(machine(bias=0.5), 0.1, 0.1, budget=12)
    policy, spent = SequentialPolicy(RULE, 12), Time(measured.seconds)
    assert [policy.is_done(measured.sides, True, spent) for _ in range(3)] == [True] * 3


def test_a_likely_change_goes_on_past_its_budget_until_it_is_settled():
    measured = run(machine(bias=0.35), 0.5, 1, budget=5)
    assert compare("case", measured, "AB", RULE).verdict == "slower"
    assert len(measured.sides[0].values) > RULE.min_pairs and measured.seconds > 10


@pytest.mark.parametrize(
    ("call_seconds", "ratio", "count"),
    [(2, 1.07, RULE.min_pairs), (12, 1.07, 4), (100, 1.07, 3), (100, 2, RULE.min_pairs)],
)
def test_long_calls_overrun_the_budget_for_the_pairs_of_a_verdict(call_seconds, ratio, count):
    measured = run(machine(), call_seconds, ratio * call_seconds)
    assert len(measured.sides[0].values) == count
    assert count == RULE.min_pairs or measured.seconds >= OVERRUN * 20


def test_a_large_change_gets_an_interval_to_quote_and_precision_a_narrower_one():
    def compared(**options):
        return compare("case", run(machine(0.01, 0.05), 0.05, 0.235, **options), "AB", RULE)

    usual, precise = compared(), compared(precision=0.04, budget=60)
    assert usual.verdict == "slower" and usual.pairs > RULE.min_pairs
    assert usual.is_within(TARGET_PRECISION) and not usual.is_within(0.04)
    assert precise.low <= 4.7 <= precise.high <= 1.04 * precise.ratio
    assert precise.seconds < 60


def lucky(factors):
    return {"factor": lambda worker: factors.get(worker.origin, 1)}


@pytest.mark.parametrize("unlucky", [0, 1])
@pytest.mark.parametrize(("truth", "verdict"), [(1, "same"), (1.1, "slower")])
def test_the_luck_of_one_fork_server_is_outvoted(unlucky, truth, verdict):
    on = machine(0.01, 0.003)
    measured = run(on, 0.01, FakeSide(on, 0.01 * truth, **lucky({unlucky: 1.29})))
    case = compare("case", measured, "AB", RULE)
    assert case.verdict == verdict and case.low <= truth <= case.high < 1.05 * truth


def test_a_change_that_only_one_fork_server_shows_is_not_called():
    measured = run(machine(0.01, 0.003), 0.01, 0.012)
    assert len(set(measured.sides[1].servers)) == 2
    measured.sides[1].servers = [0] * len(measured.sides[1].servers)
    case = compare("case", measured, "AB", RULE)
    assert case.verdict == "unsure" and "one fork server" in case.reason


def test_a_change_that_short_turns_bend_is_measured_again_in_long_ones():
    def shared(worker):
        return 1.3 if worker.request[1].get("calls") == 4 else 1

    on = machine(0.01, 0.005)
    case = compare("case", run(on, FakeSide(on, 0.001, factor=shared), 0.002), "AB", RULE)
    assert (case.verdict, case.method.turns) == ("slower", "long")
    assert case.low <= 2 <= case.high


def test_page_faults_add_to_a_change_that_the_steadied_allocator_shows_in_part():
    on = machine(0.01, 0.003)
    faulting = FakeSide(on, 0.01, pages=3000, factor=lambda worker: 1.08 if worker.steady else 1.2)
    case = compare("case", run(on, 0.01, faulting), "AB", RULE)
    assert case.low <= 1.2 <= case.high and case.method.needs_page_faults


@pytest.mark.parametrize(
    ("pages", "verdict", "allocator"), [(1050, "same", "steadied"), (3000, "slower", "default")]
)
def test_a_side_that_needs_more_memory_pays_for_its_page_faults(pages, verdict, allocator):
    on = machine(0.01, 0.003)
    faulting = FakeSide(on, 0.01, pages=pages, factor=lambda worker: 1 if worker.steady else 1.2)
    case = compare("case", run(on, 0.01, faulting), "AB", RULE)
    assert (case.verdict, case.method.allocator) == (verdict, allocator)
    assert any("B needs 8.2 MB more" in note for note in case.notes) == (verdict == "slower")


def test_a_case_takes_its_share_of_the_total_and_more_only_for_the_fewest_pairs():
    def measured(call_seconds):
        limit = {"deadline": time.time() + 100, "share": 0.05, "precision": 0.01}
        return run(machine(0.01, bias=0.3), call_seconds, call_seconds, **limit)

    assert 4.9 <= measured(0.01).seconds < 5.8
    assert len(measured(1).sides[0].values) == RULE.min_pairs


def test_the_total_overrides_the_fewest_pairs_and_the_case_then_fails(monkeypatch):
    on = machine()
    monkeypatch.setattr(time, "time", lambda: on.now)
    measured = run(on, 2, 4, deadline=20)
    case = compare("case", measured, "AB", RULE)
    assert (case.verdict, case.reason) == ("failed", UNMEASURED)
    assert measured.seconds < 30


def test_each_side_goes_first_equally_often():
    on = machine(0.01, bias=0.3)
    run(on, 0.05, 0.051)
    firsts = [pair[0].side.call_seconds for pair in on.pairs]
    assert all(one != other for one, other in zip(firsts[::2], firsts[1::2], strict=False))


def raising(error, when=lambda worker: True):
    def trouble(request, worker):
        if request == "setup" and when(worker):
            raise error

    return trouble


def test_a_failure_on_one_side_is_told_from_one_on_both():
    on, crash = machine(), raising(CaseFailed("boom", "the output"))
    for troubles, reason in (
        ([crash, raising(None, lambda _: False)], "A: boom"),
        ([crash] * 2, "boom"),
    ):
        measured = run(on, *(FakeSide(on, 0.01, trouble) for trouble in troubles))
        case = compare("case", measured, "AB", RULE)
        assert (case.verdict, case.reason, case.printed) == ("failed", reason, "the output")
    assert not any(worker.alive for pair in on.pairs for worker in pair)


def test_in_a_history_the_other_revisions_go_on_without_one_that_is_skipped():
    on = machine(sides=3)
    skipped = FakeSide(on, 0.01, raising(CaseSkipped("no GPU")))
    measured = run(on, 0.01, skipped, 0.02, needed=[1, 2], min_samples=7)
    assert [(side.status, len(side.values)) for side in measured.sides] == [
        *(("ok", 7), ("skipped", 0), ("ok", 7))
    ]


@pytest.mark.parametrize(
    "error", ["CUDA out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED"]
)
def test_sides_that_do_not_fit_together_go_one_at_a_time(error):
    on = machine()
    crowded = raising(CaseFailed(error), lambda _: sum(w.alive for w in on.pairs[-1]) > 1)
    measured = run(on, FakeSide(on, 0.01, crowded), FakeSide(on, 0.02, crowded))
    assert measured.one_at_a_time
    assert compare("case", measured, "AB", RULE).ratio == pytest.approx(2)


@pytest.mark.parametrize(("ratio", "verdict"), [(2, "slower"), (0.5, "faster"), (1.05, "unsure")])
def test_a_large_change_behind_a_dear_setup_is_settled_whatever_the_budget(ratio, verdict):
    measured = run(machine(0.01, 0.03, setup_seconds=10), 0.01, 0.01 * ratio, budget=1)
    case = compare("case", measured, "AB", RULE)
    assert case.verdict == verdict and (case.pairs == 3) == (verdict == "unsure")
