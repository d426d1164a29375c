"""Hundreds of short cases in each pair of processes, for a sweep."""

import math
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from .._util.limits import TimeUp, usable_cores
from ..engine.interfaces import Context, Job, Sampler
from ..machine.hardware import system_memory
from ..processes.failures import CaseError, without_number
from ..processes.side import SideFailed, Workers, WorkerSide
from ..processes.worker_pair import Pair
from ..protocol.cases import Case
from ..stats.samples import Measurement, SideSamples

T = TypeVar("T")

CASES_A_PAIR = 400
CASES_A_JOB = 800
"""Few enough that a sweep spreads over a cluster, and loses little to an interruption."""
SERVERS = 3
"""A side's first pairs each come from another."""
PAIRS_AT_ONCE = 4
"""At most. One interpreter drives them all."""
MEMORY_BYTES = 2 * 2**30
"""What a process on the CPU may take, beyond what it has imported."""
BATCH_TURN_SECONDS = 0.0012
ROUNDS, FEWEST_ROUNDS = 5, 2
CASE_SECONDS = 0.02
"""Where calls are long, there are fewer rounds."""

Problems = dict[WorkerSide, CaseError]


def batches_of(cases: Sequence[Case]) -> list[list[Case]]:
    by_device = defaultdict(list)
    for case in cases:
        by_device[case.device].append(case)
    return [batch for own in by_device.values() for batch in _dealt(own, 1, CASES_A_JOB)]


class BatchSampler(Sampler[Workers]):
    """Each pair takes the cases of one device once, in an order of its own."""

    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self._tuned = all(side.target.tunes_malloc for side in sides)
        self._one_thread = all(s.target.environ().get("OMP_NUM_THREADS") == "1" for s in sides)
        self._live: set[Pair] = set()
        self._lock, self._interrupted = threading.Lock(), threading.Event()

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        found, problems = self.for_each(cases, self._time)
        for case, own in problems.items():
            found[case] = [without_number(own[s]) if s in own else SideSamples() for s in sides]
        method = self.method("median", self._tuned, "short")
        return {case: Measurement(sides=own, method=method) for case, own in found.items()}

    def for_each(
        self, cases: Sequence[Case], step: Callable[[Pair], T]
    ) -> tuple[dict[Case, T], dict[Case, Problems]]:
        """`step` gets a pair that has a case set up. At the deadline, what is done counts."""
        found, problems = dict[Case, T](), defaultdict[Case, Problems](dict)
        order, restarts = self.next_order(self.sides, self.count), self.context.restarts
        pools = [side.processes.pools[self._tuned] for side in self.sides]
        has_too_few = len(pools[0].servers) <= self.count < SERVERS

        def work_off(batch: list[Case]) -> None:
            while batch and self._has_time():
                self._in_one_pair(order, batch, step, found, problems)

        at_once = self._pairs_at_once(cases)
        batches = _dealt(self.context.rng.sample(cases, len(cases)), at_once, CASES_A_PAIR)
        with suppress(TimeUp), ThreadPoolExecutor(at_once) as threads:
            try:
                restarts.before_pair(pools, has_too_few or restarts.is_due(1))
                list(threads.map(work_off, batches))
            except BaseException:
                self._interrupted.set()
                for pair in self._live.copy():
                    pair.end()
                raise
        return found, problems

    def _pairs_at_once(self, cases: Sequence[Case]) -> int:
        """Each needs a core and a folder to itself."""
        if any(case.device != "cpu" or case.cache_key for case in cases) or not self._one_thread:
            return 1
        room = system_memory().available // (len(self.sides) * MEMORY_BYTES)
        return max(1, min(PAIRS_AT_ONCE, usable_cores(), room))

    def _has_time(self) -> bool:
        return not self._interrupted.is_set() and time.time() < self.job.deadline

    def _in_one_pair(
        self,
        order: Sequence[WorkerSide],
        batch: list[Case],
        step: Callable[[Pair], T],
        found: dict[Case, T],
        problems: dict[Case, Problems],
    ) -> None:
        """Takes cases off `batch` until a process ends.

        An earlier case may have broken it, so a case fails only as the first of its pair.
        """
        first = batch[-1]
        try:
            with self._fork(order, first) as pair:
                pair.load()
                while batch and self._has_time():
                    if skips := _set_up(pair, case := batch[-1]):
                        problems[case] = skips
                    else:
                        found[case] = step(pair)
                    for side in (side for side in order if side not in skips):
                        pair.ask(side, "teardown")
                    batch.pop()
        except SideFailed as failure:
            if batch[-1] is first and not self._interrupted.is_set():
                problems[batch.pop()][failure.side] = failure.problem

    @contextmanager
    def _fork(self, order: Sequence[WorkerSide], case: Case) -> Iterator[Pair]:
        with self._lock:
            timeout = case.timeout or self.job.options.timeout
            pair = Pair(
                case, order, timeout, self.count, self.context.rng.randrange(2**32), self._tuned
            )
            if self._one_thread:
                pair.share_a_core(taken=[other.core for other in self._live.copy()])
            self._live.add(pair)
        try:
            for worker in pair.workers.values() if case.device == "cpu" else ():
                worker.limit_memory(MEMORY_BYTES)
            yield pair
        finally:
            self._live.remove(pair)
            pair.close()

    def _time(self, pair: Pair) -> list[SideSamples]:
        warm = pair.ask_all("warm_up", at_once=False).values()
        longest = max(reply["cost"] for reply in warm)
        turn = {
            "calls": max(1, round(BATCH_TURN_SECONDS / longest)),
            "lead_in": int(longest < BATCH_TURN_SECONDS),
            "single_threaded": all(reply["single_threaded"] for reply in warm),
        }
        rounds = min(ROUNDS, max(FEWEST_ROUNDS, int(CASE_SECONDS / longest)))
        replies = [pair.ask_all("turn", at_once=False, **turn) for _ in range(rounds)]
        before, after = (
            [math.log(max(r[s]["typical"], 1e-9)) for r in replies] for s in self.sides
        )
        level = statistics.median(before)
        change = statistics.median(b - a for a, b in zip(before, after, strict=True))
        return [
            SideSamples(
                values=[math.exp(own)], log_times=[own], servers=[pair.workers[side].origin]
            )
            for side, own in zip(self.sides, (level, level + change), strict=True)
        ]


def _set_up(pair: Pair, case: Case) -> Problems:
    """Returns the sides that skip it."""
    skips = {}
    for side in pair.workers:
        try:
            pair.move_to(side, case)
        except SideFailed as failure:
            if failure.problem.status == "failed":
                raise
            skips[side] = failure.problem
    return skips


def _dealt(cases: Sequence[Case], multiple: int, most: int) -> list[list[Case]]:
    """Into even parts of at most so many cases, whose number is a multiple of `multiple`."""
    count = multiple * math.ceil(len(cases) / (multiple * most))
    return [list(cases[at::count]) for at in range(count)]
