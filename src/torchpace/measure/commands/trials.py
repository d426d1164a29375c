"""A side's first run, and what follows from those of all sides for the runs that count."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from ..._util.text import one_line
from ...protocol.commands import NEVER, NOT_APPLICABLE, OPTIMIZER
from ...stats.step_metrics import metrics_of_steps
from ..memory import system_memory
from ..outcomes import CaseFailed
from .runs import Run
from .sides import CommandSide, Trial

WHOLE_SECONDS = 10.0
"""A program whose steps take at most this, or a sixth of the budget, runs to its end."""
MIN_STEPS = 10
"""Before an early end."""
PATIENCE = 6
"""With an optimizer, it may evaluate for this many times as long before its first step."""
POLL_SECONDS, PORT_POLLS = 0.01, 10
IDLE_SHARE = 0.05
SLICE_SECONDS, LONG_SLICE_SECONDS = 0.02, 0.25
MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class Plan:
    limit: int
    """The number of steps at which a run is ended."""
    slice_seconds: float
    steps_a_turn: int
    """0 if a turn ends by the clock alone."""
    why_apart: str | None


def try_out(side: CommandSide, window: float, timeout: float) -> Trial:
    """Raises CaseFailed. The steps get `window` seconds."""
    trial, polls, idle, worked, has_gpu_open = Trial(), 0, 0, 0.0, False
    with closing(Run(side, timeout)) as run:
        run.resume()
        while run.is_going and not run.is_held and run.tree:
            run.wait(POLL_SECONDS)
            run.weigh()
            side.sandbox.refuse_daemons()
            if polls % PORT_POLLS == 0:
                trial.ports |= run.tree.ports()
                has_gpu_open |= run.tree.has_gpu_open()
            is_working = run.tree.is_working()
            polls, idle = polls + 1, idle + (not is_working)
            trial.longest_wait = max(trial.longest_wait, run.seconds - worked)
            worked = run.seconds if is_working else worked
            if run.kind != (due := _due_to_end(run, window)) and due:
                run.hold_at(0, due)
        run.pause()
        if run.is_going:
            run.end()
    has_learned = side.sandbox.learn(_last_words(run.failure) if run.failure else None)
    if run.was_cut_short or (run.failure and run.outcome and has_learned):
        return try_out(side, window, timeout)
    if run.failure:
        raise run.failure
    log = run.log
    trial.kind = kind = log.main_kind()
    figures = metrics_of_steps(log, kind, run.own, NEVER)
    trial.steps, trial.finished, trial.seconds = log.count(kind), not run.was_ended, run.seconds
    trial.step_seconds = step if isinstance(step := figures["step_time"], float) else 0.0
    trial.evaluates = figures["evaluation"] not in (0, NOT_APPLICABLE)
    trial.peak, trial.on_gpu = run.peak, any(one.on_gpu for one in run.logs.values())
    trial.on_gpu |= has_gpu_open and not kind  # only a step can tell whether it is really used
    trial.cpu_seconds = run.outcome["cpu_seconds"] if run.outcome else 0.0
    trial.waits = idle > max(1, IDLE_SHARE * polls)
    return trial


def _last_words(failure: CaseFailed) -> str:
    return one_line(failure.output.strip().rpartition("\n")[2]) or failure.reason


def _due_to_end(run: Run, window: float) -> str | None:
    """The kind of its steps, once there have been enough. The first ones may have compiled."""
    log = run.log
    if (kind := log.main_kind()) is None or log.count(kind) < MIN_STEPS:
        return None
    patience = PATIENCE if log.has_optimizer and kind != OPTIMIZER else 1
    return kind if log.steps[kind][-1] - log.steps[kind][2] > patience * window else None


def plan_of(sides: Sequence[CommandSide], trials: Sequence[Trial], window: float) -> Plan:
    seconds = LONG_SLICE_SECONDS if any(trial.waits for trial in trials) else SLICE_SECONDS
    step = max(trial.step_seconds for trial in trials)
    alike = len({trial.kind for trial in trials}) == 1 and all(t.step_seconds for t in trials)
    steps_a_turn = max(1, round(seconds / step)) if alike else 0
    return Plan(_limit(trials, window), seconds, steps_a_turn, _why_apart(sides, trials))


def _limit(trials: Sequence[Trial], window: float) -> int:
    ended = [trial for trial in trials if not trial.finished]
    if not ended:
        return NEVER
    fewest = min(trial.steps for trial in ended)
    whole = max((trial.steps for trial in trials if trial.finished), default=NEVER)
    if fewest > whole or any(trial.evaluates for trial in trials):
        return fewest  # which shows that some do more steps than others, or reaches an evaluation
    seconds, step = max(WHOLE_SECONDS, window / 4), max(trial.step_seconds for trial in ended)
    return min(fewest, max(MIN_STEPS, math.ceil(seconds / step)))


def _why_apart(sides: Sequence[CommandSide], trials: Sequence[Trial]) -> str | None:
    ports = [port for trial in trials for port in trial.ports]
    if shared := [port for port in ports if ports.count(port) > 1]:
        return f"both listen on port {shared[0]}"
    if sum(trial.peak for trial in trials) > MEMORY_SHARE * system_memory().available:
        return "don't fit in memory together"
    if any(trial.on_gpu for trial in trials):
        return "use a GPU, which works on while a process is stopped"
    return next((side.why_apart for side in sides if side.why_apart), None)
