"""What the samplers of timed calls and of values share: fork servers, memory and the GPU."""

import math
import statistics
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from enum import IntEnum
from itertools import pairwise
from typing import TypeVar

from ..engine.interfaces import Context, Job, Sampler
from ..processes.fork_server import WorkerHandle
from ..processes.server_pool import ForkServerPool
from ..processes.side import SideFailed, Workers, WorkerSide
from ..processes.worker_pair import Pair
from ..protocol.cases import Case
from ..stats.comparison import is_short, log_ratios
from ..stats.samples import Measurement, SideSamples
from ..stats.verdicts import SHORT_CALL_BIAS, odd_servers
from .gpu_monitor import GpuMonitor

T = TypeVar("T")

SUSPECT_AFTER = 3
"""Pairs. If they then lie past the threshold, the next ones come from other servers too."""
MOST_SERVERS = 6
"""That a short call asks for, to average out their luck."""


class Redo(Exception):
    """The pair's method didn't suit the case. It is made again, with what was learned."""


class Room(IntEnum):
    """How many of a case's processes fit in memory, and on the GPU, together."""

    ONE_SIDE, ONE_PAIR, TWO_PAIRS = range(3)


class PairSampler(Sampler[Workers]):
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
        self._lacks_servers = False

    @abstractmethod
    def pair(self, sides: Sequence[WorkerSide]) -> Measurement:
        """May raise Redo."""

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        restarts = self.context.restarts
        is_due = restarts.is_due(self.count) and sides[0].processes.restarts_often
        if new_servers := is_due or self._lacks_servers:
            self.finish()
        restarts.before_pair(list(map(self.pool, sides)), new_servers)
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

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        varies = case.timed or any(len(set(measured.sides[at].values)) > 1 for at in playing)
        self.ask_for_servers(self._vote(measured, playing) if varies else 1, measured, playing)
        return False

    def ask_for_servers(self, count: int, measured: Measurement, playing: Sequence[int]) -> None:
        """Each side's pairs should come from so many."""
        pools = ((self.pool(self.sides[at]), measured.sides[at].servers) for at in playing)
        self._lacks_servers = count > 1 and not all(p.can_offer(count, used) for p, used in pools)

    def pool(self, side: WorkerSide) -> ForkServerPool:
        return side.processes.pools[self.tuned]

    def fork(self, sides: Sequence[WorkerSide], number: int, timeout: float | None = None) -> Pair:
        seed, timeout = self.context.rng.randrange(2**32), timeout or self.job.timeout
        return Pair(self.case, sides, timeout, number, seed, self.tuned, False, self.compile_caches)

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

    def _vote(self, measured: Measurement, playing: Sequence[int]) -> int:
        """Drops the pairs of a server that two others outvote. Returns how many a side needs."""
        needed, rule = 1, self.job.policies[self.case].rule
        for two in pairwise(playing):
            before, after = (measured.sides[at] for at in two)
            changes = log_ratios(before, after, rule) if before.values else []
            if len(changes) < SUSPECT_AFTER:
                break
            if abs(statistics.fmean(changes)) > rule.limit or len(changes) > 2 * rule.min_pairs:
                needed = max(needed, 2)
            if self.case.timed and is_short(before, after):
                to_halve_the_limit = math.ceil((2 * SHORT_CALL_BIAS / rule.limit) ** 2)
                needed = max(needed, min(to_halve_the_limit, MOST_SERVERS))
            # By the typical call, or a server could be dropped for having met the slow ones.
            typical = [b - a for a, b in zip(before.log_typical, after.log_typical, strict=True)]
            odd = odd_servers(typical or changes, after.servers, rule.limit)
            if len(odd) == 1:
                dropped = [pair for pair, server in enumerate(after.servers) if server in odd]
                self.finish()
                for at in two:
                    servers = {measured.sides[at].servers[pair] for pair in dropped}
                    self.pool(self.sides[at]).retire(servers)
                for side in measured.sides:
                    side.drop(dropped)
            elif odd:
                needed = max(needed, 3)
        return needed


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
    samples.facts, samples.flags, samples.batch = said.facts, said.flags, said.batch
    return samples
