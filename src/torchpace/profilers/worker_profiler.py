"""Profiling a case in its workers: a timed one by operator and function, a check by its parts."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..causes.explanation import (
    Explanation,
    cause_among,
    changed_contributors,
    differences,
    explain_change,
    with_functions,
)
from ..causes.operators import Profile
from ..causes.python_functions import StackSamples
from ..engine.interfaces import Context, Job, Profiler
from ..processes.failures import CaseError
from ..processes.fork_server import IMPORT_TIMEOUT, Reply
from ..processes.side import SideFailed, Workers, WorkerSide
from ..processes.worker_pair import Pair, Replies
from ..protocol import env_vars
from ..protocol.cases import Case
from ..protocol.frames import Part
from ..samplers.batch import BatchSampler
from ..samplers.calls import CallSampler
from ..samplers.check_samplers import CheckSampler
from ..samplers.pair_sampler import Room
from ..stats.comparison import Comparison
from .py_spy import SourceFiles, sampled, within_call

PAIRS = 6
SECONDS_PER_PAIR = 1.0
MIN_ROUNDS, MAX_ROUNDS = 4, 24
SAMPLED_SECONDS = 2.0
PROFILED_TURN_SECONDS, MAX_CALLS = 0.01, 20
BATCH_PROFILES = 3


class CallProfiler(Profiler[Workers]):
    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self._sampler = CallSampler(job, sides, context)
        self._described: Replies = {}

    def explain(self, compared: Comparison, stacks: bool) -> Explanation:
        if self.job.case.one_shot:
            return _not_profiled("a profile shows a warm call, and this times a first")
        if not (self.job.case.timed and compared.before and compared.ratio):
            return Explanation(cause="only time_ benchmarks are broken down by operator")
        if compared.in_tail:
            return _not_profiled("a profile shows the typical call, which is as it was")
        before, after = compared.before, compared.before * compared.ratio
        found = Explanation()
        if pairs := self._profiles(before):
            old, new = (self._described[side] for side in self.sides)
            found = explain_change(pairs, after - before, differences(old["counts"], new["counts"]))
            found.environment = differences(old["facts"], new["facts"])
        if not pairs or found.is_outside_operators:
            return with_functions(found, self.stacks(), before, after)
        if stacks:
            sampled = with_functions(found, self.stacks(), before, after)
            found.functions, found.stacks = sampled.functions, sampled.stacks
        return found

    def stacks(self) -> list[StackSamples]:
        """Each side is alone, in the order A, B, B, A."""
        found = {side: StackSamples() for side in self.sides}
        for side in (*self.sides, *reversed(self.sides)) if self.job.case.timed else ():
            python, variables = side.target.python, side.target.variables
            root = variables.get(env_vars.CHECKOUT, f"{python.parents[1]}/project")
            with self._sampler.warm_pair([side]) as pair:
                pid = pair.ask(side, "be_sampled", seconds=0)["pid"]
                with sampled(
                    pid, SourceFiles(root, *side.processes.layers), within_call
                ) as samples:
                    pair.ask(side, "be_sampled", seconds=SAMPLED_SECONDS)
            found[side].add(samples)
        return list(found.values())

    def trace(self, side: WorkerSide) -> str | None:
        return self._ask(side, "export")["trace"] if self.job.case.timed else None

    def recipes(self, side: WorkerSide, operator: str, inputs: str) -> list[dict[str, Any]]:
        return list(self._ask(side, "recipes", name=operator, inputs=inputs)["recipes"])

    def _ask(self, side: WorkerSide, do: str, **arguments: Any) -> Reply:
        with self._sampler.warm_pair([side]) as pair:
            return pair.ask(side, do, **arguments)

    def _profiles(self, seconds_per_call: float) -> list[list[tuple[Profile, Profile]]]:
        """In turns, over several pairs. Empty if the benchmark doesn't use torch."""
        calls = max(1, min(MAX_CALLS, round(PROFILED_TURN_SECONDS / max(seconds_per_call, 1e-9))))
        pairs, sampler = [], self._sampler
        sampler.room = Room.ONE_PAIR
        for _ in range(PAIRS):
            order = sampler.next_order(self.sides, sampler.count)
            turns = sampler.together_if_they_fit(order, partial(self._turns, calls))
            if not all(turns.values()):
                break
            sampler.count += 1
            pairs.append(list(zip(turns[self.sides[0]], turns[self.sides[1]], strict=False)))
        return pairs

    def _turns(self, calls: int, sides: Sequence[WorkerSide]) -> dict[WorkerSide, list[Profile]]:
        turns: dict[WorkerSide, list[Profile]] = {side: [] for side in sides}
        with self._sampler.warm_pair(sides) as pair:
            if not all(pair.ask(side, "locate")["uses_torch"] for side in sides):
                return turns
            end = time.monotonic() + SECONDS_PER_PAIR
            while len(turns[sides[0]]) < (MAX_ROUNDS if time.monotonic() < end else MIN_ROUNDS):
                for side in self.context.rng.sample(sides, len(sides)):
                    turns[side].append(Profile(**pair.ask(side, "profile", calls=calls)))
            for side in (side for side in sides if side not in self._described):
                self._described[side] = pair.ask(side, "describe")
        return turns


