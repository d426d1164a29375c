"""One process a side, all alive at once, taking turns in an order drawn for them."""

import math
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..analysis.turns import error_of_turns
from ..protocol.cases import Case
from .monitor import GpuMonitor
from .outcomes import CaseError, WorkerMessages
from .processes import IMPORT_TIMEOUT, WorkerHandle
from .sides import Side

TURN_SECONDS = 0.004
"""Short, so that the machine changes little between one side's turn and the other's."""
SHORT_CALL = 0.003
"""Cold caches weigh on calls shorter than this, so their turns start with an untimed call."""
SHORT_THREADED_CALL = 0.05
"""The same for calls that must first wake their threads up."""
SECONDS_PER_SIDE = 0.25
"""At most. Beyond this, a fresh pair is worth more than further rounds."""
MIN_ROUNDS, MAX_ROUNDS = 2, 200
PRECISE_AFTER = 3, 0.05
"""The rounds, and the seconds a side, from which a pair may end because it is precise enough."""

T = TypeVar("T")

CANNOT_SHARE = re.compile(
    r"out of memory|too little free memory|memory ran out|MemoryError"
    r"|ALLOC(ATION)?_FAILED"  # of cuBLAS and cuDNN
    r"|busy or unavailable",  # a GPU in exclusive-process mode
    re.IGNORECASE,
)


@dataclass
class Sample:
    """What one process gave."""

    values: list[float] = field(default_factory=list)
    """For a timed case the seconds a call in each round; otherwise its one value."""
    calls: int = 1
    faults: float = 0.0
    gpu_seconds: float | None = None
    signature: list[dict[str, Any]] | None = None
    messages: WorkerMessages = field(default_factory=WorkerMessages)


class SideFailed(Exception):
    def __init__(self, side: Side, problem: CaseError) -> None:
        self.side = side
        self.problem = problem
        self.may_be_crowded = bool(CANNOT_SHARE.search(problem.reason))
        """Whether it might work without the other side's process."""


