"""What every command measures through. It owns the executor, the journal and the deadline."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, Self, TypeVar

from .._util.limits import Deadline, OutOfTime
from .._util.text import plural
from ..processes.side import Side
from ..processes.target import Target
from ..protocol.cases import Benchmark, Case, is_timed
from ..stats.comparison import Comparison, compare
from ..stats.samples import Measurement, SideSamples
from .executor import Done, Executor
from .interfaces import Context, Job, SamplingOptions, SideSpec, Work, source_of
from .journal import Journal
from .loop import before_any_pair, unmeasured
from .policies import Policy, Time
from .rechecks import measure_job

logger = logging.getLogger(__name__)

T = TypeVar("T")
Measured = Done[dict[str, Measurement]]

IMPRECISE = "measuring ended before the interval was as narrow as --precision asks"


class Listener:
    """How a caller learns which case is being measured. Everything else goes to the log."""

    def started(self, case: Case) -> None:
        pass

    def judged(self, case: Case, compared: Comparison) -> None:
        pass

    def stored(self, case: Case, sides: Mapping[str, SideSamples], seconds: float) -> None:
        """`sides` go by their labels."""


Progress = Callable[[Collection[Case]], AbstractContextManager[Listener]]
"""Is given the first case of each job that will take time."""


def no_progress(cases: Collection[Case]) -> AbstractContextManager[Listener]:
    return nullcontext(Listener())


@dataclass(frozen=True)
class Result:
    """Of one case."""

    job: Job
    case: Case
    measured: Measurement
    machine: str | None = None
    """None if the time of `--total` ran out before its job was done."""
    environments: Sequence[dict[str, Any]] = ()
    unchanged: bool = False
    """Whether it was not measured, as its sides run the same code."""

    @cached_property
    def compared(self) -> Comparison:
        """Of two sides, with a word on the limit that ended the measuring too soon."""
        policy, (before, after) = self.job.policies[self.case], self.job.sides
        if self.unchanged:
            return Comparison.of_unchanged(self.case.name, policy.rule, self.case.check)
        labels = before.label, after.label
        compared = compare(self.case.name, self.measured, labels, policy.rule, self.case.check)
        compared.machine = self.machine
        is_hurried = self.job.deadline < math.inf and compared.seconds < policy.budget
        if is_hurried and compared.budget_needed:
            compared.budget_needed, compared.reason = None, "a larger --total should settle it"
        if not compared.is_within(policy.precision):
            compared.notes.append(IMPRECISE)
        return compared

    def follow_up(self) -> Job:
        """For this case alone, on its machine, and with the allocator that showed its ratio."""
        method = self.measured.method
        tuned = not (method and method.needs_page_faults)
        options = replace(self.job.options, malloc_tuned=tuned, rechecks=False, outputs=False)
        job = self.job.only([self.case])
        return replace(job, options=options, skipped={}, home=self.machine, share=1.0)


class Runner:
    """A method that answers one question raises OutOfTime if the deadline passes first."""

    def __init__(
        self,
        executor: Executor,
        deadline: Deadline,
        journal: Journal | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.executor, self.deadline, self.journal = executor, deadline, journal
        self._progress, self._listener = progress, Listener()
        self._sharing: list[Case] = []
        """The first cases of the jobs that share the time which is left."""
        self._targets: dict[str, Target] = {}
        self._sources: dict[str | None, int] = {}
        """By the name of a benchmark. Under None, the first source that has timed ones."""
        self._reasons: dict[tuple[SideSpec, Case], str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """After an interruption, or if time ran out, the same command goes on from here."""
        self.executor.close()
        if self.journal and not (error or self.deadline.has_passed):
            self.journal.discard()

    def ask(self, work: Work[T], job: Job) -> T:
        with self.deadline.enforced():
            ((_, done),) = self.executor.perform(work, [job], lambda job: None)
        return done.value

    def install(self, side: SideSpec) -> Target:
        """Raises BuildError. The target's paths may be another machine's."""
        if side.key not in self._targets:
            (self._targets[side.key],) = self.ask(_targets, Job([side]))
        return self._targets[side.key]

    def start(self, sides: Sequence[SideSpec]) -> list[Target]:
        """Install them, and have them import their cases side by side."""
        targets = self.ask(_start, Job(sides))
        self._targets.update(zip([side.key for side in sides], targets, strict=True))
        return targets

    def restart(self, sides: Sequence[SideSpec]) -> None:
        """The next pairs then share no fork server with earlier ones."""
        self.ask(_stop_servers, Job(sides))
        self.start(sides)

    def discover(self, side: SideSpec) -> list[Benchmark]:
        found = []
        for at in range(len(side.sources)):
            found += (own := self.ask(_discover, Job([side], at)))
            self._sources.update((benchmark["name"], at) for benchmark in own)
            if any(map(is_timed, own)):
                self._sources.setdefault(None, at)
        return found

    def survey(self, sides: Sequence[SideSpec], cases: Sequence[Case]) -> None:
        """Learn which cases can't run, from one process a side in place of one a case."""
        for side in sides:
            new = [case for case in cases if not case.check and (side, case) not in self._reasons]
            for source, own in self._by_source(new).items():
                reasons = self.ask(partial(_survey, own), Job([side], source))
                self._reasons.update(zip([(side, case) for case in own], reasons, strict=True))

    def why_not(self, side: SideSpec, case: Case) -> str | None:
        """As far as a survey has shown."""
        return self._reasons.get((side, case.parent if case.check else case))

    def jobs(
        self, policies: Mapping[Case, Policy], sides: Sequence[SideSpec], options: SamplingOptions
    ) -> list[Job]:
        """One for each group of these cases, in their order."""
        jobs, places = [], {case: at for at, case in enumerate(policies)}
        for source, cases in self._by_source(policies).items():
            for group in sides[0].sources[source].groups(cases, options):
                skipped = {
                    (case, at): reason
                    for case, (at, side) in product(group, enumerate(sides))
                    if (reason := self.why_not(side, case))
                }
                own = {case: policies[case] for case in group}
                jobs.append(Job(sides, source, own, options, skipped, deadline=self.deadline.at))
        return sorted(jobs, key=lambda job: places[job.case])

    @contextmanager
    def reporting(self, jobs: Iterable[Job], hurry: bool = True) -> Iterator[Listener]:
        """Show how far these jobs are. With `hurry`, they share the time that `--total` leaves."""
        cases = [job.case for job in jobs if _takes_time(job)]
        try:
            # Cases with a role describe whole runs, each of which is logged.
            with self._progress({case for case in cases if not case.role}) as self._listener:
                self._sharing = cases if hurry else []
                yield self._listener
        finally:
            self._listener, self._sharing = Listener(), []

    def perform(self, work: Work[T], jobs: Sequence[Job]) -> Iterator[tuple[Job, Done[T]]]:
        """In any order. It leaves out the jobs that aren't done by the deadline."""
        results = self.executor.perform(work, jobs, lambda job: self._listener.started(job.case))
        with suppress(OutOfTime):
            while True:
                with self.deadline.enforced():
                    result = next(results, None)
                if result is None:
                    return
                yield result

    def measure(self, jobs: Sequence[Job], purpose: str | None = "") -> Iterator[Result]:
        """Each case once. The journal serves only the same `purpose`, and is not used without."""
        journal = self.journal if purpose is not None else None
        left: dict[Job, tuple[object, dict[str, Measurement]]] = {}
        """Each with its key in the journal, and what that has of its group."""
        resumed: list[Result] = []
        for job in jobs:
            key: object = purpose, job.sides, job.options, [*map(repr, job.policies.items())]
            done = journal.get(key, Measured) if journal else None
            resumed += _results(job, done) if done else []
            had = done.value if done else {}
            if rest := [case for case in job.policies if case.name not in had]:
                left[replace(job.only(rest), share=self._share_of(job))] = key, had
        if resumed and not purpose:
            count = plural(len(resumed), "case")
            logger.info(f"Resuming: {count} had been compared before the interruption")
        yield from resumed
        for job, done in self.perform(measure_job, list(left)):
            key, had = left.pop(job)
            if journal and (kept := _worth_keeping(job, done.value)):
                journal.put(key, replace(done, value=had | kept), Measured)
            yield from _results(job, done)
        for job in left:
            yield from (Result(job, case, one) for case, one in unmeasured(job).items())

    def _share_of(self, job: Job) -> float:
        """Each job that is left gets an equal share of the time that is left when it starts."""
        if job.case not in self._sharing:
            return 1.0
        return 1 / (len(self._sharing) - self._sharing.index(job.case))

    def _by_source(self, cases: Iterable[Case]) -> dict[int, list[Case]]:
        """The checks of the whole suite go to the source of its timed cases."""
        found = defaultdict(list)
        for case in cases:
            found[self._sources.get(case.function, self._sources.get(None, 0))].append(case)
        return found


