"""Running a command on all sides, in turns where that is safe. One pair gives all its metrics."""

import logging
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import starmap

from ..engine.interfaces import Context, Job, one_value
from ..processes.command_run import MEMORY_SECONDS, CommandRun, Fork
from ..processes.failures import CANNOT_SHARE, CaseError, CaseFailed, without_number
from ..processes.sandboxed import Program, ProgramSide, WarmUpRun
from ..processes.side import SideFailed
from ..protocol.cases import Case
from ..protocol.commands import (
    ENDED_EARLY,
    NEVER,
    NOT_APPLICABLE,
    OF_FORKS,
    OF_STEPS,
    OPTIMIZER,
    WHOLE_RUN,
)
from ..protocol.metrics import STEP_GROWTH, growth_floor
from ..stats.comparison import APART, log_ratios
from ..stats.samples import Measurement, SideSamples
from ..stats.step_metrics import metrics_of_steps
from .fork_sampler import ForkSampler, Redo
from .warm_up_runs import RunPlan, plan_runs, timeout_and_window, warm_up

logger = logging.getLogger(__name__)

IN_USE = re.compile(r"already in use|EADDRINUSE|\block(ed|file)?\b|timed? ?out", re.IGNORECASE)
ANNOUNCED_SECONDS = 2
LONGEST_TURN = 4
"""In slices. Steps that take longer than this are sliced."""
BLOCKED_SECONDS = 0.5
CLOCK_BOUND = 0.75
"""A program that needs under this share of its lone time in turns goes by the clock."""
FEWER_STEPS = 0.9
MORE_MEMORY, MORE_BYTES = 1.02, 5e6
AT_LEAST = "it was ended after {:,} steps, more than the other side has, so it needs at least this"
NO_STEP = (
    "it builds an optimizer and makes no step, as a run does that resumes from its last "
    "checkpoint. Have it start afresh, or measure the rest with -b wall_time"
)
OTHER_STEPS = "the sides have no steps of one kind: {}"

Runs = dict[ProgramSide, CommandRun]
Values = dict[str, float | str]


