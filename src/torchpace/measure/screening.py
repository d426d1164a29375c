"""Measuring thousands of short cases, many in each pair of processes."""

import math
import random
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from .._util.limits import TimeUp, usable_cores
from ..causes.operators import Profile
from ..protocol.cases import Case
from ..stats.samples import SideSamples
from .memory import system_memory
from .outcomes import without_number
from .pairs import next_order
from .servers import MAX_SERVERS, RestartPolicy
from .sides import Side
from .workers import Pair, SideFailed

CASES_A_PAIR = 400
PAIRS_AT_ONCE = 4
"""At most. One interpreter drives them all."""
MEMORY = 2 * 2**30
"""What a process on the CPU may take, beyond what it has imported."""
TURN_SECONDS = 0.0012
ROUNDS, FEWEST_ROUNDS = 5, 2
CASE_SECONDS = 0.02
"""Where calls are long, there are fewer rounds."""
PROFILES = 3

Samples = dict[Case, list[SideSamples]]
Step = Callable[[Pair, Case], None]


class Screen:
    """A pass takes each of its cases once, in fresh processes and in an order of its own."""

    def __init__(
        self, sides: Sequence[Side], timeout: float, restarts: RestartPolicy, deadline: float
    ) -> None:
        self.sides, self.timeout, self.restarts = list(sides), timeout, restarts
        self.deadline, self.rng = deadline, random.Random()
        self.passes = 0
        self._steady = all(side.steady for side in sides)
        self._one_thread = all(s.target.environ().get("OMP_NUM_THREADS") == "1" for s in sides)
        self._order: list[Side] = []
        self._live: set[Pair] = set()
        self._lock = threading.Lock()
        self._interrupted = False

    def time(self, cases: Sequence[Case], samples: Samples) -> None:
        """Adds a pair to each case's samples, or why there is none."""
        self._pass(cases, partial(self._time, samples), samples)

    def profile(self, cases: Sequence[Case]) -> dict[Case, list[list[dict[str, float]]]]:
        """For each side a few profiles, each with its operators' own seconds."""
        found: dict[Case, list[list[dict[str, float]]]] = {}

        def take(pair: Pair, case: Case) -> None:
            found[case] = [
                [
                    own_seconds(Profile(**pair.ask(side, "profile", calls=2)))
                    for _ in range(PROFILES)
                ]
                for side in self.sides
            ]

        self._pass(cases, take, defaultdict(lambda: [SideSamples() for _ in self.sides]))
        return found

    def _pass(self, cases: Sequence[Case], step: Step, samples: Samples) -> None:
        """When the report is due it ends, and what it has measured counts."""
        if not self._has_time():
            return
        self._order = next_order(self.sides, self._order, self.passes, self.rng)
        by_device = defaultdict(list)
        for case in self.rng.sample(cases, len(cases)):
            by_device[_device(case)].append(case)
        pools = [side.pools[self._steady] for side in self.sides]
        new_servers = 0 < self.passes < MAX_SERVERS or self.restarts.is_due(1)
        with suppress(TimeUp):
            self.restarts.before_pair(pools, new_servers)
            for own in by_device.values():
                self._in_batches(own, step, samples)
        self.passes += 1

    def _in_batches(self, cases: list[Case], step: Step, samples: Samples) -> None:
        """Of one device."""

        def work_off(batch: list[Case]) -> None:
            while batch and self._has_time():
                self._in_one_pair(batch, step, samples)

        at_once = self._pairs_at_once(cases)
        count = at_once * math.ceil(len(cases) / (at_once * CASES_A_PAIR))
        with ThreadPoolExecutor(at_once) as threads:
            try:
                list(threads.map(work_off, [cases[at::count] for at in range(count)]))
            except BaseException:
                self._interrupted = True
                for pair in self._live.copy():
                    pair.end()
                raise

    def _pairs_at_once(self, cases: Sequence[Case]) -> int:
        """Each needs a core and a folder to itself."""
        shares = any(_device(case) != "cpu" or case.cache_key for case in cases)
        if shares or not self._one_thread or sys.platform != "linux":
            return 1
        room = system_memory().available // (len(self.sides) * MEMORY)
        return max(1, min(PAIRS_AT_ONCE, usable_cores(), room))

    def _has_time(self) -> bool:
        return not self._interrupted and time.time() < self.deadline

    def _in_one_pair(self, batch: list[Case], step: Step, samples: Samples) -> None:
        """Takes cases off `batch` until a process ends.

        An earlier case may have broken it, so a case fails only as the first of its pair.
        """
        first = batch[-1]
        try:
            with self._fork(first) as pair:
                pair.load()
                while batch and self._has_time():
                    if ready := self._set_up(pair, batch[-1], samples):
                        if len(ready) == len(self.sides):
                            step(pair, batch[-1])
                        for side in ready:
                            pair.ask(side, "teardown")
                    batch.pop()
        except SideFailed as failure:
            if batch[-1] is first and not self._interrupted:
                at = self.sides.index(failure.side)
                samples[batch.pop()][at] = without_number(failure.problem)

    @contextmanager
    def _fork(self, case: Case) -> Iterator[Pair]:
        with self._lock:
            timeout, seed = case.timeout or self.timeout, self.rng.randrange(2**32)
            pair = Pair(case, self._order, timeout, self.passes, seed, self._steady)
            if self._one_thread:
                pair.share_a_core(taken=[other.core for other in self._live.copy()])
            self._live.add(pair)
        try:
            for worker in pair.workers.values() if _device(case) == "cpu" else ():
                worker.limit_memory(MEMORY)
            yield pair
        finally:
            self._live.remove(pair)
            pair.close()

    def _set_up(self, pair: Pair, case: Case, samples: Samples) -> list[Side]:
        """Returns the sides that don't skip it."""
        ready = []
        for side in pair.workers:
            try:
                pair.move_to(side, case)
                ready.append(side)
            except SideFailed as failure:
                if failure.problem.status == "failed":
                    raise
                samples[case][self.sides.index(side)] = without_number(failure.problem)
        return ready

    def _time(self, samples: Samples, pair: Pair, case: Case) -> None:
        warm = pair.ask_all("warm_up", at_once=False)
        longest = max(reply["cost"] for reply in warm.values())
        rounds = min(ROUNDS, max(FEWEST_ROUNDS, int(CASE_SECONDS / longest)))
        alone = all(reply["single_threaded"] for reply in warm.values())
        turn = {"lead_in": int(longest < TURN_SECONDS), "single_threaded": alone}
        turn["calls"] = max(1, round(TURN_SECONDS / longest))
        replies = [pair.ask_all("turn", at_once=False, **turn) for _ in range(rounds)]
        first, second = (
            [math.log(max(r[s]["typical"], 1e-9)) for r in replies] for s in self.sides
        )
        change = statistics.median(b - a for a, b in zip(first, second, strict=True))
        level = statistics.median(first)
        for side, own, log_time in zip(
            self.sides, samples[case], (level, level + change), strict=True
        ):
            own.values.append(math.exp(log_time))
            own.log_times.append(log_time)
            own.servers.append(pair.workers[side].origin)


def _device(case: Case) -> str:
    return case.values.get("device", "cpu").lower()


def own_seconds(profile: Profile) -> dict[str, float]:
    """By operator."""
    found: dict[str, float] = defaultdict(float)
    for row in profile.rows:
        if row.kind == "operator":
            found[row.name] += row.seconds
    return dict(found)
