"""Running a command on all sides, in turns where that is safe, for one reading of its figures."""

import logging
import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from ...protocol.commands import ENDED_EARLY, NEVER, NOT_APPLICABLE, OF_STEPS, OPTIMIZER, WHOLE_RUN
from ...stats.comparison import APART
from ...stats.step_metrics import metrics_of_steps
from ..outcomes import CaseError
from ..pairs import next_order
from ..readings import Reading, Reply
from ..stopping import OVERRUN, StoppingRule
from ..workers import CANNOT_SHARE
from . import trials
from .runs import MEMORY_SECONDS, Run
from .sides import CommandSide, Trial
from .trials import Plan

logger = logging.getLogger(__name__)

IN_USE = re.compile(r"already in use|EADDRINUSE|\block(ed|file)?\b|timed? ?out", re.IGNORECASE)
ANNOUNCED_SECONDS = 2
LONGEST_TURN = 4
"""In slices. Steps that take longer than this are sliced."""
BLOCKED_SECONDS = 0.5
CLOCK_BOUND = 0.75
"""A program that needs under this share of its lone time in turns goes by the clock."""
MORE_MEMORY, MORE_BYTES = 1.02, 5e6
AT_LEAST = "it was ended after {:,} steps, more than the other side has, so it needs at least this"
OTHER_STEPS = "the sides have no steps of one kind: {}"


