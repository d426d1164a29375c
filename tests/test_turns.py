"""How calls are cut into turns, and which turns count, on a scripted clock."""

import os
import random

import numpy as np
import pytest
from noises import gaussian
from simulation import FakeSide, Machine, simulate

from torchpace.engine.policies import SequentialPolicy
from torchpace.samplers import turn_plan
from torchpace.samplers.calls import BUSY
from torchpace.stats.comparison import compare
from torchpace.stats.verdicts import DecisionRule

RULE = DecisionRule(0.05, 20)


def run(on, *sides):
    measured = on.measure(sides, SequentialPolicy(RULE, 20), random.Random(0))
    return compare("case", measured, "AB", RULE)


def calm():
    return Machine(lambda: np.zeros((2, 1)))


@pytest.mark.parametrize("cost", [1e-7, 1e-5, 1e-3, 0.02, 2.0])
def test_a_turn_is_short_and_sides_of_similar_speed_make_the_same_calls(cost):
    one, other = turn_plan.plan_turns([cost, 2 * cost])
    assert one == other
    assert one.calls == 1 or one.calls * cost == pytest.approx(turn_plan.TURN_SECONDS, rel=0.2)
    assert one.lead_in <= one.calls / 20
    slow = turn_plan.plan_turns([cost, 100 * cost])[1].calls
    assert slow == 1 or slow <= one.calls / 50


@pytest.mark.parametrize("gpu", [None, {"name": "a card"}])
def test_on_a_gpu_an_untimed_call_pays_for_the_switch_of_context_and_nothing_is_sliced(gpu):
    lead_ins = []

    def watch(request, worker):
        worker.messages.gpu = gpu
        if request == "turn":
            lead_ins.append(worker.request[1]["lead_in"])

    on = calm()
    case = run(on, FakeSide(on, 0.02, watch), FakeSide(on, 0.02, watch))
    assert set(map(bool, lead_ins)) == {bool(gpu)}
    assert case.method.turns == ("short" if gpu else "sliced")


@pytest.mark.parametrize("period", [2, 3, 4])
def test_untimed_calls_do_not_fall_in_step_with_work_that_is_done_every_few_calls(period):
    rng, made, timed = random.Random(0), 0, []
    for _ in range(1000):
        turn, other = turn_plan.shifted(turn_plan.plan_turns([0.01, 0.01], on_gpu=True), rng)
        assert turn == other and turn.calls == 1
        made += turn.calls + turn.lead_in
        timed.append(made % period == 0)
    assert sum(timed) == pytest.approx(1000 / period, rel=0.15)


@pytest.mark.parametrize(
    ("seconds", "replies", "expected"),
    [
        (0.1, {}, "sliced"),
        (0.005, {}, "short"),
        (0.1, {"single_threaded": False}, "short"),
        (0.1, {"single_threaded": lambda worker: worker.request[0] != "turn"}, "short"),
        (0.1, {"writes": True}, "short"),
        (0.1, {"waits": True}, "short"),
        (0.1, {"slept": 0.05}, "short"),
        (0.1, {"adjusts": False}, "short"),
        (0.1, {"clock_reads": lambda w: 5 * w.request[1].get("count_clock_reads", 0)}, "short"),
    ],
    ids=[
        "long",
        "short",
        "threads",
        "late threads",
        "writes",
        "waits",
        "locks",
        "own timer",
        "busy-waits",
    ],
)
def test_only_long_calls_that_sharing_a_core_leaves_as_they_are_run_in_slices(
    seconds, replies, expected
):
    on = calm()
    case = run(on, FakeSide(on, seconds), FakeSide(on, seconds, **replies))
    assert (case.verdict, case.pairs, case.method.turns) == ("same", 3, expected)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a second core")
@pytest.mark.parametrize(
    ("replies", "most_alive"), [({}, 4), ({"writes": True}, 2), ({"single_threaded": False}, 2)]
)
def test_the_next_pair_starts_early_only_if_it_cannot_disturb(replies, most_alive):
    on, alive = calm(), []

    def watch(request, worker):
        alive.append(sum(worker.alive for pair in on.pairs for worker in pair))

    core = min(os.sched_getaffinity(0))
    run(on, *(FakeSide(on, 0.01, watch, core=core, **replies) for _ in "AB"))
    assert max(alive) == most_alive
    assert all(worker.request[0] == "teardown" for pair in on.pairs for worker in pair)
    assert not any(worker.alive for pair in on.pairs for worker in pair)


