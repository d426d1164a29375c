"""What the samplers of timed calls and of values share: workers, memory and the GPU."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from enum import IntEnum
from typing import TypeVar

from ..engine.interfaces import Context, Job
from ..processes.fork_server import WorkerHandle
from ..processes.side import SideFailed, Workers, WorkerSide
from ..processes.worker_pair import Pair
from ..protocol.cases import Case
from ..stats.samples import Measurement, SideSamples
from .fork_sampler import ForkSampler, Redo
from .gpu_monitor import GpuMonitor

T = TypeVar("T")


class Room(IntEnum):
    """How many of a case's processes fit in memory, and on the GPU, together."""

    ONE_SIDE, ONE_PAIR, TWO_PAIRS = range(3)


class PairSampler(ForkSampler[Workers]):
    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self.case, self.clock = job.case, context.clock
        self.budget = min(job.policies[job.case].budget, job.seconds_allowed())
        # All sides or none. It would change the answer of a benchmark that asks for its memory.
        is_unchanged = self.case.metric.drifts or self.case.self_contained
        self.tuned = job.options.malloc_tuned and all(
            side.target.always_tuned or (side.target.tunes_malloc and is_unchanged)
            for side in sides
        )
        self.room, self.monitor = Room.TWO_PAIRS, GpuMonitor(self.clock)
        self.compile_caches: dict[WorkerSide, str] = {}
        """Folders that take the place of their environment's."""

    @abstractmethod
    def pair(self, sides: Sequence[WorkerSide]) -> Measurement:
        """May raise Redo."""

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        self.start_servers(sides)
        start = self.clock()  # new servers serve all cases, so they count against no budget
        while True:
            self.monitor.begin_pair()
            try:
                measured = self.pair(sides)
            except Redo:
                self.finish()
                continue
            # Nothing on the GPU can change an exact number.
            if self.case.metric.exact or self.monitor.accept_pair():
                measured.seconds, measured.gpu = self.clock() - start, self.monitor.record
                return {self.case: measured}

    def fork(self, sides: Sequence[WorkerSide], number: int, timeout: float | None = None) -> Pair:
        seed, timeout = self.context.rng.randrange(2**32), timeout or self.job.timeout
        return Pair(self.case, sides, timeout, number, seed, self.tuned, False, self.compile_caches)

    def look(self, pair: Pair, last: bool = False) -> None:
        """At its GPU."""
        workers = pair.workers.values()
        if told := next((one.messages.gpu for one in workers if one.messages.gpu), None):
            self.monitor.look(told, [worker.pid for worker in workers], last)

    def together_if_they_fit(
        self,
        order: Sequence[WorkerSide],
        run: Callable[[Sequence[WorkerSide]], dict[WorkerSide, T]],
    ) -> dict[WorkerSide, T]:
        if self.room > Room.ONE_SIDE:
            try:
                return run(order)
            except SideFailed as failure:
                if len(order) == 1 or not failure.may_be_crowded:
                    raise
                self.make_room()
        return {side: run([side])[side] for side in order}

    def make_room(self) -> None:
        self.room = Room.ONE_SIDE


@contextmanager
def torn_down(pair: Pair) -> Iterator[Pair]:
    """A benchmark's `teardown` may have files to remove, also after a pair that doesn't count."""
    with closing(pair):
        try:
            yield pair
        except Redo:
            pair.ask_all("teardown", at_once=True)
            raise
        pair.ask_all("teardown", at_once=True)


def described(worker: WorkerHandle, samples: SideSamples) -> SideSamples:
    """With what the worker has said beside its numbers."""
    said = worker.messages
    samples.servers, samples.notes = [worker.origin], [*said.notes, *samples.notes]
    samples.facts, samples.flags, samples.batch = said.facts, {**said.flags}, said.batch
    return samples