def _takes_time(job: Job) -> bool:
    """A check that only stands in for another's is seldom made."""
    samples = before_any_pair(job)[job.case].sides
    return bool(job.policies[job.case].in_play(samples)) and not job.case.superseded_by


def _worth_keeping(job: Job, found: Mapping[str, Measurement]) -> dict[str, Measurement]:
    """A case that has failed gets another chance, and so does one that `--total` left unsure."""

    def is_final(case: Case) -> bool:
        measured, policy = found[case.name], job.policies[case]
        if any(side.status == "failed" for side in measured.sides):
            return False
        samples = [measured.sides[at] for at in policy.in_play(measured.sides)]
        if job.deadline == math.inf or not samples:
            return True
        return policy.is_done(samples, measured.timed, Time(measured.seconds))

    return {case.name: found[case.name] for case in job.policies if is_final(case)}


def _results(job: Job, done: Measured) -> list[Result]:
    cases = (case for case in job.policies if case.name in done.value)
    return [Result(job, c, done.value[c.name], done.machine, done.environments) for c in cases]


def _targets(job: Job, sides: Sequence[Side[Any]], context: Context) -> list[Target]:
    return [replace(side.target, leases=()) for side in sides]


def _start(job: Job, sides: Sequence[Side[Any]], context: Context) -> list[Target]:
    if pools := [pool for side in sides for pool in side.processes.first_pools()]:
        context.restarts.before_pair(pools, new_servers=False)
    return _targets(job, sides, context)


def _stop_servers(job: Job, sides: Sequence[Side[Any]], context: Context) -> None:
    for pool in (pool for side in sides for pool in side.processes.pools.values()):
        pool.close()


def _discover(job: Job, sides: Sequence[Side[Any]], context: Context) -> list[Benchmark]:
    return source_of(job).discover(sides[0])


def _survey(
    cases: Sequence[Case], job: Job, sides: Sequence[Side[Any]], context: Context
) -> list[str | None]:
    own = list(map(sides[0].resolve, cases))
    return list(map(sides[0].processes.survey(own).get, own))
