"""Watching a warm-up run, and the one that imports beside it."""

import statistics
from collections.abc import Callable, Sequence

from .._util.limits import usable_cores
from ..machine.hardware import system_memory
from ..processes.command_run import CommandRun
from ..processes.sandboxed import ProgramSide, WarmUpRun
from ..protocol.commands import NEVER, NOT_APPLICABLE, OPTIMIZER
from ..stats.printed import named_numbers
from ..stats.step_metrics import metrics_of_steps

POLL_SECONDS, SLOW_POLLS = 0.02, 5
"""Ports, devices and free memory take long to read, so that is done once in so many polls."""
IDLE_SHARE = 0.05
WAITING_SECONDS = 0.5
"""A run that sleeps for so long beside another may be waiting for that."""


class WatchedRun:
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
        found.exit_seconds, found.output = run.exit_seconds, run.output
        found.numbers = list(named_numbers(run.all_printed))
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


class EarlyStart:
    """The next side's run. It imports beside this side's, and waits at its first step or its GPU.

    It is given up at any sign that the two are in each other's way.
    """

    def __init__(self, side: ProgramSide, start: Callable[[], WatchedRun]) -> None:
        self._sandbox, self._start = side.processes.sandbox, start
        self._watched: WatchedRun | None = None
        self._is_over = usable_cores() < 2 or not self._sandbox.can_watch
        self._available = system_memory().available

    def follow(self, leader: WatchedRun) -> None:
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

    def take(self) -> WatchedRun | None:
        self._sandbox.withhold_shared_folders(False)
        if self._sandbox.has_withheld:
            self.close()
        return self._watched

    def close(self) -> None:
        if self._watched:
            self._watched.close()
        self._sandbox.withhold_shared_folders(False)
        self._watched, self._is_over = None, True


def _is_a_rank(steps: Sequence[float], main: Sequence[float], finished: bool) -> bool:
    """Whether a process makes as many steps as the main one, and at the same time."""
    slack = 0 if finished else 1 + len(main) // 10
    has_as_many = len(steps) >= max(1, len(main) - slack)
    return has_as_many and steps[0] <= main[-1] and main[0] <= steps[-1]
