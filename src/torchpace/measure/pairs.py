"""Measuring one case with pair after pair of fresh processes, which take turns."""

import math
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from .._util.limits import oom_kills_cgroup
from ..protocol.cases import Case
from ..stats.verdicts import SAME_PAIRS
from . import first_calls, turns
from .growth import follow_up_seconds, keep, read_memory
from .memory import system_memory
from .monitor import GpuMonitor
from .outcomes import CaseError, WorkerMessages
from .readings import Reading, Reply
from .sides import Side
from .traits import Traits, Unsuitable
from .turns import Stalls, Turn
from .workers import Pair, Replies, SideFailed

DISTURBED = 0.05
"""A round is set aside if a thread waited for a core for more than this share of its turn."""
PATIENCE = 8.0
"""The seconds for which a pair waits for calm rounds, if that is under a third of the budget."""
MAX_WAITED = 0.75
"""The most that is taken off a turn that has to count all the same."""
BUSY = "other processes kept its threads from their cores, so the ratio is a rough one"

T = TypeVar("T")


@dataclass
class Sample:
    """What one process gave."""

    server: int
    values: list[float] = field(default_factory=list)
    """For a timed case the mean seconds a call in each round; otherwise its one value."""
    typical: list[float] = field(default_factory=list)
    """The median in each round."""
    calls: int = 1
    faults: float = 0.0
    gpu_seconds: float | None = None
    signature: list[dict[str, Any]] | None = None
    pages: int | None = None
    messages: WorkerMessages = field(default_factory=WorkerMessages)
    alone: bool = False
    """Whether its value is a model's first call, and one thread did all the work."""


class _Spoilt(Exception):
    """A worker of the pair has died over something other than its case."""


class _Length(NamedTuple):
    """Of a pair, in rounds."""

    untimed: float
    rounds: int
    least: int
    """That will do, if so many are set aside that it has taken twice its seconds."""
    seconds: float


