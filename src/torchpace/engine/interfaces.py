"""The engine's values, and what a source of cases has to provide."""

import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar, cast

from ..causes.explanation import Explanation
from ..causes.python_functions import StackSamples
from ..processes.failures import CaseError, CaseSkipped, without_number
from ..processes.server_pool import RestartPolicy
from ..processes.side import Processes, Side
from ..processes.target import Target, TargetSpec
from ..processes.traces import Trace
from ..protocol.cases import Benchmark, Case
from ..stats.comparison import Comparison
from ..stats.samples import SHORTEST, Measurement, Method, SideSamples
from .policies import Policy

S = TypeVar("S", bound=Processes)
T = TypeVar("T")


@dataclass(frozen=True)
class SideSpec:
    """How to make a side. An executor does that on the machine that will measure it."""

    label: str
    key: str
    """Tells its code and environment from any other's. Sides with one key share processes."""
    environment: TargetSpec = field(compare=False, repr=False)
    sources: Sequence["Source[Any]"] = field(compare=False, repr=False)
    """The sides of a command have theirs in the same order."""
    params: tuple[tuple[str, str], ...] = ()
    """The parameters, such as the mode, that it runs every case with."""


@dataclass(frozen=True)
class SamplingOptions:
    timeout: float = 60
    """For benchmarks that have none of their own."""
    malloc_tuned: bool = True
    """False keeps the allocator as it comes."""
    long_turns: bool = False
    rechecks: bool = False
    """Whether two sides are measured again where the usual way may have biased their ratio."""
    first_use: bool = False
    """Whether each side's first call and peak memory are wanted too, as in a ranking."""
    outputs: bool = True
    """Whether outputs that seem to differ are looked at again."""
    batched: bool = False
    """Whether many cases share each pair, as in a sweep."""


@dataclass(frozen=True, eq=False)
class Job:
    """A group of cases that share their processes. Without cases, a question to its sides."""

    sides: Sequence[SideSpec]
    """In the history's order. Each is judged against the one before it."""
    source: int = 0
    """Which of their sources has the cases."""
    policies: Mapping[Case, Policy] = field(default_factory=dict)
    options: SamplingOptions = SamplingOptions()
    skipped: Mapping[tuple[Case, int], str] = field(default_factory=dict)
    """Why a case is known not to run on the side with this index."""
    home: str | None = None
    """The machine that has the cases' history, and should get them if it is there."""
    deadline: float = math.inf
    """When the whole report is due, by `time.time`, which other machines have too."""
    share: float = 1.0
    """Of the time that is left until then, what it may take once it has enough pairs."""

    @property
    def case(self) -> Case:
        """The first, which stands for the group."""
        return next(iter(self.policies))

    @property
    def timeout(self) -> float:
        return self.case.timeout or self.options.timeout

    def seconds_allowed(self) -> float:
        return max(0.0, self.deadline - time.time()) * self.share

    def only(self, cases: Iterable[Case]) -> "Job":
        return replace(self, policies={case: self.policies[case] for case in cases})


@dataclass
class Context:
    """What the jobs on one machine share."""

    restarts: RestartPolicy = field(default_factory=RestartPolicy)
    rng: random.Random = field(default_factory=random.Random)
    clock: Callable[[], float] = time.monotonic
    spare_seconds: float = 0.0
    """What the cases that gave up have left of their budgets."""


Work = Callable[[Job, Sequence[Side[Any]], Context], T]
"""A module's own function, so that it can be sent to another machine by name."""


class Sampler(ABC, Generic[S]):
    """Makes the pairs of one job."""

    def __init__(self, job: Job, sides: Sequence[Side[S]], context: Context) -> None:
        self.job, self.sides, self.context = job, sides, context
        self.count = 0
        """The pairs that it has made. The loop counts them."""
        self._order: list[Side[S]] = []

    @abstractmethod
    def sample(self, sides: Sequence[Side[S]], cases: Sequence[Case]) -> dict[Case, Measurement]:
        """One pair of these sides, for at least one of these cases.

        A Measurement has an entry for each of `sides`, in their order. If it has no `seconds`, it
        is charged all that this call took. SideFailed ends all the cases on one side.
        """

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        """Before each pair, with the indices of its sides that are judged.

        It may drop pairs that were measured, and returns whether it insists on one more.
        """
        return False

    def finish(self) -> None:
        """After the last pair, unless the report is due. It may wait for a process."""

    def close(self) -> None:
        """End its processes at once."""

    def next_order(self, sides: Sequence[Side[S]], count: int) -> list[Side[S]]:
        """Drawn at random, then reversed: by luck alone one side could go first in every pair."""
        if count % 2 and set(self._order) == set(sides):
            self._order = self._order[::-1]
        else:
            self._order = self.context.rng.sample(list(sides), len(sides))
        return self._order

    def method(self, statistic: str, tuned: bool, turns: str | None = None) -> Method:
        is_own = any(side.target.has_own_allocator for side in self.sides)
        allocator = "own" if is_own else "steadied" if tuned else "default"
        return Method(statistic=statistic, turns=turns, allocator=allocator)


class Profiler(Generic[S]):
    """Looks into a job's one case. Each method raises SideFailed if a process does."""

    def __init__(self, job: Job, sides: Sequence[Side[S]], context: Context) -> None:
        self.job, self.sides, self.context = job, sides, context

    def explain(self, compared: Comparison, stacks: bool) -> Explanation:
        """Of a change. `stacks` samples Python's even where operators explain all."""
        return Explanation(cause="not profiled: there is no profiler for such a case")

    def stacks(self) -> list[StackSamples]:
        """Of Python, on each side."""
        return [StackSamples() for _ in self.sides]

    def trace(self, side: Side[S]) -> str | None:
        """In Chrome's format."""
        return None

    def recipes(self, side: Side[S], operator: str, inputs: str) -> list[dict[str, Any]]:
        """How to call the operator by itself, and then how to call the one that called it."""
        return []


class Source(ABC, Generic[S]):
    """Finds cases, and is the only code that knows their kind. A frozen value, for one side."""

    def open(self, target: Target) -> S:
        return cast(S, Processes(target))

    @abstractmethod
    def discover(self, side: Side[S]) -> list[Benchmark]:
        """Raises BuildError if the side's code keeps it from finding them."""

    def groups(self, cases: Sequence[Case], options: SamplingOptions) -> list[list[Case]]:
        """One pair answers a group."""
        return [[case] for case in cases]

    @abstractmethod
    def sampler(self, job: Job, sides: Sequence[Side[S]], context: Context) -> Sampler[S]: ...

    def profiler(self, job: Job, sides: Sequence[Side[S]], context: Context) -> Profiler[S]:
        return Profiler(job, sides, context)

    def trace(self, job: Job, sides: Sequence[Side[S]]) -> Trace | None:
        """What the job's cases run and read on its last side. None if that can't be known."""
        return None


def source_of(job: Job) -> Source[Any]:
    return job.sides[0].sources[job.source]


def one_value(value: float | str | CaseError) -> SideSamples:
    """A side's part of a pair in which it gives one number. A text says why it is skipped."""
    if isinstance(value, str | CaseError):
        return without_number(CaseSkipped(value) if isinstance(value, str) else value)
    return SideSamples(values=[value], log_times=[math.log(max(value, SHORTEST))])
