"""Running a command on all sides, in turns where that is safe. One pair gives all its metrics."""

import logging
import math
import re
import statistics
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import starmap

from ..engine.interfaces import Context, Job
from ..processes.command_run import CommandRun, Fork
from ..processes.failures import CANNOT_SHARE, CaseError, CaseFailed, without_number
from ..processes.sandboxed import Program, ProgramSide, WarmUpRun
from ..protocol.cases import Case
from ..protocol.commands import NEVER, OF_FORKS
from ..protocol.outputs import SAMPLES, SEED, Output
from ..stats.comparison import fitted, log_ratios
from ..stats.samples import Measurement, SideSamples
from ..stats.step_metrics import first_steps_suffice, metrics_of_steps
from ..stats.verdicts import SAME_PAIRS
from .command_outputs import SEEDED_PAIRS, CommandOutputs
from .command_turns import Runs, can_fork, forking, run_freely, runs_of, take_turns
from .command_values import (
    Values,
    differ_in_memory,
    left_out_of,
    samples_of,
    values_of,
    why_heads_differ,
)
from .fork_sampler import ForkSampler, Redo
from .gpu_monitor import GpuMonitor
from .printed_metrics import PrintedMetrics
from .run_plan import NO_ROOM_ON_THE_GPU, OWN_CLOCK, RunPlan, plan_runs
from .warm_up_runs import FEWER_STEPS, timeout_and_window, warm_up

logger = logging.getLogger(__name__)

IN_USE = re.compile(r"already in use|EADDRINUSE|\block(ed|file)?\b|timed? ?out", re.IGNORECASE)
ANNOUNCED_SECONDS = 2
CLOCK_BOUND = 0.75
"""A program that needs under this share of its lone time in turns goes by the clock."""
ENOUGH_SECONDS, ENOUGH_STEPS = 1.0, 30
"""Of a side in one pair. Beyond these, a fresh pair is worth more than further steps."""


