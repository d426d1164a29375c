"""A command's first run on a side. It is watched, fills the caches, and is no evidence."""

import logging
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import zip_longest

from .._util.limits import usable_cores
from ..engine.interfaces import Job
from ..engine.policies import OVERRUN
from ..machine.hardware import system_memory
from ..processes.command_run import CommandRun
from ..processes.failures import CaseError
from ..processes.sandboxed import ProgramSide, WarmUpRun
from ..protocol.commands import NEVER, NOT_APPLICABLE, OPTIMIZER
from ..stats.step_metrics import StepLog, metrics_of_steps
from .warm_up_cache import Remembered, WarmUpCache

logger = logging.getLogger(__name__)

WHOLE_SECONDS = 10.0
"""A program whose steps take at most this, or a sixth of the budget, runs to its end."""
STEPS_BEFORE_AN_END = 10
EVALUATION_WINDOWS = 6
"""With an optimizer, it may evaluate for this many times as long before its first step."""
POLL_SECONDS, SLOW_POLLS = 0.02, 5
"""Ports, devices and free memory take long to read, so that is done once in so many polls."""
IDLE_SHARE, FEWER_STEPS = 0.05, 0.9
WAITING_SECONDS = 0.5
"""A run that sleeps for so long beside another may be waiting for that."""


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


class _WatchedRun:
    def __init__(self, run: CommandRun) -> None:
        self.run, self.ports, self.has_gpu_open, self.longest_wait = run, set[int](), False, 0.0
        self.has_turn, self.was_alone, self.close = False, True, run.close
        self._polls, self._idle_polls, self._worked = 0, 0, 0.0

    @property
    def is_slow_poll(self) -> bool:
        return self._polls % SLOW_POLLS == 0

    def poll(self, seconds: float) -> None:
        if not (run := self.run).is_going:
            return self.pause()
        if not self.has_turn:
            self.has_turn = True
            run.resume()
        assert run.tree is not None
        run.wait(seconds)
        run.weigh()
        run.program.sandbox.refuse_daemons()
        if self.is_slow_poll:
            self.ports |= run.tree.ports()
            self.has_gpu_open |= run.tree.has_gpu_open()
        is_working = run.tree.is_working()
        self._polls, self._idle_polls = self._polls + 1, self._idle_polls + (not is_working)
        self.longest_wait = max(self.longest_wait, run.seconds - self._worked)
        self._worked = run.seconds if is_working else self._worked

    def pause(self) -> None:
        if self.has_turn:
            self.has_turn = False
            self.run.pause()

    def result(self) -> WarmUpRun:
        run, found = self.run, WarmUpRun(ports=self.ports, longest_wait=self.longest_wait)
        logs = run.logs.values()
        found.kind = kind = run.log.main_kind()
        metrics = metrics_of_steps(run.log, kind, run.clock.own, NEVER)
        found.steps, found.finished = run.log.count(kind), not run.was_ended
        found.step_seconds = step if isinstance(step := metrics["step_time"], float) else 0.0
        may_skip_training = run.log.has_optimizer or (run.has_torch and not kind)
        found.is_partial = run.was_ended or (may_skip_training and kind != OPTIMIZER)
        found.evaluates = metrics["evaluation"] not in (0, NOT_APPLICABLE)
        found.seconds, found.peak, found.compiles = run.seconds, run.peak, run.has_compiled
        found.cpu_seconds = run.outcome["cpu_seconds"] if run.outcome else 0.0
        found.exit_seconds = run.exit_seconds
        found.waits = self._idle_polls > max(1, IDLE_SHARE * self._polls)
        found.idle_share = self._idle_polls / max(self._polls, 1)
        # Only a step can tell whether a GPU that is open is really used.
        found.gpu, found.on_gpu = run.gpu, bool(run.gpu or (self.has_gpu_open and not kind))
        if found.gpu and kind:
            found.ranks = sum(
                _is_a_rank(log.steps[kind], run.log.steps[kind], found.finished) for log in logs
            )
            if (busy := run.log.busy[kind]) and found.ranks == 1:
                found.gpu_seconds = statistics.median(busy)
        if run.main_process == run.pid and run.log.first and run.log.first.line:
            found.first_step = run.log.first if found.step_seconds else None
        return found


