"""A command's first run on a side. It is watched, fills the caches, and is no evidence."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import zip_longest

from ..engine.interfaces import Job
from ..engine.policies import OVERRUN
from ..processes.command_run import CommandRun
from ..processes.failures import CaseError
from ..processes.sandboxed import ProgramSide, WarmUpRun
from ..protocol.commands import OPTIMIZER
from ..stats.step_metrics import StepLog
from .warm_up_cache import Remembered, WarmUpCache
from .watched_runs import POLL_SECONDS, EarlyStart, WatchedRun

logger = logging.getLogger(__name__)

WHOLE_SECONDS = 10.0
"""A program whose steps take at most this, or a sixth of the budget, runs to its end."""
STEPS_BEFORE_AN_END = 10
EVALUATION_WINDOWS = 6
"""With an optimizer, it may evaluate for this many times as long before its first step."""
FEWER_STEPS = 0.9


def timeout_and_window(job: Job) -> tuple[float, float]:
    """The seconds that a run may take without a step, and those that its steps get."""
    budget = max(policy.budget for policy in job.policies.values())
    return max(job.options.timeout, OVERRUN * budget), max(WHOLE_SECONDS, budget / 6)


def warm_up(
    job: Job, sides: Sequence[ProgramSide], traces: bool = False
) -> dict[ProgramSide, WarmUpRun | CaseError]:
    """Once for as long as a side is open. With `traces`, the last side's may give its trace."""
    _WarmUps(job, sides, traces).run()
    found = ((side, side.processes.warm_up) for side in sides)
    return {side: own for side, own in found if own}


class _WarmUps:
    def __init__(self, job: Job, sides: Sequence[ProgramSide], traces: bool) -> None:
        self._sides, (self._timeout, self._window) = sides, timeout_and_window(job)
        self._traced = sides[-1] if traces and len({s.processes for s in sides}) > 1 else None
        if any(side.source.metrics for side in sides):  # which it may print at its end
            self._window = math.inf
        self._tuned = job.options.malloc_tuned
        self._remembered: dict[ProgramSide, Remembered] = {}

    def run(self) -> None:
        """A side that is remembered comes last, and need only get to its first step."""
        programs = {side.processes: side for side in reversed(self._sides)}
        cold = [side for side in reversed(programs.values()) if side.processes.warm_up is None]
        caches = {side: WarmUpCache(side.processes, self._window) for side in cold}
        self._remembered = {
            s: one for s in cold if s is not self._traced and (one := caches[s].get())
        }
        cold.sort(key=self._remembered.__contains__)
        with ExitStack() as stack:
            ahead: EarlyStart | None = None
            for side, following in zip_longest(cold, cold[1:]):
                program = side.processes
                words = dict.fromkeys([program.command.text, side.label])
                logger.info(f"Trying {' with '.join(words)}")
                begun, ahead = ahead.take() if ahead else None, None
                if following and not begun:
                    ahead = EarlyStart(following, partial(self._start, following))
                    stack.callback(ahead.close)
                try:
                    program.warm_up = self._result(side, begun, ahead, caches[side])
                except CaseError as problem:
                    program.warm_up = problem
                if program.known.first_step:
                    program.allow_forks(program.known.first_step)

    def _others(self, side: ProgramSide) -> list[WarmUpRun]:
        known = (one.processes.warm_up for one in self._sides if one is not side)
        return [one for one in known if isinstance(one, WarmUpRun)]

    def _expected(self, side: ProgramSide) -> list[WarmUpRun]:
        """Of the other sides."""
        return [
            *self._others(side),
            *(one.run for s, one in self._remembered.items() if s is not side),
        ]

    def _confirmed(self, side: ProgramSide) -> Remembered | None:
        known = self._remembered.get(side)
        return known if known and known.is_confirmed_by(self._others(side)) else None

    def _is_traced(self, side: ProgramSide) -> bool:
        return side is self._traced and all(one.suits_a_trace for one in self._expected(side))

    def _start(self, side: ProgramSide) -> WatchedRun:
        tuned = self._tuned and side.target.tunes_malloc
        return WatchedRun(
            CommandRun(side.processes, self._timeout, tuned, traced=self._is_traced(side))
        )

    def _result(
        self,
        side: ProgramSide,
        begun: WatchedRun | None = None,
        ahead: EarlyStart | None = None,
        cache: WarmUpCache | None = None,
    ) -> WarmUpRun:
        """Raises CaseFailed. Only a run that works at its first try goes into the cache."""
        if begun and begun.run.is_traced and not self._is_traced(side):
            begun.close()
            begun = None
        sandbox = side.processes.sandbox
        with closing(begun or self._start(side)) as watched:
            # It may be the same program with a few more steps, or slower ones.
            finished = any(one.finished for one in self._expected(side))
            if known := self._confirmed(side):
                watched.run.hold_at(0, known.run.kind)
            run = _to_its_end(watched, self._window * (1 + finished), ahead)
            if not (failure := run.failure):
                found = watched.result()
                found.trace = run.trace() if run.is_traced else None
                sandbox.keep_virtualenvs(run.folder)
        if known and run.was_ended and run.kind == known.run.kind and not failure:
            sandbox.learn(None, known.writes)
            return known.run
        # One that trains until a time of day has lost steps while it waited.
        has_lost = any(run.log.count(k.kind) < FEWER_STEPS * k.steps for k in self._others(side))
        is_spoilt = run.is_traced and bool(failure or not found.suits_a_trace)
        is_spoilt |= not watched.was_alone and bool(failure or (has_lost and found.finished))
        self._traced = None if run.is_traced and is_spoilt else self._traced
        if not is_spoilt:
            has_learned = sandbox.learn(failure.last_words if failure else None)
            has_learned |= sandbox.reveal(failure.output[-2000:] if failure else "")
        if is_spoilt or run.was_cut_short or (failure and run.outcome and has_learned):
            if ahead:
                ahead.close()
            return self._result(side)
        if failure:
            raise failure
        if cache and not sandbox.has_virtualenvs:
            cache.put(found)
        return found


def _to_its_end(watched: WatchedRun, window: float, ahead: EarlyStart | None) -> CommandRun:
    """Its steps get `window` seconds."""
    while (run := watched.run).is_going and not run.is_held:
        watched.poll(POLL_SECONDS)
        if ahead:
            ahead.follow(watched)
        if run.kind != (due := _due_to_end(run.log, window)) and due:
            run.hold_at(0, due)
    watched.pause()
    run.end()
    return run


def _due_to_end(log: StepLog, window: float) -> str | None:
    """The kind of its steps, once there have been enough. The first ones may have compiled."""
    if (kind := log.main_kind()) is None or log.count(kind) < STEPS_BEFORE_AN_END:
        return None
    windows = EVALUATION_WINDOWS if log.has_optimizer and kind != OPTIMIZER else 1
    return kind if log.steps[kind][-1] - log.steps[kind][2] > windows * window else None
