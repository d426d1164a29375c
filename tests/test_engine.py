"""When turns and pairs end, and what a failing side does to the others, on a scripted clock."""

import random
import time

import numpy as np
import pytest
from simulation import ROUNDS, FakeSide, Machine

from torchpace.analysis.comparison import compare
from torchpace.analysis.verdicts import DecisionRule
from torchpace.measure import pairs
from torchpace.measure.outcomes import CaseFailed, CaseSkipped
from torchpace.measure.sampling import OVERRUN, UNMEASURED, StoppingRule

RULE = DecisionRule(0.05, 20)


def machine(jitter=0.0, bias=0.0, sides=2, **options):
    rng = np.random.default_rng(0)
    return Machine(
        lambda: rng.normal(0, jitter, (sides, ROUNDS)) + rng.normal(0, bias, (sides, 1)), **options
    )


def run(on, *sides, budget=20, **options):
    sides = [side if isinstance(side, FakeSide) else FakeSide(on, side) for side in sides]
    return on.measure(sides, StoppingRule(RULE, budget, 60, **options), random.Random(0))


def test_a_pair_ends_once_it_is_precise_and_a_noisy_one_when_its_time_is_up():
    calm, noisy = machine(0.001), machine(0.3)
    run(calm, 0.01, 0.01), run(noisy, 0.01, 0.01)
    seconds = [np.mean([pair[0].turns for pair in one.pairs]) * 0.01 for one in (calm, noisy)]
    assert seconds[0] < 0.07
    assert seconds[1] == pytest.approx(pairs.SECONDS_PER_SIDE, rel=0.1)


def test_a_pair_that_was_dear_to_set_up_gives_more_turns():
    cheap, dear = machine(0.3), machine(0.3, setup_seconds=1)
    run(cheap, 0.01, 0.01), run(dear, 0.01, 0.01)
    assert dear.pairs[0][0].turns > 3 * cheap.pairs[0][0].turns


def test_an_open_case_stops_within_a_pair_of_its_budget():
    measured = run(machine(0.01, bias=0.3), 0.01, 0.01, budget=10)
    assert compare("case", measured, "AB", RULE).verdict == "unsure"
    assert 10 <= measured.seconds < 10.8


@pytest.mark.parametrize(("call_seconds", "count"), [(2, RULE.min_pairs), (7, 4), (100, 3)])
def test_long_calls_overrun_the_budget_for_the_pairs_that_a_verdict_needs(call_seconds, count):
    measured = run(machine(), call_seconds, call_seconds)
    assert len(measured.sides[0].values) == count
    assert count == RULE.min_pairs or measured.seconds >= OVERRUN * 20


def test_precision_goes_on_after_the_verdict_until_the_interval_is_narrow():
    def compared(**options):
        return compare("case", run(machine(0.01, 0.02), 0.01, 0.047, **options), "AB", RULE)

    usual, precise = compared(), compared(precision=0.02, budget=60)
    assert (usual.verdict, usual.pairs, usual.is_within(0.02)) == ("slower", RULE.min_pairs, False)
    assert precise.low <= 4.7 <= precise.high <= 1.02 * precise.ratio
    assert precise.seconds < 60


def test_a_case_takes_its_share_of_the_total_and_more_only_for_the_fewest_pairs():
    def measured(call_seconds):
        limit = {"deadline": time.time() + 100, "share": 0.05}
        return run(machine(0.01, bias=0.3), call_seconds, call_seconds, **limit)

    assert 4.9 <= measured(0.01).seconds < 5.8
    assert len(measured(1).sides[0].values) == RULE.min_pairs


def test_the_total_overrides_the_fewest_pairs_and_the_case_then_fails():
    measured = run(machine(), 2, 2, deadline=time.time() + 20)
    case = compare("case", measured, "AB", RULE)
    assert (case.verdict, case.reason) == ("failed", UNMEASURED)
    assert measured.seconds < 30


def test_each_side_goes_first_equally_often():
    on = machine(0.01, bias=0.3)
    run(on, 0.01, 0.02)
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


@pytest.mark.parametrize("cost", [1e-7, 1e-5, 1e-3, 0.02, 2.0])
def test_a_turn_is_short_and_sides_of_similar_speed_make_the_same_calls(cost):
    (calls, lead_in), other = pairs.plan_turns([cost, 2 * cost], single_threaded=True)
    assert other == (calls, lead_in)
    assert calls == 1 or calls * cost == pytest.approx(pairs.TURN_SECONDS, rel=0.2)
    assert bool(lead_in) == (cost < pairs.SHORT_CALL) and lead_in <= calls
    slow = pairs.plan_turns([cost, 100 * cost], single_threaded=True)[1][0]
    assert slow == 1 or slow <= calls / 50


@pytest.mark.parametrize("gpu", [None, {"name": "a card"}])
def test_on_a_gpu_an_untimed_call_pays_for_the_switch_of_context(gpu):
    lead_ins = []

    def watch(request, worker):
        worker.messages.gpu = gpu
        if request == "turn":
            lead_ins.append(worker.request[1]["lead_in"])

    on = machine()
    run(on, FakeSide(on, 0.01, watch), FakeSide(on, 0.01, watch))
    assert set(map(bool, lead_ins)) == {bool(gpu)}


def test_threads_are_woken_before_a_call_that_would_need_no_lead_in_alone():
    assert [pairs.plan_turns([0.02], alone)[0][1] for alone in (True, False)] == [0, 1]


@pytest.mark.parametrize("period", [2, 3, 4])
def test_untimed_calls_do_not_fall_in_step_with_work_that_is_done_every_few_calls(period):
    rng, made, timed = random.Random(0), 0, []
    for _ in range(1000):
        (turn, other) = pairs.shifted(pairs.plan_turns([0.01, 0.01], single_threaded=False), rng)
        assert turn == other and turn[0] == 1
        made += sum(turn)
        timed.append(made % period == 0)
    assert sum(timed) == pytest.approx(1000 / period, rel=0.15)