@pytest.mark.parametrize("at_random", [False, True], ids=["counted", "at random"])
@pytest.mark.parametrize("period", [10, 100])
def test_a_stall_counts_in_full_and_is_said_to_lie_in_the_tail(period, at_random):
    rng = np.random.default_rng(0)

    def stall(worker):
        count = rng.integers(period) if at_random else worker.calls + 1
        return 1 + 0.2 * period * (count % period == 0)

    cases = [simulate(gaussian, rng, 1, RULE, 20, 0.003, factor=stall) for _ in range(8)]
    assert {(case.verdict, case.in_tail) for case in cases} == {("slower", True)}
    assert all(case.low <= 1.2 <= case.high for case in cases)
    assert np.mean([case.ratio for case in cases]) == pytest.approx(1.2, abs=0.03)
    assert np.mean([case.after / case.before for case in cases]) == pytest.approx(1, abs=0.02)
    assert np.mean([c.mean_after / c.mean_before for c in cases]) == pytest.approx(1.2, abs=0.03)


def test_a_stall_that_comes_in_every_turn_is_counted_as_often_as_it_happens():
    def every_tenth(worker):
        calls = worker.request[1].get("calls", 1)
        return 1 + 10 * ((worker.calls + calls) // 10 - worker.calls // 10) / calls

    means = []
    for seed in range(40):
        on = Machine(lambda: np.zeros((2, 1)), setup_seconds=0)
        sides = FakeSide(on, 24e-5), FakeSide(on, 24e-5, factor=every_tenth)
        means += on.measure(sides, SequentialPolicy(RULE, 1), random.Random(seed)).sides[1].means
    assert np.mean(means) / 24e-5 == pytest.approx(2, abs=0.01)


def test_same_says_how_many_calls_it_saw_and_an_even_change_is_not_in_the_tail():
    rng = np.random.default_rng(0)
    same, slower = (simulate(gaussian, rng, ratio, RULE, 20, 0.003) for ratio in (1, 1.2))
    assert same.calls_per_process == 128 and same.calls >= 3 * 128
    assert not slower.in_tail and slower.typical_ratio == pytest.approx(1.2, abs=0.03)


@pytest.mark.parametrize(("waited", "ratio"), [(0.5, 1), (0.0, 2)], ids=["a neighbour", "itself"])
def test_a_slow_turn_is_set_aside_only_if_a_thread_waited_for_a_core(waited, ratio):
    on = calm()
    replies = {
        "single_threaded": False,
        "factor": lambda worker: 3 if worker.turns % 2 else 1,
        "waited": lambda worker: waited * (worker.turns % 2),
    }
    case = run(on, FakeSide(on, 0.05, single_threaded=False), FakeSide(on, 0.05, **replies))
    assert case.ratio == pytest.approx(ratio, rel=0.1)


@pytest.mark.parametrize("more_threads", [True, False])
def test_waiting_for_cores_counts_against_further_threads_and_spares_no_lost_ones(more_threads):
    """Two threads would halve the time, but wait so long that they take more than one does."""
    on = calm()
    sides = [
        FakeSide(on, 0.01),
        FakeSide(on, 0.015, threads=[1, 2], single_threaded=False, waited=2 / 3),
    ]
    case = run(on, *(sides if more_threads else sides[::-1]))
    assert (case.verdict, case.ratio) == ("slower", pytest.approx(1.5 if more_threads else 2))


def test_on_a_machine_that_is_always_busy_every_turn_counts_and_a_note_says_so():
    on, replies = calm(), {"single_threaded": False, "waited": 0.5}
    case = run(on, FakeSide(on, 0.01, **replies), FakeSide(on, 0.012, **replies))
    assert (case.verdict, case.notes) == ("slower", [BUSY])


def test_a_wait_that_passes_in_the_other_sides_turn_still_counts():
    def throttled(worker):
        return 2 if worker.request[1].get("lead_in") else 1

    on = calm()
    case = run(on, FakeSide(on, 0.05), FakeSide(on, 0.05, waits=True, factor=throttled))
    assert (case.verdict, case.ratio) == ("slower", pytest.approx(2))


def test_a_coarse_timer_is_judged_by_its_mean():
    on = calm()
    sides = (FakeSide(on, 0.004, factor=lambda w, n=n: n * (w.turns % 4 == 0)) for n in (4, 8))
    case = run(on, *sides)
    assert (case.verdict, case.ratio) == ("slower", pytest.approx(2))