class PairRunner:
    """Measures one case, one set of fresh processes at a time."""

    def __init__(
        self,
        case: Case,
        timeout: float,
        rng: random.Random,
        seconds_per_side: float,
        precision: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Turns go on until the ratios' standard error is under `precision`, or time is up."""
        self.seconds_per_side = seconds_per_side
        self.precision = precision
        self.case = case
        self.timeout = case.timeout or timeout
        self.rng = rng
        self.clock = clock
        self.count = 0
        self.one_at_a_time = False
        """Set when the processes turn out not to fit in memory, or on the GPU, together."""
        self.timed_seconds = 0.0
        self.monitor = GpuMonitor(clock)
        self._single_threaded = False
        self._setup_seconds = 0.0
        self._costs: dict[Side, float] = {}
        self._order: list[Side] = []

    def next(self, sides: Sequence[Side]) -> dict[Side, Sample]:
        """The samples are in the order in which the sides took their turns."""
        while True:
            self.monitor.begin_pair()
            samples = self._pair(sides)
            # Nothing on the GPU can change an exact number.
            if self.case.metric.exact or self.monitor.accept_pair():
                self.count += 1
                return samples

    def _pair(self, sides: Sequence[Side]) -> dict[Side, Sample]:
        order = self._order = next_order(sides, self._order, self.count, self.rng)
        samples: dict[Side, Sample] = {}
        if not self.one_at_a_time and (self.case.timed or self.case.metric.exact):
            try:
                samples = self._together(order)
            except SideFailed as failure:
                if len(sides) == 1 or not failure.may_be_crowded:
                    raise
                self.one_at_a_time = True
        for side in order:
            if side not in samples:
                samples |= self._together([side])
        return samples

    @contextmanager
    def live(self, sides: Sequence[Side]) -> Iterator[Callable[..., dict[str, Any]]]:
        """Fresh processes, set up and warm. Yields `ask(side, request, **arguments)`."""
        with ExitStack() as stack:
            workers = self._start(sides, stack)
            self._warm_up(workers)
            if self._single_threaded:
                _share_a_core(list(workers.values()))
            yield lambda side, do, **arguments: self._ask(side, workers[side], do, **arguments)
            self._ask_all(workers, "teardown", at_once=True)
        self.count += 1

    def _together(self, sides: Sequence[Side]) -> dict[Side, Sample]:
        with ExitStack() as stack:
            workers = self._start(sides, stack)
            samples = {side: Sample(messages=worker.messages) for side, worker in workers.items()}
            if self.case.timed:
                self._take_turns(workers, samples)
            else:
                for side, reply in self._ask_all(workers, "value", self.case.metric.exact).items():
                    samples[side].values.append(reply["value"])
            self.monitor.look(workers.values(), last=True)
            for side, worker in workers.items():
                if self.case.timed and worker.messages.gpu:
                    wall = statistics.median(samples[side].values)
                    reply = self._ask(side, worker, "gpu_time", wall_seconds=wall)
                    samples[side].gpu_seconds = reply["seconds"]
            if self.case.timed and self.count < 2:  # twice, to tell outputs that are random
                for side, reply in self._ask_all(workers, "output", self._single_threaded).items():
                    samples[side].signature = reply["signature"]
            self._ask_all(workers, "teardown", at_once=True)
            for worker in workers.values():
                worker.end()  # all at once: giving a model's memory back takes a while
        return samples

    def _start(self, sides: Sequence[Side], stack: ExitStack) -> dict[Side, WorkerHandle]:
        workers, arguments, seed = {}, {}, self.rng.randrange(2**32)
        # The harness reads the `gpu` setting itself, and a case may name a GPU of its own.
        one_gpu = not self.case.self_contained and ":" not in self.case.values.get("device", "")
        common = {"name": self.case.benchmark["name"], "one_gpu": one_gpu}
        for side in sides:
            with _blaming(side):
                opened = side.worker(self.case, self.timeout, self.count, seed)
                workers[side], folder = stack.enter_context(opened)
            params, again = side.resolve_case(self.case).params, self.count > 0
            arguments[side] = {**common, "params": params, "folder": str(folder), "again": again}
        start = self.clock()
        if any(worker.spawned for worker in workers.values()):
            self._ask_all(workers, "load", True, dict.fromkeys(sides, common), IMPORT_TIMEOUT)
        # Nothing is timed yet, so processes that need one core each may set up side by side.
        at_once = self.case.self_contained and (self._single_threaded or self.case.metric.exact)
        self._ask_all(workers, "setup", at_once, arguments)
        self._setup_seconds = self.clock() - start
        return workers

    def _warm_up(self, workers: dict[Side, WorkerHandle]) -> None:
        warm = self._ask_all(workers, "warm_up", at_once=False)
        for side, reply in warm.items():
            self._costs[side] = min(reply["cost"], self._costs.get(side, math.inf))
        self._single_threaded = all(
            warm[side]["single_threaded"] and not worker.has_children()
            for side, worker in workers.items()
        )

    def _take_turns(self, workers: dict[Side, WorkerHandle], samples: dict[Side, Sample]) -> None:
        known = self.count >= 2 and workers.keys() <= self._costs.keys()
        if not known or not self.case.warms_itself:
            self._warm_up(workers)
        if self._single_threaded:
            _share_a_core(list(workers.values()))
        # On a GPU a turn's first call also pays for the switch of context, and for a cold cache.
        wakes = not self._single_threaded or any(w.messages.gpu for w in workers.values())
        plan = plan_turns([self._costs[side] for side in workers], not wakes)
        # A pair that was dear to set up should give more in return.
        seconds = max(self.seconds_per_side * len(workers), min(self._setup_seconds, 2.0))
        start, rounds = self.clock(), 0

        def enough() -> bool:
            elapsed = self.clock() - start
            if elapsed >= seconds or rounds >= MAX_ROUNDS:
                return True
            if rounds < PRECISE_AFTER[0] or elapsed < PRECISE_AFTER[1] * len(workers):
                return False
            return error_of_turns([sample.values for sample in samples.values()]) < self.precision

        # In a fixed order no side ever follows itself, and so finds its own data in the caches.
        # `next_order` evens out whatever that order favours.
        while rounds < MIN_ROUNDS or not enough():
            for side, (calls, lead_in) in zip(workers, shifted(plan, self.rng), strict=True):
                reply = self._ask(side, workers[side], "turn", calls=calls, lead_in=lead_in)
                samples[side].values.append(reply["seconds"])
                samples[side].calls = calls
                samples[side].faults += reply["faults"]
                self.timed_seconds += reply["seconds"] * calls
            rounds += 1
            self.monitor.look(workers.values())
        for sample in samples.values():
            sample.faults /= rounds

    def _ask(self, side: Side, worker: WorkerHandle, do: str, **arguments: Any) -> dict[str, Any]:
        with _blaming(side):
            worker.send(do, **arguments)
            worker.resume()
            reply = worker.answer()
            worker.pause()
        return reply

    def _ask_all(
        self,
        workers: dict[Side, WorkerHandle],
        do: str,
        at_once: bool,
        arguments: dict[Side, Any] | None = None,
        timeout: float | None = None,
    ) -> dict[Side, dict[str, Any]]:
        arguments = arguments or {side: {} for side in workers}
        if not at_once:
            return {s: self._ask(s, worker, do, **arguments[s]) for s, worker in workers.items()}
        for side, worker in workers.items():
            worker.send(do, **arguments[side])
            worker.resume()
        replies = {}
        for side, worker in workers.items():
            with _blaming(side):
                replies[side] = worker.answer(timeout)
            worker.pause()
        return replies


def next_order(sides: Sequence[T], last: Sequence[T], count: int, rng: random.Random) -> list[T]:
    """Drawn at random, then reversed: by luck alone one side could go first in every pair."""
    if count % 2 and set(last) == set(sides):
        return list(reversed(last))
    return rng.sample(list(sides), len(sides))


def plan_turns(costs: Sequence[float], single_threaded: bool) -> list[tuple[int, int]]:
    """For each side, how many calls a turn times and how many it makes before them."""
    short = SHORT_CALL if single_threaded else SHORT_THREADED_CALL
    # Longer bursts run warmer, so sides of similar speed must make the same number of calls.
    cheapest = min(costs)
    costs = [cheapest if cost < 3 * cheapest else cost for cost in costs]
    plan = []
    for cost in costs:
        calls = max(1, round(TURN_SECONDS / max(cost, 1e-8)))
        plan.append((calls, max(1, calls // 10) if cheapest < short else 0))
    return plan


def shifted(plan: Sequence[tuple[int, int]], rng: random.Random) -> list[tuple[int, int]]:
    """At random one more untimed call, or work done on every other call might never be timed."""
    extra = rng.randrange(2)
    return [(calls, lead_in and lead_in + extra) for calls, lead_in in plan]


def _share_a_core(workers: Sequence[WorkerHandle]) -> None:
    workers[-1].share_core(workers[:-1])


@contextmanager
def _blaming(side: Side) -> Iterator[None]:
    try:
        yield
    except CaseError as problem:
        raise SideFailed(side, problem) from None