class _HeadStart:
    """The next side's run. It imports beside this side's, and waits at its first step or its GPU.

    It is given up at any sign that the two are in each other's way.
    """

    def __init__(self, side: ProgramSide, start: Callable[[], _WatchedRun]) -> None:
        self._sandbox, self._start = side.processes.sandbox, start
        self._watched: _WatchedRun | None = None
        self._is_over = usable_cores() < 2 or not self._sandbox.can_watch
        self._available = system_memory().available

    def follow(self, leader: _WatchedRun) -> None:
        if not (self._watched or self._is_over) and leader.run.has_torch:
            self._sandbox.withhold_shared_folders(True)
            self._watched, leader.was_alone = self._start(), False
            self._watched.was_alone = False
        if not (own := self._watched):
            return
        if own.run.log.main_kind() or own.has_gpu_open:
            own.pause()
        else:
            own.poll(POLL_SECONDS / 100)
        may_meet = any(one.ports or one.longest_wait > WAITING_SECONDS for one in (own, leader))
        is_tight = leader.is_slow_poll and system_memory().available < self._available / 2
        if may_meet or is_tight or self._sandbox.has_withheld:
            self.close()

    def take(self) -> _WatchedRun | None:
        self._sandbox.withhold_shared_folders(False)
        if self._sandbox.has_withheld:
            self.close()
        return self._watched

    def close(self) -> None:
        if self._watched:
            self._watched.close()
        self._sandbox.withhold_shared_folders(False)
        self._watched, self._is_over = None, True


class _WarmUps:
    def __init__(self, job: Job, sides: Sequence[ProgramSide], traces: bool) -> None:
        self._sides, (self._timeout, self._window) = sides, timeout_and_window(job)
        self._traced = sides[-1] if traces and len({s.processes for s in sides}) > 1 else None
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
            ahead: _HeadStart | None = None
            for side, following in zip_longest(cold, cold[1:]):
                program = side.processes
                words = dict.fromkeys([program.command.text, side.label])
                logger.info(f"Trying {' with '.join(words)}")
                begun, ahead = ahead.take() if ahead else None, None
                if following and not begun:
                    ahead = _HeadStart(following, partial(self._start, following))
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

    def _start(self, side: ProgramSide) -> _WatchedRun:
        tuned = self._tuned and side.target.tunes_malloc
        return _WatchedRun(
            CommandRun(side.processes, self._timeout, tuned, traced=self._is_traced(side))
        )

    def _result(
        self,
        side: ProgramSide,
        begun: _WatchedRun | None = None,
        ahead: _HeadStart | None = None,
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


def _to_its_end(watched: _WatchedRun, window: float, ahead: _HeadStart | None) -> CommandRun:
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


def _is_a_rank(steps: Sequence[float], main: Sequence[float], finished: bool) -> bool:
    """Whether a process makes as many steps as the main one, and at the same time."""
    slack = 0 if finished else 1 + len(main) // 10
    has_as_many = len(steps) >= max(1, len(main) - slack)
    return has_as_many and steps[0] <= main[-1] and main[0] <= steps[-1]


def _due_to_end(log: StepLog, window: float) -> str | None:
    """The kind of its steps, once there have been enough. The first ones may have compiled."""
    if (kind := log.main_kind()) is None or log.count(kind) < STEPS_BEFORE_AN_END:
        return None
    windows = EVALUATION_WINDOWS if log.has_optimizer and kind != OPTIMIZER else 1
    return kind if log.steps[kind][-1] - log.steps[kind][2] > windows * window else None