class CommandRunner:
    def __init__(self, stopping: StoppingRule) -> None:
        self.timeout = max(stopping.timeout, OVERRUN * stopping.budget)
        self.window = max(trials.WHOLE_SECONDS, stopping.budget / 6)
        self._rng, self._count = random.Random(), 0
        self._order: list[CommandSide] = []

    def read(self, sides: Sequence[CommandSide]) -> Reading:
        tried = self.try_out(sides)
        replies: dict[CommandSide, Reply | CaseError] = {
            side: trial for side, trial in tried.items() if isinstance(trial, CaseError)
        }
        working = {side: trial for side, trial in tried.items() if isinstance(trial, Trial)}
        self._order = next_order(list(working), self._order, self._count, self._rng)
        self._count += 1
        start = time.monotonic()
        if sum(trial.seconds for trial in working.values()) > ANNOUNCED_SECONDS:
            number = len(sides[0].readings["command", None]) + 1
            logger.info(f"Run {number} of {' and '.join(side.label for side in working)}")
        while working:
            plan = self.plan(self._order)
            steady = all(side.steady and trial.step_seconds for side, trial in working.items())
            runs = self._run(self._order, plan, steady)
            if not self._must_be_redone(runs, plan, steady):
                replies |= _replies(runs, plan, steady)
                break
        return Reading(replies, time.monotonic() - start)

    def try_out(self, sides: Sequence[CommandSide]) -> dict[CommandSide, Trial | CaseError]:
        for side in sides:
            if side.trial is None:
                names = dict.fromkeys([side.command.text, side.label])
                logger.info(f"Trying {' with '.join(names)}")
                # It may be the same program with a few more steps, or slower ones.
                finished = any(isinstance(s.trial, Trial) and s.trial.finished for s in sides)
                try:
                    side.trial = trials.try_out(side, self.window * (1 + finished), self.timeout)
                except CaseError as problem:
                    side.trial = problem
        return {side: side.trial for side in sides if side.trial}

    def plan(self, sides: Sequence[CommandSide]) -> Plan:
        return trials.plan_of(sides, list(map(trial_of, sides)), self.window)

    @contextmanager
    def runs(
        self, sides: Sequence[CommandSide], steady: bool = False, sampled: bool = False
    ) -> Iterator[list[Run]]:
        with ExitStack() as stack:
            made = (Run(side, self.timeout, steady, sampled) for side in sides)
            yield [stack.enter_context(closing(run)) for run in made]

    def _run(self, sides: Sequence[CommandSide], plan: Plan, steady: bool) -> list[Run]:
        if plan.why_apart or len(sides) == 1:
            return [self._alone(side, plan.limit, steady) for side in sides]
        with self.runs(sides, steady) as runs:
            self._take_turns(runs, plan)
            for run in runs:
                if run.is_going:
                    run.end()
        return runs

    def _alone(self, side: CommandSide, limit: int, steady: bool) -> Run:
        with self.runs([side], steady) as (run,):
            _run_freely([run], limit)
        return run

    def _take_turns(self, runs: list[Run], plan: Plan) -> None:
        """The side that is behind goes next, so that the same steps meet the same machine."""
        queue, stride = list(runs), plan.steps_a_turn
        while waiting := [run for run in queue if run.is_going and run.steps < plan.limit]:
            run = min(waiting, key=lambda run: (run.steps + stride - 1) // stride if stride else 0)
            trial = trial_of(run.side)
            goal = (run.steps + stride if run.steps else 1) if stride else NEVER
            run.hold_at(min(goal, plan.limit), trial.kind)
            seconds = plan.slice_seconds * self._rng.uniform(0.5, 1.5)
            patience = 2 * trial.longest_wait + BLOCKED_SECONDS
            fits = stride and run.steps and trial.step_seconds < LONGEST_TURN * plan.slice_seconds
            run.turn(2 * LONGEST_TURN * plan.slice_seconds if fits else seconds, patience)
            queue.append(queue.pop(queue.index(run)))
            if run.was_blocked:  # the pair won't count, but may be writing a checkpoint
                return _run_freely(runs, plan.limit)

    def _must_be_redone(self, runs: list[Run], plan: Plan, steady: bool) -> bool:
        sides, why = [run.side for run in runs], None
        if any(run.was_cut_short for run in runs):
            return True
        if failures := [run.failure for run in runs if run.failure]:
            said = " ".join(f"{one.reason} {one.output[-4000:]}" for one in failures)
            if (
                len(runs) > 1
                and not plan.why_apart
                and (IN_USE.search(said) or CANNOT_SHARE.search(said))
            ):
                why = "get in each other's way"
        elif blocked := [run.side for run in runs if run.was_blocked]:
            why = "wait for each other" if any(side.was_blocked for side in sides) else None
            for side in blocked:
                side.was_blocked = True
            if not why:  # once, it may have been the disk
                return True
        elif not all(side.is_settled_in for side in sides):
            peaks = [run.peak for run in runs]
            if steady and max(peaks) > max(MORE_MEMORY * min(peaks), min(peaks) + MORE_BYTES):
                for side in sides:  # or the page faults of the larger would be hidden
                    side.steady = False
                return True
            if not plan.why_apart and any(map(self._goes_by_the_clock, runs)):
                why = "go by the time of day"
        for side in sides:
            side.is_settled_in, side.why_apart = True, side.why_apart or why
        return why is not None

    def _goes_by_the_clock(self, run: Run) -> bool:
        """The trial may have been slow for its cold caches, so a second lone run has the say."""

        def is_far_below(seconds: float, cpu_seconds: float) -> bool:
            assert run.outcome is not None
            by_cpu = run.outcome["cpu_seconds"] < CLOCK_BOUND * cpu_seconds or trial.waits
            return run.seconds < CLOCK_BOUND * seconds and by_cpu

        trial = trial_of(run.side)
        if run.was_ended or not is_far_below(trial.seconds, trial.cpu_seconds):
            return False
        lone = self._alone(run.side, NEVER, False)
        return bool(lone.outcome and is_far_below(lone.seconds, lone.outcome["cpu_seconds"]))


def trial_of(side: CommandSide) -> Trial:
    assert isinstance(side.trial, Trial)
    return side.trial


def _run_freely(runs: list[Run], limit: int) -> None:
    going = [run for run in runs if run.is_going]
    for run in going:
        run.hold_at(limit, trial_of(run.side).kind)
        run.resume()
    while going:
        run = going.pop(0)
        run.wait(MEMORY_SECONDS)
        if run.is_going and not run.is_held:
            run.weigh()
            going.append(run)
            continue
        run.pause()
        if run.is_going:
            run.end()


def _replies(runs: list[Run], plan: Plan, steady: bool) -> dict[CommandSide, Reply | CaseError]:
    whole = max((run.steps for run in runs if not run.was_ended), default=NEVER)
    has_whole_runs = all(run.steps > whole for run in runs if run.was_ended)
    kinds = dict.fromkeys(run.kind for run in runs)
    turns = "apart" if plan.why_apart else "long" if plan.slice_seconds > 0.1 else "sliced"
    figures = {run: metrics_of_steps(run.log, run.kind, run.own, plan.limit) for run in runs}
    evaluates = any(one["evaluation"] not in (0, NOT_APPLICABLE) for one in figures.values())
    replies: dict[CommandSide, Reply | CaseError] = {}
    for run in runs:
        if run.failure:
            replies[run.side] = run.failure
            continue
        assert run.outcome is not None
        values = figures[run] | ({} if evaluates else {"evaluation": NOT_APPLICABLE})
        if len({kind and kind == OPTIMIZER for kind in kinds}) > 1:
            told = ", and ".join(kind or "none" for kind in kinds)
            values |= dict.fromkeys(OF_STEPS, NOT_APPLICABLE) | {
                "step_time": OTHER_STEPS.format(told)
            }
        if has_whole_runs:
            whole_run = run.seconds, run.outcome["cpu_seconds"], run.peak
            values |= dict(zip(WHOLE_RUN, whole_run, strict=True))
        else:
            values |= dict.fromkeys(WHOLE_RUN, ENDED_EARLY)
        notes = [APART.format(plan.why_apart)] if plan.why_apart else []
        replies[run.side] = {
            "values": values,
            "steps": run.steps,
            "step": run.kind,
            "notes": [*notes, *run.side.sandbox.notes()],
            "at_least": AT_LEAST.format(run.steps) if run.was_ended and has_whole_runs else None,
            "turns": turns,
            "steady": steady,
        }
    return replies
