"""Profiling a command: its operators step by step, and its Python stacks."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from ..causes.explanation import Explanation, explain_change, with_functions
from ..causes.operators import Profile
from ..causes.python_functions import StackSamples
from ..engine.interfaces import Context, Job, Profiler
from ..processes.command_run import CommandRun, Fork
from ..processes.failures import CaseError, CaseFailed
from ..processes.sandboxed import Program, ProgramSide, WarmUpRun
from ..processes.side import SideFailed, blaming
from ..protocol import commands
from ..protocol.commands import NEVER, WHOLE_RUN
from ..samplers.command_turns import Runs, can_fork, forking, runs_of
from ..samplers.warm_up_runs import timeout_and_window, warm_up
from ..stats.comparison import Comparison
from ..stats.step_metrics import steps_to_start, warm_up_steps
from . import worker_profiler
from .py_spy import SourceFiles, sampled, unless_held

T = TypeVar("T")

PAIRS = 5
MAX_WARM_UP, MIN_ROUNDS, MAX_ROUNDS = 10, 2, 12
TRACED_STEPS = 3
MOSTLY = 0.5


class CommandProfiler(Profiler[Program]):
    def __init__(self, job: Job, sides: Sequence[ProgramSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self._timeout, self._window = timeout_and_window(job)

    @cached_property
    def _warm_ups(self) -> dict[ProgramSide, WarmUpRun]:
        """A side may have been closed since it was measured, or measured before a resumption."""
        found = {}
        for side, known in warm_up(self.job, self.sides).items():
            if isinstance(known, CaseError):
                raise SideFailed(side, known)
            found[side] = known
        return found

    def explain(self, compared: Comparison, stacks: bool) -> Explanation:
        metric, before = self.job.case.method, compared.before or 0.0
        after = before * compared.ratio if compared.ratio else compared.after or 0.0
        if metric == "step_time":
            tuned = compared.method is not None and compared.method.allocator == "steadied"
            is_apart = compared.method is not None and compared.method.turns == "apart"
            pairs, samples = self._forked(self.sides, tuned, partial(self._steps, tuned, is_apart))
            found = explain_change(pairs, after - before) if pairs else Explanation()
            shares = compared.data_share or (0, 0)
            waited = shares[1] * after - shares[0] * before
            return with_functions(found, samples, before, after, waited)
        if metric not in ("first_step", "wall_time", "cpu_time"):
            return Explanation(cause="not profiled: a profile shows the steps, or the whole run")
        if metric in WHOLE_RUN and self._change_in_steps() / (after - before) > MOSTLY:
            return Explanation(cause="the steps, which step_time explains")
        sums = {side: StackSamples() for side in self.sides}
        for side in (*self.sides, *reversed(self.sides)):
            first = steps_to_start(self._warm_ups[side].kind)
            sums[side].add(self._sampled_run(side, first if metric == "first_step" else NEVER))
        return with_functions(Explanation(), list(sums.values()), before, after)

    def stacks(self) -> list[StackSamples]:
        """As far as each side got in its first run."""
        return [
            self._sampled_run(side, NEVER if known.finished else known.steps)
            for side, known in self._warm_ups.items()
        ]

    def trace(self, side: ProgramSide) -> str | None:
        return cast(str | None, self._traced(side).get("trace"))

    def recipes(self, side: ProgramSide, operator: str, inputs: str) -> list[dict[str, Any]]:
        found = self._traced(side)
        where = {"device": "cuda" if self._warm_ups[side].on_gpu else "cpu"}
        recipes = (own for *key, own in found.get("recipes", []) if key == [operator, inputs])
        return [one | where | {"threads": found["threads"]} for one in next(recipes, [])]

    def _forked(self, sides: Sequence[ProgramSide], tuned: bool, work: Callable[[bool], T]) -> T:
        """`work` is told whether its runs may be forks."""
        if self._warm_ups and can_fork(sides):
            with forking(sides):
                pools = [side.processes.pools[tuned] for side in sides]
                self.context.restarts.before_pair(pools, new_servers=False)
                return work(True)
        return work(False)

    def _change_in_steps(self) -> float:
        """How many seconds more B's steps take together than A's."""
        before, after = (
            known.steps
            * statistics.fmean(side.processes.history["step_time"] or [known.step_seconds])
            for side, known in self._warm_ups.items()
        )
        return after - before

    def _sampled_run(self, side: ProgramSide, steps: int) -> StackSamples:
        kind = self._warm_ups[side].kind
        with runs_of([side], self._timeout, sampled=True) as runs, blaming(side):
            runs[side].hold_at(steps, kind)
            runs[side].resume()
            with _sampled(side, runs[side].pid) as samples:
                _finish_turn(runs[side])
            runs[side].end()
        return samples

    def _traced(self, side: ProgramSide) -> dict[str, Any]:
        """Of a few warm steps. Empty for another metric than theirs, or if none can be spared."""
        known = self._warm_ups[side]
        first = min(warm_up_steps(known.steps), MAX_WARM_UP)
        last = min(first + TRACED_STEPS, known.steps - 1)
        if self.job.case.method != "step_time" or last <= first:
            return {}
        with runs_of([side], self._timeout) as runs, blaming(side):
            run = runs[side]
            _advance(run, first, known.kind)
            _advance(run, last, known.kind, commands.TRACE)
            _advance(run, last + 1, known.kind)
            run.end()
        return next(iter(run.profiles[run.main_process]), {})

    def _steps(
        self, tuned: bool, is_apart: bool, forks: bool
    ) -> tuple[list[list[tuple[Profile, Profile]]], list[StackSamples]]:
        """No operators if the steps are too few to spare any."""
        known = self._warm_ups.values()
        last, step = min(one.steps for one in known), max(one.step_seconds for one in known)
        first = min(warm_up_steps(last), MAX_WARM_UP)
        affordable = max(MIN_ROUNDS, round(worker_profiler.SECONDS_PER_PAIR / step))
        rounds = max(0, min((last - first - 1) // 2, MAX_ROUNDS, affordable))
        last = min(last, first + 1 + rounds + math.ceil(worker_profiler.SAMPLED_SECONDS / step))
        pairs, sums = [], {side: StackSamples() for side in self.sides}
        for number in range(PAIRS):
            order, found = self.sides[:: -1 if number % 2 else 1], {}
            fork = Fork(number, number) if forks else None
            for group in [[side] for side in order] if is_apart else [order]:
                with runs_of(group, self._timeout, tuned, sampled=True, fork=fork) as runs:
                    self._profile(runs, first, rounds, last, sums)
                for side, run in runs.items():
                    found[side] = [Profile(**one) for one in run.profiles[run.main_process]]
            pairs.append(list(zip(found[self.sides[0]], found[self.sides[1]], strict=False)))
        return pairs if all(pairs) else [], list(sums.values())

    def _profile(
        self, runs: Runs, first: int, rounds: int, last: int, sums: dict[ProgramSide, StackSamples]
    ) -> None:
        for side, run in runs.items():  # nothing is timed yet, so they start side by side
            run.hold_at(first, self._warm_ups[side].kind)
            run.resume()
        for side, run in runs.items():
            with blaming(side):
                _finish_turn(run)
        for task in [commands.LOCATE, *[commands.PROFILE] * rounds] if rounds else ():
            for side, run in runs.items():
                with blaming(side):
                    _advance(run, run.steps + 1, run.kind, task)
        for side, run in runs.items():
            with _sampled(side, run.main_process) as samples, blaming(side):
                _advance(run, last, run.kind)
            sums[side].add(samples)
        for run in runs.values():
            run.end()


def _sampled(side: ProgramSide, pid: int) -> AbstractContextManager[StackSamples]:
    program = side.processes
    return sampled(pid, SourceFiles(str(program.sandbox.root), *program.layers), unless_held)


def _advance(run: CommandRun, count: int, kind: str | None, task: int = commands.RUN) -> None:
    if not run.is_going:
        raise CaseFailed("it made fewer steps than in its first run")
    run.hold_at(count, kind, task)
    run.resume()
    _finish_turn(run)


def _finish_turn(run: CommandRun) -> None:
    while run.is_going and not run.is_held:
        run.wait(1)
    run.pause()
    if run.failure:
        raise run.failure