class CommandSampler(ForkSampler[Program]):
    def __init__(self, job: Job, sides: Sequence[ProgramSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self._timeout, self._window = timeout_and_window(job)
        self._warm_ups: dict[ProgramSide, WarmUpRun] = {}
        self.tuned = job.options.malloc_tuned and all(s.target.tunes_malloc for s in sides)
        self._why_apart: str | None = None
        """Set once it has turned out that they can't take turns."""
        self._pairs = self._times_blocked = 0
        self._estimates: dict[Case, str] = {}

    def sample(
        self, sides: Sequence[ProgramSide], cases: Sequence[Case]
    ) -> dict[Case, Measurement]:
        known = warm_up(self.job, sides)
        self._warm_ups = {side: one for side, one in known.items() if isinstance(one, WarmUpRun)}
        if len(self._warm_ups) < len(sides):
            return {
                case: Measurement(sides=[*starmap(_if_failed, known.items())]) for case in cases
            }
        self.tuned &= all(one.step_seconds for one in self._warm_ups.values())
        if sum(one.seconds for one in self._warm_ups.values()) > ANNOUNCED_SECONDS:
            ratios = [self._estimates[case] for case in cases if case in self._estimates]
            so_far = f". So far: {', '.join(ratios)}" if ratios else ""
            labels = " and ".join(side.label for side in sides)
            logger.info(f"Run {self._pairs + 1} of {labels}{so_far}")
        needs_starts = any(case.method not in OF_FORKS for case in cases)
        needs_starts |= self.job.options.first_use and not self._pairs
        runs, plan, seconds = self._pair(self.next_order(sides, self._pairs), needs_starts)
        self._pairs += 1
        values = _values(runs, plan)
        turns = "apart" if plan.why_apart else "long" if plan.slice_seconds > 0.1 else "sliced"
        return {
            case: Measurement(
                sides=[
                    _samples(case.method, runs[side], values.get(side, {}), plan) for side in sides
                ],
                method=self.method("value", self.tuned, turns),
                seconds=seconds,
            )
            for case in cases
        }

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        before, after = (measured.sides[at] for at in (playing[0], playing[-1]))
        if case.role == "main" and len(playing) == 2 and before.values:
            changes = log_ratios(before, after, self.job.policies[case].rule)
            self._estimates[case] = f"{case.method} {math.exp(statistics.fmean(changes)):.2f}"
        has_forks = case.method in OF_FORKS and can_fork([self.sides[at] for at in playing])
        return has_forks and super().review(case, measured, playing)

    def _pair(
        self, order: Sequence[ProgramSide], needs_starts: bool
    ) -> tuple[Runs, RunPlan, float]:
        """With its seconds. Servers serve later jobs too, and count against no budget."""
        restarts = self.context.restarts
        start = self.context.clock() - restarts.seconds
        while True:
            plan = plan_runs(self._warm_ups.values(), self._window)
            plan = replace(plan, why_apart=plan.why_apart or self._why_apart)
            forks = not needs_starts and can_fork(order)
            with suppress(Redo), forking(order) if forks else nullcontext():
                if forks:
                    self.start_servers(order)
                fork = Fork(self._pairs, self.context.rng.randrange(2**32)) if forks else None
                self._check(runs := self._run(order, plan, fork), plan)
                return runs, plan, self.context.clock() - restarts.seconds - start

    def _run(self, order: Sequence[ProgramSide], plan: RunPlan, fork: Fork | None) -> Runs:
        if plan.why_apart or len(order) == 1:
            return {side: self._alone(side, plan.limit, fork) for side in order}
        with runs_of(order, self._timeout, self.tuned, fork=fork) as runs:
            was_blocked = self._take_turns(runs, plan)
            if was_blocked:  # the pair won't count, but may be writing a checkpoint
                self._run_freely(runs, plan.limit)
            for run in runs.values():
                run.end()
        if was_blocked and not any(run.failure for run in runs.values()):
            self._times_blocked += 1
            if self._times_blocked > 1:  # once, it may have been the disk
                self._why_apart = "wait for each other"
            raise Redo
        return runs

    def _alone(self, side: ProgramSide, limit: int, fork: Fork | None) -> CommandRun:
        with runs_of([side], self._timeout, self.tuned, fork=fork) as runs:
            self._run_freely(runs, limit)
        return runs[side]

    def _take_turns(self, runs: Runs, plan: RunPlan) -> bool:
        """Returns whether one was blocked, as by a lock that the other holds.

        The side that is behind goes next, so that the same steps meet the same machine.
        """
        queue, stride = dict(runs), plan.steps_a_turn
        while waiting := [s for s, run in queue.items() if run.is_going and run.steps < plan.limit]:
            side = min(waiting, key=lambda s: math.ceil(runs[s].steps / stride) if stride else 0)
            run, known = queue.pop(side), self._warm_ups[side]
            queue[side] = run
            goal = (run.steps + stride if run.steps else 1) if stride else NEVER
            run.hold_at(min(goal, plan.limit), known.kind)
            seconds = plan.slice_seconds * self.context.rng.uniform(0.5, 1.5)
            if stride and run.steps and known.step_seconds < LONGEST_TURN * plan.slice_seconds:
                seconds = 2 * LONGEST_TURN * plan.slice_seconds
            if not run.turn(seconds, patience=2 * known.longest_wait + BLOCKED_SECONDS):
                return True
        return False

    def _run_freely(self, runs: Runs, limit: int) -> None:
        run_freely({run: self._warm_ups[side].kind for side, run in runs.items()}, limit)

    def _check(self, runs: Runs, plan: RunPlan) -> None:
        """Raises Redo if the way in which they ran has spoilt them."""
        took_turns = len(runs) > 1 and not plan.why_apart
        if any(run.was_cut_short for run in runs.values()):
            raise Redo
        if failures := [run.failure for run in runs.values() if run.failure]:
            said = " ".join(f"{one.reason} {one.output[-4000:]}" for one in failures)
            if took_turns and (IN_USE.search(said) or CANNOT_SHARE.search(said)):
                self._why_apart = "get in each other's way"
                raise Redo
            if any(run.fork for run in runs.values()):
                raise failures[0]
            return
        for side, run in runs.items():
            if run.fork and run.steps < FEWER_STEPS * min(self._warm_ups[side].steps, plan.limit):
                raise CaseFailed("it made fewer steps than in its first run")
        if not self._pairs:
            least, most = (end(run.peak for run in runs.values()) for end in (min, max))
            if self.tuned and most > max(MORE_MEMORY * least, least + MORE_BYTES):
                self.tuned = False  # or the page faults of the larger would be hidden
                raise Redo
            if took_turns and any(self._goes_by_the_clock(*one) for one in runs.items()):
                self._why_apart = "go by the time of day"
                raise Redo

    def _goes_by_the_clock(self, side: ProgramSide, run: CommandRun) -> bool:
        """The warm-up may have been slow for its cold caches, so a second lone run has the say.

        A busy machine is slow too. So it must work less in turns, or have waits that can shrink.
        """
        known = self._warm_ups[side]

        def is_far_below(seconds: float, cpu_seconds: float) -> bool:
            assert run.outcome is not None
            works_less = run.outcome["cpu_seconds"] < CLOCK_BOUND * cpu_seconds
            may_wait_less = known.idle_share * known.seconds > (1 - CLOCK_BOUND) * seconds
            return run.seconds < CLOCK_BOUND * seconds and (works_less or may_wait_less)

        if run.was_ended:
            return False
        if run.fork:  # which spends no time on imports
            step = metrics_of_steps(run.log, run.kind, run.clock.own, NEVER)["step_time"]
            is_suspect = isinstance(step, float) and step < CLOCK_BOUND * known.step_seconds
        else:
            is_suspect = is_far_below(known.seconds, known.cpu_seconds)
        lone = self._alone(side, NEVER, run.fork) if is_suspect else None
        return bool(
            lone and lone.outcome and is_far_below(lone.seconds, lone.outcome["cpu_seconds"])
        )


def can_fork(sides: Sequence[ProgramSide]) -> bool:
    """All or none, as a fork and a real start differ in their page faults."""
    return all(side.processes.pools for side in sides)


@contextmanager
def forking(sides: Sequence[ProgramSide]) -> Iterator[None]:
    """Swallows any failure, and ends the forking. A real start shows whose fault it was."""
    try:
        yield
    except (CaseError, SideFailed, OSError) as error:
        problem = error.problem if isinstance(error, SideFailed) else error
        reason = problem.last_words if isinstance(problem, CaseError) else str(problem)
        logger.info(f"Each run starts anew, which takes longer, as no fork would do: {reason}")
        for side in sides:
            side.processes.stop_forking()


def run_freely(kinds: Mapping[CommandRun, str | None], limit: int) -> None:
    """To their end, or for so many steps of each one's kind."""
    going = [run for run in kinds if run.is_going]
    for run in going:
        run.hold_at(limit, kinds[run])
        run.resume()
    while going:
        (run := going.pop(0)).wait(MEMORY_SECONDS)
        if run.is_going and not run.is_held:
            run.weigh()
            going.append(run)
        else:
            run.pause()
            run.end()


@contextmanager
def runs_of(
    sides: Sequence[ProgramSide],
    timeout: float,
    tuned: bool = False,
    sampled: bool = False,
    fork: Fork | None = None,
) -> Iterator[Runs]:
    with ExitStack() as stack:
        made = (CommandRun(side.processes, timeout, tuned, sampled, fork=fork) for side in sides)
        yield {
            side: stack.enter_context(closing(run)) for side, run in zip(sides, made, strict=True)
        }


def _if_failed(side: ProgramSide, known: WarmUpRun | CaseError) -> SideSamples:
    samples = without_number(known) if isinstance(known, CaseError) else SideSamples()
    samples.command = side.processes.command.text
    return samples


def _values(runs: Runs, plan: RunPlan) -> dict[ProgramSide, Values]:
    """Of the runs that have not failed. A text says why there is no number."""
    whole = max((run.steps for run in runs.values() if not run.was_ended), default=NEVER)
    has_whole_runs = all(run.steps > whole for run in runs.values() if run.was_ended)
    kinds = dict.fromkeys(run.kind for run in runs.values())
    found = {
        side: metrics_of_steps(run.log, run.kind, run.clock.own, plan.limit)
        for side, run in runs.items()
        if not run.failure
    }
    evaluates = any(values["evaluation"] not in (0, NOT_APPLICABLE) for values in found.values())
    of_forks = {*OF_FORKS, "data_share"}
    for side, values in found.items():
        run = runs[side]
        if not evaluates:
            values["evaluation"] = NOT_APPLICABLE
        if len({kind and kind == OPTIMIZER for kind in kinds}) > 1:
            values |= dict.fromkeys(OF_STEPS, NOT_APPLICABLE)
            values["step_time"] = OTHER_STEPS.format(", and ".join(k or "none" for k in kinds))
        values |= dict.fromkeys(WHOLE_RUN, ENDED_EARLY)
        if has_whole_runs and run.outcome:
            whole_run = run.seconds, run.outcome["cpu_seconds"], float(run.peak)
            values.update(zip(WHOLE_RUN, whole_run, strict=True))
        side.processes.keep({k: v for k, v in values.items() if k in of_forks or not run.fork})
    return found


def _samples(metric: str, run: CommandRun, values: Values, plan: RunPlan) -> SideSamples:
    problem, program = run.failure, run.program
    if metric == "step_time" and not run.kind and any(g.has_optimizer for g in run.logs.values()):
        problem = problem or CaseFailed(NO_STEP)
    samples = one_value(problem or values[metric])
    samples.command = program.command.text
    if samples.status != "ok":
        return samples
    notes = [APART.format(plan.why_apart)] if plan.why_apart else []
    at_least = [AT_LEAST.format(run.steps)] if run.was_ended and metric in WHOLE_RUN else []
    samples.notes = [*notes, *program.sandbox.notes(), *at_least]
    samples.is_partial = isinstance(known := program.warm_up, WarmUpRun) and known.is_partial
    if metric in OF_FORKS:
        samples.servers = [run.origin]
    if run.kind:
        samples.steps, samples.step = run.steps, run.kind
    if metric == "step_time" and "data_share" in values:
        samples.data_share = statistics.fmean(program.history["data_share"])
    if metric == "step_growth":
        samples.floor = growth_floor(STEP_GROWTH, float(values["step_time"]))
    costs = {
        "first_call": program.history["first_step"],
        "peak_memory": program.history["peak_memory"],
    }
    samples.costs = {name: statistics.median(own) for name, own in costs.items() if own}
    return samples