class CheckProfiler(Profiler[Workers]):
    def __init__(self, sampler: CheckSampler) -> None:
        super().__init__(sampler.job, sampler.sides, sampler.context)
        self._sampler = sampler

    def explain(self, compared: Comparison, stacks: bool) -> Explanation:
        change = (compared.after or 0) - (compared.before or 0)
        before, after = map(self._parts, self.sides)
        found = changed_contributors(before, after, change, compared.check == "growth_objects")
        cause = cause_among(found, change, compared.metric.exact)
        return Explanation(cause=cause, contributors=found)

    def _parts(self, side: WorkerSide) -> list[Part]:
        """What the check's value is made of."""
        check = self._sampler.check
        if not check.metric.exact:
            if isinstance(reply := self._sampler.read([side], traced=True)[side], CaseError):
                raise SideFailed(side, reply)
            return list(reply["parts"].get(check.name, []))
        with self._sampler.fork([side], 0, fresh=check.group != "growth") as pair:
            if check.group == "growth":
                pair.set_up(at_once=False)
                return list(pair.ask(side, "trace_growth", IMPORT_TIMEOUT)["parts"])
            with suppress(SideFailed):  # a suite need not have it
                pair.ask(side, "import_torch", IMPORT_TIMEOUT, traced=False)
            at_peak = check.name == "resident_peak"
            replies = pair.ask_about_case("trace_memory", False, IMPORT_TIMEOUT, at_peak=at_peak)
            return list(replies[side]["parts"])


def operator_shares(job: Job, sides: Sequence[WorkerSide], context: Context) -> dict[str, float]:
    """Of a call on the job's only side. Empty if that fails, as its own results say why."""
    with suppress(SideFailed), CallSampler(job, sides, context).warm_pair(sides) as pair:
        profile = Profile(**pair.ask(sides[0], "profile", calls=1))
        return {name: own / profile.seconds for name, own in _own_seconds(profile).items()}
    return {}


def profile_batch(
    job: Job, sides: Sequence[WorkerSide], context: Context
) -> dict[Case, list[list[dict[str, float]]]]:
    """For each case and side a few profiles, each with its operators' own seconds."""

    def profiles(pair: Pair, side: WorkerSide) -> list[dict[str, float]]:
        replies = (pair.ask(side, "profile", calls=2) for _ in range(BATCH_PROFILES))
        return [_own_seconds(Profile(**reply)) for reply in replies]

    sampler = BatchSampler(job, sides, context)
    return sampler.for_each(list(job.policies), lambda pair: [profiles(pair, s) for s in sides])[0]


def _own_seconds(profile: Profile) -> dict[str, float]:
    """By operator."""
    found: dict[str, float] = defaultdict(float)
    for row in profile.rows:
        if row.kind == "operator":
            found[row.name] += row.seconds
    return dict(found)


def _not_profiled(why: str) -> Explanation:
    return Explanation(cause=f"not profiled: {why}")