class CommandSampler(ForkSampler[Program]):
    def __init__(self, job: Job, sides: Sequence[ProgramSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self._timeout, self._window = timeout_and_window(job)
        self.tuned = job.options.malloc_tuned and all(s.target.tunes_malloc for s in sides)
        self._printed = PrintedMetrics() if job.case.printed else None
        self.tuned &= not self._printed
        self._outputs, self._seed = CommandOutputs(job, self._timeout), SEED
        self._threshold = min(policy.rule.threshold for policy in job.policies.values())
        self._why_apart: str | None = None
        """Set once it has turned out that they can't take turns."""
        is_alike = all(side.target.packages == sides[0].target.packages for side in sides)
        self._may_start_alike = is_alike and not self._printed  # whose clock may span the imports
        self._left_out: dict[str, float] = {}
        self._monitor, self._times_blocked = GpuMonitor(context.clock), 0
        self._first_steps: list[list[float]] = []
        """For each whole pair and side, the log of its first steps' time over that of all."""
        self._progress: dict[Case, tuple[float | None, float]] = {}
        """The ratio so far, and the seconds that it will still take."""

    def sample(
        self, sides: Sequence[ProgramSide], cases: Sequence[Case]
    ) -> dict[Case, Measurement]:
        known = warm_up(self.job, sides)
        if not all(isinstance(one, WarmUpRun) for one in known.values()):
            return {
                case: Measurement(sides=[*starmap(_if_failed, known.items())]) for case in cases
            }
        self.tuned &= all(side.processes.known.step_seconds for side in sides)
        if self._printed and not self.count:
            self._printed.require(cases, sides)
        self._announce(sides, cases)
        self._seed = SEED if self.count < SEEDED_PAIRS else self.context.rng.randrange(2**31)
        metrics = {"wall_time" if case.printed else case.method for case in cases}
        metrics |= {"first_step"} if self.job.options.first_use and not self.count else set()
        enough = self._enough_steps(sides)
        is_cut = metrics == {"step_time"} and first_steps_suffice(
            self._first_steps, self._threshold
        )
        order = self.next_order(sides, self.count)
        runs, plan, seconds = self._pair(order, metrics <= OF_FORKS, enough if is_cut else NEVER)
        values = values_of(runs, plan.limit, self._left_out if self._may_start_alike else {})
        if enough < NEVER and not is_cut and len(values) == len(self.sides):
            self._note_first_steps([runs[side] for side in sides], enough, plan.limit)
        if is_seeded := self.count < SEEDED_PAIRS and len(values) == len(sides):
            self._outputs.add(runs, sides, plan, self.tuned)
        found = {}
        for case in cases:
            own = [self._samples(case, s, runs[s], values.get(s, {}), plan) for s in sides]
            for side, samples in zip(sides, own, strict=True):
                if is_cut:
                    samples.model_fields_set.discard("steps")  # the whole pairs have the say
                if is_seeded:
                    samples.outputs = self._outputs.found.get(side, {})
            method, gpu = self.method("value", self.tuned, plan.turns), self._monitor.record
            found[case] = Measurement(sides=own, method=method, gpu=gpu, seconds=seconds)
        return found

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        before, after = (measured.sides[at] for at in (playing[0], playing[-1]))
        if len(playing) == 2 and (pairs := len(before.values)):
            rule = fitted((policy := self.job.policies[case]).rule, before, after)
            changes = log_ratios(before, after, rule)
            needed = SAME_PAIRS if pairs < SAME_PAIRS else rule.pairs_to_settle(changes, True)
            left = max(1, (needed or math.inf) - pairs) * measured.seconds / pairs
            left = min(left, max(policy.budget - measured.seconds, measured.seconds / pairs))
            ratio = math.exp(statistics.fmean(changes)) if case.role == "main" else None
            self._progress[case] = ratio, left
        has_forks = (case.method in OF_FORKS and not case.printed) or self._may_start_alike
        has_forks &= can_fork([self.sides[at] for at in playing])
        return has_forks and super().review(case, measured, playing)

    def _samples(
        self, case: Case, side: ProgramSide, run: CommandRun, values: Values, plan: RunPlan
    ) -> SideSamples:
        if self._printed and case.printed:
            value = run.failure or self._printed.value(case.printed, run, side is self.sides[0])
            return samples_of("", run, {"": value}, plan)
        samples = samples_of(case.method, run, values, plan)
        if case.method == "step_time" and samples.status == "ok":
            amounts = self._outputs.found.get(side, {}).get("first", Output()).amounts
            samples.generates = run.log.generates(run.kind)
            samples.batch = round(amounts.get(SAMPLES, 0)) or None
            if size := self._outputs.size_of_a_step(run, plan.limit):
                samples.log_times, samples.is_per_sample = (
                    [samples.log_times[0] - math.log(size)],
                    True,
                )
        return samples

    def _announce(self, sides: Sequence[ProgramSide], cases: Sequence[Case]) -> None:
        if sum(side.processes.known.seconds for side in sides) <= ANNOUNCED_SECONDS:
            return
        line = f"Run {self.count + 1} of {' and '.join(side.label for side in sides)}"
        if known := {case: self._progress[case] for case in cases if case in self._progress}:
            line += f". About {max(1, *(left for _, left in known.values())):.0f} s left"
        if ratios := [
            f"{case.printed or case.method} {ratio:.2f}"
            for case, (ratio, _) in known.items()
            if ratio
        ]:
            line += f". So far: {', '.join(ratios)}"
        logger.info(line)

    def _enough_steps(self, sides: Sequence[ProgramSide]) -> int:
        """NEVER unless that saves half of them."""
        known = [side.processes.known for side in sides]
        if not all(one.step_seconds for one in known):
            return NEVER
        steps = max(ENOUGH_STEPS, math.ceil(ENOUGH_SECONDS / min(k.step_seconds for k in known)))
        return steps if 2 * steps <= min(one.steps for one in known) else NEVER

    def _note_first_steps(self, runs: Sequence[CommandRun], first: int, every: int) -> None:
        times = [(_step_time(run, first), _step_time(run, every)) for run in runs]
        if all(a and b for a, b in times):
            self._first_steps.append([math.log(a / b) for a, b in times])

    def _pair(
        self, order: Sequence[ProgramSide], only_steps: bool, most: int
    ) -> tuple[Runs, RunPlan, float]:
        """With its seconds. Servers serve later jobs too, and count against no budget."""
        restarts = self.context.restarts
        start = self.context.clock() - restarts.seconds
        while True:
            plan = plan_runs([side.processes.known for side in order], self._window)
            why_apart = OWN_CLOCK if self._printed else plan.why_apart or self._why_apart
            plan = replace(plan, limit=min(plan.limit, most), why_apart=why_apart)
            forks = (only_steps or self._may_start_alike) and can_fork(order)
            with suppress(Redo), forking(order) if forks else nullcontext():
                fork = self._fork(order, only_steps) if forks else None
                self._check(runs := self._run(order, plan, fork), plan)
                for name, value in left_out_of(runs.values()).items() if fork else ():
                    self._left_out[name] = min(value, self._left_out.get(name, value))
                return runs, plan, self.context.clock() - restarts.seconds - start

    def _fork(self, sides: Sequence[ProgramSide], only_steps: bool) -> Fork:
        self.start_servers(sides)
        heads = [head for side in sides if (head := self.pool(side).get(self.count).head)]
        warm_ups = [side.processes.known for side in sides]
        why = why_heads_differ(heads, warm_ups, self._threshold)
        self._may_start_alike &= not why
        if why and not only_steps:
            logger.info(f"Start-up is measured from real starts, as the sides {why}")
            raise Redo
        is_even = self._may_start_alike and len({head.addresses for head in heads}) == 1
        return Fork(self.count, self.context.rng.randrange(2**32), is_even)

    def _run(self, order: Sequence[ProgramSide], plan: RunPlan, fork: Fork | None) -> Runs:
        if plan.on_gpu:
            self._monitor.begin_pair()
        if plan.why_apart or len(order) == 1:
            return {side: self._alone(side, plan.limit, fork) for side in order}
        with runs_of(order, self._timeout, self.tuned, fork=fork, seed=self._seed) as runs:
            own = list(runs.values())
            was_blocked = take_turns(own, plan, self.context.rng, partial(self._look, own))
            if was_blocked:  # the pair won't count, but may be writing a checkpoint
                run_freely(own, plan.limit)
            for run in own:
                run.end()
        if was_blocked and not any(run.failure for run in own):
            self._times_blocked += 1
            if self._times_blocked > 1:  # once, it may have been the disk
                self._why_apart = "wait for each other"
            raise Redo
        return runs

    def _alone(self, side: ProgramSide, limit: int, fork: Fork | None) -> CommandRun:
        with runs_of([side], self._timeout, self.tuned, fork=fork, seed=self._seed) as runs:
            run_freely([runs[side]], limit, partial(self._look, [runs[side]]))
        return runs[side]

    def _look(self, runs: Sequence[CommandRun]) -> None:
        if used := next((run.gpu for run in runs if run.gpu and run.is_going), None):
            self._monitor.look(used.card, [run.pid for run in runs])

    def _check(self, runs: Runs, plan: RunPlan) -> None:
        """Raises Redo if the way in which they ran has spoilt them."""
        took_turns = len(runs) > 1 and not plan.why_apart
        if any(run.was_cut_short for run in runs.values()):
            raise Redo
        if failures := [run.failure for run in runs.values() if run.failure]:
            said = " ".join(f"{one.reason} {one.output[-4000:]}" for one in failures)
            if took_turns and (IN_USE.search(said) or CANNOT_SHARE.search(said)):
                is_full = plan.on_gpu and CANNOT_SHARE.search(said)
                self._why_apart = NO_ROOM_ON_THE_GPU if is_full else "get in each other's way"
                raise Redo
            if any(run.fork for run in runs.values()):
                raise failures[0]
            return
        for run in runs.values():
            known = run.program.known
            if run.fork and run.steps < FEWER_STEPS * min(known.steps, plan.limit):
                raise CaseFailed("it made fewer steps than in its first run")
            if took_turns and run.gpu and run.gpu.retries:
                self._why_apart = NO_ROOM_ON_THE_GPU
                raise Redo
        if not self.count:
            if self.tuned and differ_in_memory([run.peak for run in runs.values()]):
                self.tuned = False  # or the page faults of the larger would be hidden
                raise Redo
            if took_turns and any(self._goes_by_the_clock(*one) for one in _suspects(runs)):
                self._why_apart = "go by the time of day"
                raise Redo
        if plan.on_gpu and not self._monitor.accept_pair():
            raise Redo

    def _goes_by_the_clock(self, side: ProgramSide, run: CommandRun) -> bool:
        """The warm-up may have been slow for its cold caches, so a second lone run has the say.

        A busy machine is slow too. So it must work less in turns, or have waits that can shrink.
        """
        known = side.processes.known

        def is_far_below(seconds: float, cpu_seconds: float) -> bool:
            assert run.outcome is not None
            works_less = run.outcome["cpu_seconds"] < CLOCK_BOUND * cpu_seconds
            may_wait_less = known.idle_share * known.seconds > (1 - CLOCK_BOUND) * seconds
            return run.seconds < CLOCK_BOUND * seconds and (works_less or may_wait_less)

        if run.was_ended:
            return False
        is_suspect = run.fork or is_far_below(known.seconds, known.cpu_seconds)
        lone = self._alone(side, NEVER, run.fork) if is_suspect else None
        return bool(
            lone and lone.outcome and is_far_below(lone.seconds, lone.outcome["cpu_seconds"])
        )


def _suspects(runs: Runs) -> list[tuple[ProgramSide, CommandRun]]:
    """Of going by the clock. Among forks, the one whose steps have gained most on its warm-up's."""
    if not any(run.fork for run in runs.values()):
        return list(runs.items())
    shares = {s: _step_time(run, NEVER) / s.processes.known.step_seconds for s, run in runs.items()}
    side = min(shares, key=shares.__getitem__)
    return [(side, runs[side])] if shares[side] < CLOCK_BOUND else []


def _step_time(run: CommandRun, most: int) -> float:
    """0 if it has too few steps."""
    found = metrics_of_steps(run.log, run.kind, run.clock.own, most)["step_time"]
    return found if isinstance(found, float) else 0.0


def _if_failed(side: ProgramSide, known: WarmUpRun | CaseError) -> SideSamples:
    samples = without_number(known) if isinstance(known, CaseError) else SideSamples()
    samples.command = side.processes.command.text
    return samples
