"""A command's first run on a side, and what follows from those for the runs that count."""

import logging
import math
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass

from ..engine.interfaces import Job
from ..engine.policies import OVERRUN
from ..machine.hardware import system_memory
from ..processes.command_run import CommandRun
from ..processes.failures import CaseError
from ..processes.sandboxed import Program, ProgramSide, WarmUpRun
from ..protocol.commands import NEVER, NOT_APPLICABLE, OPTIMIZER
from ..stats.step_metrics import StepLog, metrics_of_steps

logger = logging.getLogger(__name__)

WHOLE_SECONDS = 10.0
"""A program whose steps take at most this, or a sixth of the budget, runs to its end."""
STEPS_BEFORE_AN_END = 10
EVALUATION_WINDOWS = 6
"""With an optimizer, it may evaluate for this many times as long before its first step."""
WATCH_POLL_SECONDS, PORT_POLLS = 0.01, 10
IDLE_SHARE = 0.05
SLICE_SECONDS, LONG_SLICE_SECONDS = 0.02, 0.25
MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class RunPlan:
    limit: int
    """The number of steps at which a run is ended."""
    slice_seconds: float
    steps_a_turn: int
    """0 if a turn ends by the clock alone."""
    why_apart: str | None


def timeout_and_window(job: Job) -> tuple[float, float]:
    """The seconds that a run may take without a step, and those that its steps get."""
    budget = max(policy.budget for policy in job.policies.values())
    return max(job.options.timeout, OVERRUN * budget), max(WHOLE_SECONDS, budget / 6)


def warm_up(job: Job, sides: Sequence[ProgramSide]) -> dict[ProgramSide, WarmUpRun | CaseError]:
    """Once for as long as a side is open."""
    timeout, window = timeout_and_window(job)
    for side in sides:
        if (program := side.processes).warm_up is None:
            logger.info(
                f"Trying {' with '.join(dict.fromkeys([program.command.text, side.label]))}"
            )
            # It may be the same program with a few more steps, or slower ones.
            others = (other.processes.warm_up for other in sides)
            finished = any(isinstance(other, WarmUpRun) and other.finished for other in others)
            try:
                program.warm_up = _watched_run(program, window * (1 + finished), timeout)
            except CaseError as problem:
                program.warm_up = problem
    found = ((side, side.processes.warm_up) for side in sides)
    return {side: own for side, own in found if own}


def plan_runs(warm_ups: Collection[WarmUpRun], window: float) -> RunPlan:
    seconds = LONG_SLICE_SECONDS if any(one.waits for one in warm_ups) else SLICE_SECONDS
    step = max(one.step_seconds for one in warm_ups)
    alike = len({one.kind for one in warm_ups}) == 1 and all(one.step_seconds for one in warm_ups)
    steps_a_turn = max(1, round(seconds / step)) if alike else 0
    return RunPlan(_limit(warm_ups, window), seconds, steps_a_turn, _why_apart(warm_ups))


def _watched_run(program: Program, window: float, timeout: float) -> WarmUpRun:
    """Raises CaseFailed. The steps get `window` seconds."""
    found, polls, idle, worked, has_gpu_open = WarmUpRun(), 0, 0, 0.0, False
    with closing(CommandRun(program, timeout)) as run:
        run.resume()
        while run.is_going and not run.is_held and run.tree:
            run.wait(WATCH_POLL_SECONDS)
            run.weigh()
            program.sandbox.refuse_daemons()
            if polls % PORT_POLLS == 0:
                found.ports |= run.tree.ports()
                has_gpu_open |= run.tree.has_gpu_open()
            is_working = run.tree.is_working()
            polls, idle = polls + 1, idle + (not is_working)
            found.longest_wait = max(found.longest_wait, run.seconds - worked)
            worked = run.seconds if is_working else worked
            if run.kind != (due := _due_to_end(run.log, window)) and due:
                run.hold_at(0, due)
        run.pause()
        run.end()
    has_learned = program.sandbox.learn(run.failure.last_words if run.failure else None)
    has_learned |= program.sandbox.reveal(run.failure.output[-2000:] if run.failure else "")
    if run.was_cut_short or (run.failure and run.outcome and has_learned):
        return _watched_run(program, window, timeout)
    if run.failure:
        raise run.failure
    uses_torch = any(one.has_torch for one in run.logs.values())
    found.kind = kind = run.log.main_kind()
    metrics = metrics_of_steps(run.log, kind, run.clock.own, NEVER)
    found.steps, found.finished, found.seconds = run.log.count(kind), not run.was_ended, run.seconds
    found.step_seconds = step if isinstance(step := metrics["step_time"], float) else 0.0
    may_skip_training = run.log.has_optimizer or (uses_torch and not kind)
    found.is_partial = run.was_ended or (may_skip_training and kind != OPTIMIZER)
    found.evaluates = metrics["evaluation"] not in (0, NOT_APPLICABLE)
    found.peak, found.on_gpu = run.peak, any(one.on_gpu for one in run.logs.values())
    found.on_gpu |= has_gpu_open and not kind  # only a step can tell whether it is really used
    found.cpu_seconds = run.outcome["cpu_seconds"] if run.outcome else 0.0
    found.waits, found.idle_share = idle > max(1, IDLE_SHARE * polls), idle / max(polls, 1)
    if run.main_process == run.pid and run.log.first and run.log.first.line and found.step_seconds:
        program.allow_forks(run.log.first)
    return found


def _due_to_end(log: StepLog, window: float) -> str | None:
    """The kind of its steps, once there have been enough. The first ones may have compiled."""
    if (kind := log.main_kind()) is None or log.count(kind) < STEPS_BEFORE_AN_END:
        return None
    windows = EVALUATION_WINDOWS if log.has_optimizer and kind != OPTIMIZER else 1
    return kind if log.steps[kind][-1] - log.steps[kind][2] > windows * window else None


def _limit(warm_ups: Collection[WarmUpRun], window: float) -> int:
    if not (ended := [one for one in warm_ups if not one.finished]):
        return NEVER
    fewest = min(one.steps for one in ended)
    whole = max((one.steps for one in warm_ups if one.finished), default=NEVER)
    if fewest > whole or any(one.evaluates for one in warm_ups):
        return fewest  # which shows that some do more steps than others, or reaches an evaluation
    seconds, step = max(WHOLE_SECONDS, window / 4), max(one.step_seconds for one in ended)
    return min(fewest, max(STEPS_BEFORE_AN_END, math.ceil(seconds / step)))


def _why_apart(warm_ups: Collection[WarmUpRun]) -> str | None:
    ports = [port for one in warm_ups for port in one.ports]
    if shared := [port for port in ports if ports.count(port) > 1]:
        return f"both listen on port {shared[0]}"
    if sum(one.peak for one in warm_ups) > MEMORY_SHARE * system_memory().available:
        return "don't fit in memory together"
    if any(one.on_gpu for one in warm_ups):
        return "use a GPU, which works on while a process is stopped"
    return None
