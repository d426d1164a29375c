"""Timed calls: the processes of a pair take short turns, round after round."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from .._util.files import TemporaryFolder
from .._util.limits import oom_kills_cgroup
from ..engine.interfaces import Context, Job
from ..machine.hardware import system_memory
from ..processes.fork_server import Reply
from ..processes.side import SideFailed, WorkerSide
from ..processes.worker_pair import Pair, Replies
from ..protocol.cases import Case
from ..stats.samples import Measurement, SideSamples, log_means, log_typical
from ..stats.verdicts import SAME_PAIRS
from .behaviour import CaseBehaviour
from .call_outputs import CallOutputs
from .check_samplers import MemorySampler
from .counts import CountSampler
from .fork_sampler import Redo
from .pair_sampler import PairSampler, Room, described, torn_down
from .turn_plan import Length, Stalls, Turn, plan_length, plan_turns, shifted, suits_slices

logger = logging.getLogger(__name__)

DISTURBED = 0.05
"""A round is set aside if a thread waited for a core for more than this share of its turn."""
PATIENCE = 8.0
"""The seconds for which a pair waits for calm rounds, if that is under a third of the budget."""
MAX_WAITED = 0.75
"""The most that is taken off a turn that has to count all the same."""
BUSY = "other processes kept its threads from their cores, so the ratio is a rough one"
COMPILE_TIMEOUT = 900
"""The least, for a first call with empty caches."""


class _Timed(NamedTuple):
    """What one process gave."""

    samples: SideSamples
    typical: list[float]
    """The median call of each round."""
    turns: str
    seconds: float
    """For which it was timed."""


class CallSampler(PairSampler):
    """The job's first case is timed. Any others are its counts and its checks of memory."""

    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self.behaviour = CaseBehaviour(self.case.self_contained)
        if job.options.long_turns or self.case.cache_key:
            self.room = Room.ONE_PAIR
        others = list(job.policies)[1:]
        self._counts = CountSampler(job.only(c for c in others if not c.check), sides, context)
        checks = job.only(case for case in others if case.check)
        self._memory = MemorySampler(checks, sides, context) if checks.policies else None
        self._costs: dict[WorkerSide, float] = {}
        """The seconds of a call."""
        self._first_uses: dict[WorkerSide, dict[str, float]] = {}
        self._stalls: dict[WorkerSide, Stalls] = defaultdict(Stalls)
        self._threads: dict[WorkerSide, int] = defaultdict(int)
        """The most that one of its processes has used."""
        self._setup_seconds = 0.0
        self._next: Pair | None = None
        """It is set up while the pair before it is timed."""
        self._folders = ExitStack()
        self._outputs, self._always_busy = CallOutputs(self), False

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        checks = [case for case in cases if case.check]
        self._counts.wanted = [case for case in cases if case in self._counts.job.policies]
        if self.case not in cases:
            self.finish()
            if self._memory and checks:
                return self._memory.sample(sides, checks)
            return self._counts.sample(sides, cases)
        if self.job.options.first_use:
            self._use_each_once(sides)
        found = super().sample(sides, cases)
        if not self.count:
            self._outputs.add_to(found[self.case], sides)
        for taken in (self._counts.take(sides), self._memory and self._memory.take(sides, checks)):
            if taken:
                found[self.case].seconds -= next(iter(taken.values())).seconds
                found |= taken
        return found

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        if case != self.case:
            return not case.check and self._counts.review(case, measured, playing)
        return super().review(case, measured, playing)

    def pair(self, sides: Sequence[WorkerSide]) -> Measurement:
        if self._next and self._next.workers.keys() != set(sides):
            self.finish()
        order = list(self._next.workers) if self._next else self.next_order(sides, self.count)
        if not self._costs and len(sides) > 1 and oom_kills_cgroup():
            self._measure_room(sides)
        found = self.together_if_they_fit(order, self._together)
        typical = log_typical([one.typical for one in found.values()])
        for one, level in zip(found.values(), typical, strict=True):
            one.samples.log_typical = [level]
        turns = "apart" if self.room == Room.ONE_SIDE else found[order[0]].turns
        return Measurement(
            sides=[found[side].samples for side in sides],
            method=self.method("mean", self.tuned, turns),
            one_at_a_time=self.room == Room.ONE_SIDE,
            timed_seconds=sum(one.seconds for one in found.values()),
        )

    def make_room(self) -> None:
        overlaps = self.room == Room.TWO_PAIRS and not self.context.restarts.is_cheap
        if overlaps and self.behaviour.is_independent:
            self.room = Room.ONE_PAIR
            raise Redo
        self.room = Room.ONE_SIDE

    def finish(self) -> None:
        waiting, self._next = self._next, None
        if waiting and self.case.self_contained:
            waiting.close()
        elif waiting:
            with suppress(SideFailed), torn_down(waiting):
                waiting.wait_until_set_up()

    def close(self) -> None:
        if self._next:
            self._next.close()
        self._folders.close()

    @contextmanager
    def warm_pair(self, sides: Sequence[WorkerSide]) -> Iterator[Pair]:
        """Fresh processes, set up and warm."""
        with torn_down(self.fork(sides, self.count)) as pair:
            self._set_up(pair)
            self._warm_up(pair)
            if self.behaviour.single_threaded:
                pair.share_a_core()
            yield pair

    def _use_each_once(self, sides: Sequence[WorkerSide]) -> None:
        """Alone, and with empty caches. Its later processes find them filled."""
        timeout = max(self.job.timeout, COMPILE_TIMEOUT if self.case.self_contained else 0)
        for side in (side for side in sides if side not in self._first_uses):
            logger.info(f"The first call with {side.label}")
            self.compile_caches[side] = str(self._folders.enter_context(TemporaryFolder()))
            with torn_down(self.fork([side], 0, timeout)) as pair:
                pair.set_up(at_once=False)
                reply = pair.ask(side, "first_use")
            known = (name for name in ("first_call", "peak_memory") if reply[name] is not None)
            self._first_uses[side] = {name: reply[name] for name in known}

    def _measure_room(self, sides: Sequence[WorkerSide]) -> None:
        """By the peak of each alone, for where too much would end this process too."""
        needed = 0
        for side in sides:
            with self.warm_pair([side]) as pair:
                needed += pair.peak_bytes()
        self.room = Room(min(self.room, system_memory().available // needed))

    def _learn(self, behaviour: CaseBehaviour) -> None:
        if behaviour != self.behaviour:
            self.behaviour = behaviour
            raise Redo

    def _together(self, sides: Sequence[WorkerSide]) -> dict[WorkerSide, _Timed]:
        ready, self._next = self._next, None
        with torn_down(ready or self.fork(sides, self.count)) as pair:
            if ready:
                pair.wait_until_set_up()
            else:
                self._set_up(pair)
                if not self.count:
                    self._outputs.look(pair)
                if not (self.case.warms_itself and self.count and self._costs.keys() >= {*sides}):
                    self._warm_up(pair)
            memory = self._memory if self.count < SAME_PAIRS else None
            if memory:
                memory.watch(pair)
            found = self._time(pair)
            self.look(pair, last=True)
            if memory and not memory.read_after_timing(pair, self.budget / 2, self.behaviour):
                pair.close()
                raise Redo
            self._observe(pair, found)
            if not self.count:
                self._outputs.look_for_shortcuts(pair, {s: one.typical for s, one in found.items()})
            for side, worker in pair.workers.items():
                described(worker, found[side].samples).costs = self._first_uses.get(side, {})
            if not self._counts.read_after_timing(pair, self.tuned):
                pair.close()
                raise Redo
        return found

    def _set_up(self, pair: Pair) -> None:
        start = self.clock()
        # Nothing is timed yet, so they may set up side by side, unless they are known to want more
        # than a core each.
        is_small = self.behaviour.single_threaded or not self._costs
        replies = pair.set_up(at_once=self.case.self_contained and is_small)
        self.behaviour = self.behaviour.after_setup(replies.values())
        self._setup_seconds = self.clock() - start

    def _warm_ups(self, pair: Pair) -> Replies:
        """A case that names its warm-up time gets all of it, and so does one that waits."""
        is_whole = self.case.benchmark.get("warmup_time", -1) >= 0 or self.behaviour.waits
        return {s: {"known_cost": None if is_whole else self._costs.get(s)} for s in pair.workers}

    def _warm_up(self, pair: Pair) -> None:
        warm = pair.ask_each("warm_up", False, self._warm_ups(pair))
        for side, reply in warm.items():
            self._costs[side] = min(reply["cost"], self._costs.get(side, math.inf))
        children = any(worker.has_children() for worker in pair.workers.values())
        self.behaviour = self.behaviour.after_warm_up(warm.values(), children)

    def _time(self, pair: Pair) -> dict[WorkerSide, _Timed]:
        # A thread that has just woken gets a core at once, which flatters short turns.
        long_turns = self.job.options.long_turns or self._gains_threads(pair.workers)
        behaviour = self.behaviour
        costs = [self._costs[side] for side in pair.workers]
        other_cores = pair.share_a_core() if behaviour.single_threaded else set()
        may_share = behaviour.is_independent and not pair.on_gpu
        allowed = behaviour.allows_slices and (self.count < 2 or behaviour.clock_was_watched)
        sliced = may_share and allowed and not long_turns and suits_slices(costs)
        if may_share and other_cores:
            self._set_up_the_next(pair, other_cores)
        plan = plan_turns(costs, long_turns, pair.on_gpu, behaviour.waits)
        length = plan_length(
            plan,
            costs,
            self.budget,
            self._setup_seconds,
            max(self._stalls[side].period for side in pair.workers),
            watches=self.count < SAME_PAIRS and not long_turns,
            rng=self.context.rng,
        )
        if all(untimed := [int(length.untimed * turn.calls) for turn in plan]):
            self._round(pair, [Turn(1, calls - 1) for calls in untimed], sliced)
        made = self._rounds(pair, plan, length, sliced)
        for side, reply in made[-1].items():
            self._threads[side] = max(self._threads[side], len(reply["threads"]))
        made = list(map(self._as_they_count, made))
        rounds = [replies for replies in made if _is_calm(replies)] or made
        if sliced or self._next:
            every = [reply for replies in rounds for reply in replies.values()]
            self._learn(self.behaviour.after_running_beside_others(every))
        found, turns = {}, "sliced" if sliced else "long" if long_turns else "short"
        for side, turn in zip(pair.workers, plan, strict=True):
            samples, typical = self._samples_of(side, [replies[side] for replies in rounds], turn)
            seconds = sum(replies[side]["wall"] for replies in made) / (len(plan) if sliced else 1)
            found[side] = _Timed(samples, typical, turns, seconds)
        return found

    def _samples_of(
        self, side: WorkerSide, turns: Sequence[Reply], turn: Turn
    ) -> tuple[SideSamples, list[float]]:
        means, typical = (
            [reply[key] * (1 - min(reply["waited"], MAX_WAITED)) for reply in turns]
            for key in ("seconds", "typical")
        )
        self._stalls[side].add(means)
        samples = SideSamples(
            # A coarse timer reads 0 for most calls.
            values=[statistics.median(typical) or statistics.fmean(means)],
            means=[statistics.fmean(means)],
            log_times=log_means([means]),
            calls=turn.calls,
            timed_calls=[turn.calls * len(turns)],
            faults=[statistics.fmean(reply["faults"] for reply in turns)],
            notes=[BUSY] if self._always_busy else [],
        )
        return samples, typical

    def _set_up_the_next(self, pair: Pair, cores: set[int]) -> None:
        """Not where every pair gets new servers."""
        has_room = self.room == Room.TWO_PAIRS and not self.context.restarts.is_cheap
        if has_room and not pair.spawned and pair.fits_twice():
            order = self.next_order(list(pair.workers), self.count + 1)
            self._next = self.fork(order, self.count + 1)
            warm_ups = {} if self.case.warms_itself else self._warm_ups(pair)
            self._next.set_up_in_background(cores, warm_ups)

    def _rounds(self, pair: Pair, plan: list[Turn], length: Length, sliced: bool) -> list[Replies]:
        """Until enough are calm, or it has waited long enough for that."""
        start, made, calm = self.clock(), [], 0
        patience = max(length.seconds, 0 if self._always_busy else min(PATIENCE, self.budget / 3))
        while calm < length.rounds:
            made.append(self._round(pair, shifted(plan, self.context.rng), sliced))
            calm += _is_calm(made[-1])
            self.look(pair)
            limit = 2 * length.seconds if calm >= length.least else patience
            if len(made) > calm and len(made) >= length.least and self.clock() - start >= limit:
                break
        self._always_busy = not calm
        return made

    def _round(self, pair: Pair, plan: list[Turn], sliced: bool) -> Replies:
        # In a fixed order no side ever follows itself, and so finds its own data in the caches.
        # `next_order` evens out whatever that order favours.
        known = {"single_threaded": self.behaviour.single_threaded}
        requests = {side: vars(turn) | known for side, turn in zip(pair.workers, plan, strict=True)}
        replies = pair.ask_each("turn", sliced, requests)
        self._learn(self.behaviour.after_round(replies.values()))
        return self._as_they_count(replies)

    def _as_they_count(self, replies: Replies) -> Replies:
        """A thread may have waited for a child, and further threads cost what they wait."""
        if self.behaviour.has_children or self._gains_threads(replies):
            return {side: reply | {"waited": 0.0} for side, reply in replies.items()}
        return replies

    def _gains_threads(self, sides: Collection[WorkerSide]) -> bool:
        first, *later = (self._threads[side] for side in self.sides if side in sides)
        return max(later, default=0) > first > 0

    def _observe(self, pair: Pair, found: Mapping[WorkerSide, _Timed]) -> None:
        for side, worker in pair.workers.items():
            if worker.messages.gpu:
                wall = statistics.median(found[side].typical)
                reply = pair.ask(side, "gpu_time", wall_seconds=wall)
                if reply["retries"] and len(pair.workers) > 1:
                    self.room = Room.ONE_SIDE
                    raise Redo
                found[side].samples.gpu_seconds = [*filter(None, [reply["seconds"]])]
        if self.count >= 2:
            return
        if at_once := self.behaviour.is_independent:
            pair.use_all_cores()
        sliced = any(one.turns == "sliced" for one in found.values())
        replies = pair.ask_all("pages", at_once, count_clock_reads=sliced)
        for side, reply in replies.items():
            found[side].samples.pages = [reply["pages"]]
        if sliced:
            self.behaviour = replace(self.behaviour, clock_was_watched=True)
            self._learn(self.behaviour.after_counting_clock_reads(replies.values()))


def _is_calm(replies: Replies) -> bool:
    return all(reply["waited"] <= DISTURBED for reply in replies.values())
