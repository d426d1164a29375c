"""The figures of a program's steps, from scripted events."""

import numpy as np
import pytest

from torchpace.processes.sandboxed import WarmUpRun
from torchpace.protocol.commands import NEVER, NOT_APPLICABLE, OPTIMIZER, GpuUse, Head
from torchpace.samplers.command_values import why_heads_differ
from torchpace.samplers.run_plan import plan_runs
from torchpace.stats.step_metrics import StepLog, first_steps_suffice, metrics_of_steps


def training(steps=100, teacher=False, evaluates=(), kept=lambda step: 0):
    """It starts for 5 s. A step takes 1 s, a quarter of it for data. The second takes 31 s."""
    log, now = StepLog(), 5.0
    log.add(now, "kind", "calls of Net", 1000)
    for step in range(steps):
        log.add(now + 0.25, "data", now)
        log.add(now + 0.3, "step", "calls of Net", False, False)
        if teacher:
            log.add(now + 0.4, "step", "calls of Teacher", True, False)
        now += 1 + 30 * (step == 1)
        log.add(now, "state", OPTIMIZER, 1e8 + kept(step), True)
        log.add(now, "step", OPTIMIZER, False, False)
        for _ in range(4 * (step in evaluates)):
            log.add(now + 0.1, "step", "calls of Net", True, False)
            now += 0.5
    return log


def figures(log, own=np.asarray):
    return metrics_of_steps(log, log.main_kind(), own, NEVER)


def test_a_step_is_timed_without_warm_up_and_evaluation_and_with_a_teacher():
    found = figures(training(teacher=True, evaluates=(30, 60)))
    expected = {"first_step": 6, "step_time": 1, "evaluation": 4 / 89, "data_share": 0.25}
    expected |= dict.fromkeys(["gpu_memory", "first_token"], NOT_APPLICABLE)
    assert found == pytest.approx({**expected, "step_growth": 0})
    assert figures(training(teacher=True))["evaluation"] == 0


def test_on_a_gpu_only_the_times_after_a_wait_for_it_count():
    log, done = StepLog(), 0.0
    for step in range(100):
        is_queued = step % 10 != 0
        log.add(done - (step % 10) * 0.99 * is_queued, "step", OPTIMIZER, False, False, is_queued)
        if step == 45:
            log.add(done - 4.945, "step", "calls of Net", True, False, True)
        done += 1 + 8 * (step == 49)
    found = figures(log)
    assert (found["step_time"], found["evaluation"]) == pytest.approx((1, 8 / 80))


def test_on_a_gpu_frequent_evaluation_stays_out_of_the_steps():
    log, done = StepLog(), 0.0
    for step in range(100):
        is_queued = step % 5 != 0
        log.add(done - (step % 5) * 0.99 * is_queued, "step", OPTIMIZER, False, False, is_queued)
        if step % 5 == 4:
            log.add(done, "waited", OPTIMIZER)
            log.add(done + 0.01, "step", "calls of Net", True, False, True)
        done += 1 + 8 * (step % 5 == 4)
    found = figures(log)
    assert (found["step_time"], found["evaluation"]) == pytest.approx((1, 17 * 8 / 89))


def test_the_first_call_of_a_model_without_an_optimizer_is_in_the_first_step():
    log = StepLog()
    for time in (3, 5, 5.5, 6):
        log.add(time, "step", "calls of Net", True, False)
    assert (figures(log)["first_step"], figures(log)["step_time"]) == (5, 0.5)


def test_times_are_those_of_the_sides_own_clock():
    found = figures(training(), lambda times: np.asarray(times) / 2)
    assert (found["first_step"], found["step_time"], found["data_share"]) == (3, 0.5, 0.25)