class PairRunner:
    def __init__(
        self,
        case: Case,
        timeout: float,
        rng: random.Random,
        budget: float,
        steady: bool = True,
        long_turns: bool = False,
        clock: Callable[[], float] = time.monotonic,
        checks: Sequence[str] = (),
    ) -> None:
        """`budget` is the case's seconds for two sides, and `steady` is for their allocators."""
        self.case, self.timeout = case, case.timeout or timeout
        self.rng, self.clock, self.budget = rng, clock, budget
        self.steady, self.long_turns = steady, long_turns
        self.count = 0
        self.wants_outputs = False
        self.one_at_a_time = False
        """Set when the processes turn out not to fit in memory, or on the GPU, together."""
        self.sliced = False
        self.timed_seconds = 0.0
        self.checks = checks
        """Those for which its first pairs take readings of memory."""
        self.check_seconds = 0.0
        """Spent on the readings of memory, which are other cases' time."""
        self._memory: dict[Side, Reply | CaseError] = {}
        self.monitor = GpuMonitor(clock)
        self.costs: dict[Side, float] = {}
        self._traits = Traits(case)
        self._clock_was_watched = False
        self._may_overlap = not long_turns and case.cache_key is None
        self._must_try_alone = oom_kills_cgroup()
        self._has_tried_slices = False
        self._always_busy = False
        self._setup_seconds = 0.0
        self._stalls: dict[Side, Stalls] = defaultdict(Stalls)
        self._order: list[Side] = []
        self._next: Pair | None = None

    @property
    def turns(self) -> str:
        if self.one_at_a_time:
            return "apart"
        return "sliced" if self.sliced else "long" if self.long_turns else "short"

    def next(self, sides: Sequence[Side], overlap: bool = False) -> dict[Side, Sample]:
        """The samples are in the order in which the sides took their turns.

        With `overlap` the pair after it may be set up meanwhile. `discard_next` ends that one.
        """
        while True:
            self.monitor.begin_pair()
            self._memory, before = {}, self.check_seconds
            try:
                samples = self._pair(sides, overlap)
            except (Unsuitable, _Spoilt):
                self.discard_next()
                continue
            # Nothing on the GPU can change an exact number.
            if self.case.metric.exact or self.monitor.accept_pair():
                self.count += 1
                if self._memory:
                    keep("memory", self.case, Reading(self._memory, self.check_seconds - before))
                return samples

    def discard_next(self) -> None:
        """A benchmark's `teardown` may have files to remove."""
        if self._next and not self.case.self_contained:
            with suppress(SideFailed):
                self._next.wait_until_set_up()
                self._next.ask_all("teardown", at_once=True)
        self.close()

    def close(self) -> None:
        if self._next:
            waiting, self._next = self._next, None
            waiting.close()

    @contextmanager
    def live(self, sides: Sequence[Side]) -> Iterator[Callable[..., dict[str, Any]]]:
        """Fresh processes, set up and warm. Yields `ask(side, request, **arguments)`."""
        with closing(self._fork(sides, self.count)) as pair:
            self._set_up(pair)
            self._warm_up(pair)
            if self._traits.single_threaded:
                pair.share_a_core()
            yield pair.ask
            pair.ask_all("teardown", at_once=True)
        self.count += 1

    def _pair(self, sides: Sequence[Side], overlap: bool) -> dict[Side, Sample]:
        if self._next and self._next.workers.keys() != set(sides):
            self.discard_next()
        if not self._next:
            self._order = next_order(sides, self._order, self.count, self.rng)
        order = self._order
        if self._must_try_alone and len(sides) > 1:
            self._must_try_alone = False
            self.one_at_a_time = not (self.case.timed and self._would_fit(sides))
        if not self.one_at_a_time and (self.case.timed or self.case.metric.exact or self.sliced):
            try:
                return self._together(order, overlap)
            except SideFailed as failure:
                if len(sides) == 1 or not failure.may_be_crowded:
                    raise
                if overlap and self._may_overlap and self._traits.is_independent:
                    self._may_overlap = False
                    raise Unsuitable from None
                self.one_at_a_time, self.sliced = True, False
        samples = {side: self._together([side], False)[side] for side in order}
        if len(sides) > 1 and all(sample.alone for sample in samples.values()):
            self._try_slices(order)
        return samples

    def _try_slices(self, sides: Sequence[Side]) -> None:
        """First calls can take no turns, and one after the other they meet another machine."""
        if self._has_tried_slices or self.one_at_a_time or self.count:
            return
        self._has_tried_slices = True
        with suppress(SideFailed), closing(self._fork(sides, self.count)) as pair:
            self._set_up(pair)
            replies = first_calls.on_one_core(pair, watched=True)
            pair.ask_all("teardown", at_once=True)
            self.sliced = not first_calls.poll_the_clock(replies)
        if self.sliced:
            raise Unsuitable  # the noise of the pair before would outweigh that of many

    def _would_fit(self, sides: Sequence[Side]) -> bool:
        """By the peak of each alone, for where too much would end this process too."""
        needed = 0
        for side in sides:
            with closing(self._fork([side], self.count)) as pair:
                self._set_up(pair)
                self._warm_up(pair)
                needed += pair.peak_bytes()
                pair.ask_all("teardown", at_once=True)
        available = system_memory().available
        self._may_overlap &= 2 * needed < available
        return needed < available

    def _together(self, sides: Sequence[Side], overlap: bool) -> dict[Side, Sample]:
        ready, self._next = self._next, None
        with closing(ready or self._fork(sides, self.count)) as pair:
            if ready:
                pair.wait_until_set_up()
            else:
                self._set_up(pair)
                if self.case.timed and self._needs_warm_up(sides):
                    self._warm_up(pair)
            try:
                samples = self._sample(pair, overlap)
            except Unsuitable:
                pair.ask_all("teardown", at_once=True)
                raise
            pair.ask_all("teardown", at_once=True)
        return samples

    def _sample(self, pair: Pair, overlap: bool) -> dict[Side, Sample]:
        samples = {
            side: Sample(worker.origin, messages=worker.messages)
            for side, worker in pair.workers.items()
        }
        if watches := bool(self.checks) and self.count < SAME_PAIRS:
            pair.ask_all("watch_memory", at_once=False)
        if self.case.timed:
            self._time(pair, samples, overlap)
        else:
            self._ask_values(pair, samples)
        self.monitor.look(pair.workers.values(), last=True)
        if watches:
            self._read_memory(pair)
        if self.case.timed:
            self._observe(pair, samples)
        return samples

    def _ask_values(self, pair: Pair, samples: dict[Side, Sample]) -> None:
        if self.sliced:
            replies = first_calls.on_one_core(pair)
            self.sliced = first_calls.suit_slices(pair, replies, is_first=not self.count)
            if not self.sliced:
                raise Unsuitable
        else:
            replies = pair.ask_all("value", self.case.metric.exact)
        for side, reply in replies.items():
            samples[side].values.append(reply["value"])
            samples[side].alone = first_calls.ran_alone(pair.workers[side], reply)

    def _read_memory(self, pair: Pair) -> None:
        """If the further calls go wrong, the timed case is not to blame."""
        start, at_once = self.clock(), self._traits.is_independent
        if at_once:
            pair.use_all_cores()
        try:
            seconds = follow_up_seconds(self.checks, self.budget / 2)
            self._memory |= read_memory(pair, self.case, seconds, self.steady, at_once)
        except SideFailed:
            self.checks = ()  # their own processes will tell which side is
            raise _Spoilt from None
        finally:
            self.check_seconds += self.clock() - start

    def _fork(self, sides: Sequence[Side], number: int) -> Pair:
        return Pair(self.case, sides, self.timeout, number, self.rng.randrange(2**32), self.steady)

    def _set_up(self, pair: Pair) -> None:
        start = self.clock()
        # Nothing is timed yet, so they may set up side by side, unless they are known to want more
        # than a core each. A case that measures itself may be doing that in its setup.
        small = self.case.timed and (self._traits.single_threaded or not self.costs)
        at_once = self.case.self_contained and (small or self.case.metric.exact or self.sliced)
        self._traits.after_setup(pair.set_up(at_once).values())
        self._setup_seconds = self.clock() - start

    def _needs_warm_up(self, sides: Sequence[Side]) -> bool:
        return not (self.case.warms_itself and self.count and self.costs.keys() >= set(sides))

    def _warm_ups(self, pair: Pair) -> Replies:
        """A case that names its warm-up time gets all of it, and so does one that waits."""
        whole = self.case.benchmark.get("warmup_time", -1) >= 0
        known = {} if whole or self._traits.waits else self.costs
        return {side: {"known_cost": known.get(side)} for side in pair.workers}

    def _warm_up(self, pair: Pair) -> None:
        warm = pair.ask_each("warm_up", False, self._warm_ups(pair))
        for side, reply in warm.items():
            self.costs[side] = min(reply["cost"], self.costs.get(side, math.inf))
        children = any(worker.has_children() for worker in pair.workers.values())
        self._traits.after_warm_up(warm.values(), children)

    def _time(self, pair: Pair, samples: dict[Side, Sample], overlap: bool) -> None:
        sides, costs = list(pair.workers), [self.costs[side] for side in pair.workers]
        other_cores = pair.share_a_core() if self._traits.single_threaded else set()
        beside = self._traits.is_independent and not pair.on_gpu
        allowed = self._traits.allows_slices and (self.count < 2 or self._clock_was_watched)
        self.sliced = beside and allowed and not self.long_turns and turns.suits_slices(costs)
        if overlap and beside and self._may_overlap and other_cores and not pair.spawned:
            self._overlap(pair, other_cores)
        plan = turns.plan_turns(costs, self.long_turns, pair.on_gpu, self._traits.waits)
        length = self._length(sides, plan)
        untimed = [int(length.untimed * turn.calls) for turn in plan]
        if all(untimed):
            self._round(pair, [Turn(1, calls - 1) for calls in untimed])
        rounds = self._rounds(pair, plan, length)
        if self.sliced or self._next:
            self._traits.after_running_beside_others([r for one in rounds for r in one.values()])
        for side, turn in zip(sides, plan, strict=True):
            sample, own = samples[side], [one[side] for one in rounds]
            kept = [1 - min(reply["waited"], MAX_WAITED) for reply in own]
            sample.values = [r["seconds"] * share for r, share in zip(own, kept, strict=True)]
            sample.typical = [r["typical"] * share for r, share in zip(own, kept, strict=True)]
            sample.calls, sample.faults = turn.calls, statistics.fmean(r["faults"] for r in own)
            self._stalls[side].add(sample.values)
            if self._always_busy:
                sample.messages.notes.append(BUSY)

    def _overlap(self, pair: Pair, cores: set[int]) -> None:
        if pair.fits_twice():
            self._order = next_order(list(pair.workers), self._order, self.count + 1, self.rng)
            self._next = self._fork(self._order, self.count + 1)
            warm_ups = {} if self.case.warms_itself else self._warm_ups(pair)
            self._next.set_up_in_background(cores, warm_ups)

    def _length(self, sides: Sequence[Side], plan: Sequence[Turn]) -> _Length:
        """It is fixed in advance: a pair that ended on the times it saw would bias the mean."""
        costs = [self.costs[side] for side in sides]
        a_round = sum(cost * (t.calls + t.lead_in) for cost, t in zip(costs, plan, strict=True))
        # A small budget goes further in many short pairs. A dear setup should get more in return.
        seconds = min(turns.SECONDS_PER_SIDE, self.budget / 48) * len(sides)
        least = max(1, round(seconds / a_round))
        rounds = max(least, round(min(self._setup_seconds, 2.0) / a_round))
        if self.count < SAME_PAIRS and not self.long_turns:
            watch = min(turns.WATCH_SECONDS, self.budget / 28)
            rounds = max(rounds, turns.watched_rounds(plan, costs, watch))
        longest = self.budget * len(sides) / 2 / 16 / a_round
        period = min(longest, max(self._stalls[side].period for side in sides))
        skipped, covering = turns.rounds_over(period, self.rng)
        rounds = max(rounds, covering)
        skipped += a_round < turns.SHORT_ROUND
        return _Length(skipped, rounds, max(least, covering), rounds * a_round)

    def _rounds(self, pair: Pair, plan: list[Turn], length: _Length) -> list[Replies]:
        """Those that the machine left alone, or all if there is none."""
        start = self.clock()
        patience = max(length.seconds, min(PATIENCE, self.budget / 3) * (not self._always_busy))
        made: list[Replies] = []
        calm: list[Replies] = []
        while len(calm) < length.rounds:
            made.append(replies := self._round(pair, turns.shifted(plan, self.rng)))
            wall = sum(reply["wall"] for reply in replies.values())
            self.timed_seconds += wall / len(replies) if self.sliced else wall
            if all(reply["waited"] <= DISTURBED for reply in replies.values()):
                calm.append(replies)
            self.monitor.look(pair.workers.values())
            limit = 2 * length.seconds if len(calm) >= length.least else patience
            if (
                len(made) > len(calm)
                and len(made) >= length.least
                and self.clock() - start >= limit
            ):
                break
        self._always_busy = not calm
        return calm or made

    def _round(self, pair: Pair, plan: list[Turn]) -> Replies:
        # In a fixed order no side ever follows itself, and so finds its own data in the caches.
        # `next_order` evens out whatever that order favours.
        known = {"single_threaded": self._traits.single_threaded}
        requests = {side: vars(turn) | known for side, turn in zip(pair.workers, plan, strict=True)}
        replies = pair.ask_each("turn", self.sliced, requests)
        self._traits.after_round(replies.values())
        if self._traits.has_children:  # a thread may have waited for one of them
            replies = {side: reply | {"waited": 0.0} for side, reply in replies.items()}
        return replies

    def _observe(self, pair: Pair, samples: dict[Side, Sample]) -> None:
        for side, worker in pair.workers.items():
            if worker.messages.gpu:
                wall = statistics.median(samples[side].typical)
                samples[side].gpu_seconds = pair.ask(side, "gpu_time", wall_seconds=wall)["seconds"]
        if self.count >= 2 and not self.wants_outputs:  # twice, to tell outputs that are random
            return
        at_once = self._traits.is_independent
        if at_once:
            pair.use_all_cores()
        replies = pair.ask_all("output", at_once, count_clock_reads=self.sliced)
        for side, reply in replies.items():
            samples[side].signature, samples[side].pages = reply["signature"], reply["pages"]
        self._clock_was_watched |= self.sliced
        self._traits.after_slices(replies.values())


def next_order(sides: Sequence[T], last: Sequence[T], count: int, rng: random.Random) -> list[T]:
    """Drawn at random, then reversed: by luck alone one side could go first in every pair."""
    if count % 2 and set(last) == set(sides):
        return list(reversed(last))
    return rng.sample(list(sides), len(sides))
