"""Profiling a command: its operators step by step, and its Python stacks."""

import math
import statistics
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ...causes.operators import Profile
from ...causes.python_functions import StackSamples
from ...protocol import commands
from ...protocol.commands import NEVER
from ...stats.step_metrics import warm_up_steps
from .. import profiles
from ..outcomes import CaseFailed
from ..stacks import Sources, sampled, unless_held
from ..stopping import StoppingRule
from ..workers import SideFailed
from .pairs import CommandRunner, trial_of
from .runs import Run
from .sides import CommandSide

PAIRS = 5
MAX_WARM_UP, MIN_ROUNDS, MAX_ROUNDS = 10, 2, 12


class CommandProfiling:
    """For sides that have been compared. Every method raises SideFailed if a run does."""

    def __init__(self, sides: Sequence[CommandSide], stopping: StoppingRule) -> None:
        self.sides, self.runner = list(sides), CommandRunner(stopping)
        self.plan = self.runner.plan(sides)
        self._samples = {side: StackSamples() for side in sides}

    def change_in_steps(self) -> float:
        """How many seconds more B's steps take together than A's."""
        totals = []
        for side in self.sides:
            replies = [reading.replies[side] for reading in side.readings["command", None]]
            times = (r["values"]["step_time"] for r in replies if isinstance(r, dict))
            step = statistics.fmean([one for one in times if isinstance(one, float)] or [0.0])
            totals.append(step * trial_of(side).steps)
        return totals[1] - totals[0]

    def steps(self) -> tuple[list[list[tuple[Profile, Profile]]], list[StackSamples]]:
        """No operators if the steps are too few to spare any."""
        trials = list(map(trial_of, self.sides))
        last, step = min(t.steps for t in trials), max(t.step_seconds for t in trials)
        first = min(warm_up_steps(last), MAX_WARM_UP)
        affordable = max(MIN_ROUNDS, round(profiles.SECONDS_PER_PAIR / step))
        rounds = max(0, min((last - first - 1) // 2, MAX_ROUNDS, affordable))
        last = min(last, first + 1 + rounds + math.ceil(profiles.SAMPLED_SECONDS / step))
        pairs = []
        for number in range(PAIRS):
            order = self.sides[:: -1 if number % 2 else 1]
            found: dict[CommandSide, list[Profile]] = {}
            for group in [[side] for side in order] if self.plan.why_apart else [order]:
                found |= self._profile(group, first, rounds, last)
            pairs.append(list(zip(*map(found.__getitem__, self.sides), strict=False)))
        return pairs if all(pairs) else [], list(self._samples.values())

    def whole(self, to_first_step: bool) -> list[StackSamples]:
        for side in (*self.sides, *reversed(self.sides)):
            with self.runner.runs([side], sampled=True) as (run,):
                run.hold_at(1 if to_first_step else NEVER, trial_of(side).kind)
                run.resume()
                with self._sampled(run, run.pid) as samples:
                    _finish_turn(run)
            self._samples[side].add(samples)
        return list(self._samples.values())

    def one_run(self) -> StackSamples:
        """Of its only side, as far as that got in its first run."""
        (side,) = self.sides
        trial = trial_of(side)
        with self.runner.runs([side], sampled=True) as (run,):
            run.hold_at(NEVER if trial.finished else trial.steps, trial.kind)
            run.resume()
            with self._sampled(run, run.pid) as samples:
                _finish_turn(run)
            if run.is_going:
                run.end()
        return samples

    def _profile(
        self, sides: list[CommandSide], first: int, rounds: int, last: int
    ) -> dict[CommandSide, list[Profile]]:
        with self.runner.runs(sides, all(side.steady for side in self.sides), True) as runs:
            for run in runs:  # nothing is timed yet, so they start side by side
                run.hold_at(first, trial_of(run.side).kind)
                run.resume()
            for run in runs:
                _finish_turn(run)
            for task in [commands.LOCATE] * bool(rounds) + [commands.PROFILE] * rounds:
                for run in runs:
                    _advance(run, run.steps + 1, task)
            for run in runs:
                with self._sampled(run, run.main_process) as samples:
                    _advance(run, last)
                self._samples[run.side].add(samples)
            for run in runs:
                run.end()
        return {
            run.side: [Profile(**one) for one in run.profiles[run.main_process]] for run in runs
        }

    def _sampled(self, run: Run, pid: int) -> AbstractContextManager[StackSamples]:
        return sampled(pid, Sources(str(run.side.sandbox.root), *run.side.layers), unless_held)


def _advance(run: Run, count: int, task: int = commands.RUN) -> None:
    if not run.is_going:
        raise SideFailed(run.side, CaseFailed("it made fewer steps than in its first run"))
    run.hold_at(count, run.kind, task)
    run.resume()
    _finish_turn(run)


def _finish_turn(run: Run) -> None:
    while run.is_going and not run.is_held:
        run.wait(1)
    run.pause()
    if run.failure:
        raise SideFailed(run.side, run.failure)