@pytest.mark.parametrize(
    ("kept", "growth"),
    [
        (lambda step: 50_000 * step, 50_000),
        (lambda step: 50_000 * step + 1e7 * (step % 3), pytest.approx(50_000)),
        (lambda step: 2_000 * step, 0),
        (lambda step: 1e6 * min(step, 50), 0),
        (lambda step: 1e9 * (step > 70), 0),
    ],
)
def test_only_growth_that_lasts_counts(kept, growth):
    assert figures(training(kept=kept))["step_growth"] == growth


def test_a_little_growth_counts_if_the_steps_are_quick():
    log = training(kept=lambda step: 2_000 * step)
    assert figures(log, lambda times: np.asarray(times) / 1000)["step_growth"] == 2_000


def test_without_an_optimizer_the_largest_module_that_is_called_often_makes_the_steps():
    log = StepLog()
    for kind, size, calls in (("encoder", 900, 1), ("scale", 1, 60), ("denoiser", 500, 30)):
        log.add(0, "kind", kind, size)
        for call in range(calls):
            log.add(call, "step", kind, True, False)
    assert log.main_kind() == "denoiser"
    assert set(figures(StepLog()).values()) == {NOT_APPLICABLE}


@pytest.mark.parametrize(
    ("pairs", "suffice"),
    [
        ([[0.02, 0.03], [-0.01, -0.02], [0.03, 0.04]], True),
        ([[0, -0.12], [0, 0.05], [0, 0.04]], False),
        ([[0, 0]] * 2, False),
        ([[0, -0.04]] * 3, False),
        ([[-0.3, -0.3]] * 3, False),
    ],
    ids=["steady", "too noisy to tell", "too few pairs", "B slows down late", "both do"],
)
def test_a_pair_ends_after_its_first_steps_only_if_those_have_told_the_same(pairs, suffice):
    assert first_steps_suffice(pairs, 0.05) == suffice


@pytest.mark.parametrize(
    ("other", "exit_seconds", "alike"),
    [
        ({"seconds": 4.6, "own_seconds": 0.08, "collections": 1010}, 1.3, True),
        ({"checksum": "another module"}, 1, False),
        ({"own_seconds": 0.2}, 1, False),
        ({"seconds": 8.1}, 1, False),
        ({"resident": 630e6}, 1, False),
        ({"peak": 900e6}, 1, False),
        ({"collections": 300}, 1, False),
        ({}, 2.5, False),
    ],
)
def test_forks_give_a_start_up_only_where_the_heads_are_alike(other, exit_seconds, alike):
    head = Head("modules", "addresses", 4.0, 0.03, 4.0, 600e6, 600e6, 1000)
    warm_ups = [WarmUpRun(finished=True, exit_seconds=seconds) for seconds in (1, exit_seconds)]
    assert (why_heads_differ([head, head._replace(**other)], warm_ups, 0.05) is None) == alike


def warmed_up(steps, finished=False, **more):
    return WarmUpRun(OPTIMIZER, steps, step_seconds=0.1, finished=finished, **more)


@pytest.mark.parametrize(
    ("before", "after", "limit"),
    [
        (warmed_up(50, True), warmed_up(80, True), NEVER),
        (warmed_up(200), warmed_up(190), 100),
        (warmed_up(200, evaluates=True), warmed_up(190), 190),
        (warmed_up(100, True), warmed_up(400), 400),
    ],
)
def test_runs_end_at_one_step_unless_all_finish(before, after, limit):
    assert plan_runs([before, after], window=20).limit == limit


@pytest.mark.parametrize(
    ("trait", "why"),
    [
        ({"peak": 2**50}, "fit in memory"),
        ({"ports": {80}}, "port 80"),
        ({"on_gpu": True, "gpu": GpuUse({}, 0, 0.45, 0)}, "share the GPU"),
    ],
)
def test_sides_that_cannot_share_the_machine_take_no_turns(trait, why):
    assert why in plan_runs([warmed_up(9, **trait)] * 2, 20).why_apart
    assert plan_runs([warmed_up(9, ports={1}), warmed_up(9, ports={2})], 20).why_apart is None
