"""The checks of memory and of start-up. One reading of each side answers several of them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial

from ..engine.interfaces import Context, Job, Sampler, one_value
from ..engine.policies import OVERRUN
from ..machine.hardware import system_memory
from ..processes.failures import CaseError, CaseFailed, CaseSkipped
from ..processes.fork_server import IMPORT_TIMEOUT, Reply
from ..processes.side import SideFailed, Workers, WorkerSide
from ..processes.worker_pair import Pair, Replies
from ..protocol.cases import Case
from ..protocol.checks import Probe
from ..stats.samples import Measurement, SideSamples
from .behaviour import CaseBehaviour
from .turn_plan import WATCH_SECONDS, WATCHED_CALLS

MAX_ROOM = 10**9
"""In bytes. A process that has grown by this much is called no further."""

Readings = dict[WorkerSide, Reply | CaseError]


class CheckSampler(Sampler[Workers]):
    """The sides go one after the other, as what happens once can't be cut into turns."""

    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        assert job.case.check is not None
        self.check = job.case.check
        self.tuned = all(side.target.tunes_malloc for side in sides) and not self.check.of_suite
        self._readings = 0

    @abstractmethod
    def read_one(self, side: WorkerSide, seed: int, traced: bool) -> Reply:
        """Raises SideFailed. `traced` also asks for what the values are made of."""

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        if not self.check.of_suite:
            pools = [side.processes.pools[self.tuned] for side in sides]
            self.context.restarts.before_pair(pools, new_servers=False)
        modes = {side.resolve(self.job.case).values.get("mode") for side in sides}
        if self.check.probe == "startup" and modes != {"eager"} and not self._readings:
            self.read(sides)  # fills the compiler's caches on disk, which the sides may share
        start = self.context.clock()
        readings = self.read(sides)
        return self.measurements(readings, sides, cases, self.context.clock() - start)

    def read(self, sides: Sequence[WorkerSide], traced: bool = False) -> Readings:
        order, seed = self.next_order(sides, self._readings), self.context.rng.randrange(2**32)
        readings = self.read_in_order(order, seed, traced)
        self._readings += 1
        return readings

    def read_in_order(self, order: Sequence[WorkerSide], seed: int, traced: bool) -> Readings:
        return {side: _or_problem(partial(self.read_one, side, seed, traced)) for side in order}

    def fork(self, sides: Sequence[WorkerSide], seed: int, fresh: bool) -> closing[Pair]:
        job = self.job
        return closing(Pair(job.case, sides, job.timeout, self._readings, seed, self.tuned, fresh))

    def measurements(
        self, readings: Readings, sides: Sequence[WorkerSide], cases: Sequence[Case], seconds: float
    ) -> dict[Case, Measurement]:
        def samples(reading: Reply | CaseError, check: str) -> SideSamples:
            if isinstance(reading, CaseError):
                return one_value(reading)
            if check == "resident_peak" and any(map(_leaks, readings.values())):
                return one_value(reading["early_peak"])  # a leak's peak only counts the calls
            found = one_value(reading["values"][check])
            found.floor = reading.get("floors", {}).get(check)
            return found

        return {
            case: Measurement(
                sides=[samples(readings[side], case.check.name) for side in sides],
                method=self.method(
                    "anonymous" if case.check.is_resident_size else "value", self.tuned
                ),
                seconds=seconds,
            )
            for case in cases
            if case.check
        }


class MemorySampler(CheckSampler):
    """It reads the first pairs of the timed case if there is one, and then processes of its own."""

    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self._firsts: Replies = {}
        self._of_timed_pair: Readings | None = {}
        """None once the further calls have gone wrong in one."""
        self._seconds = 0.0

    def watch(self, pair: Pair) -> None:
        if self._of_timed_pair is not None:
            pair.ask_all("watch_memory", at_once=False)

    def read_after_timing(self, pair: Pair, budget: float, behaviour: CaseBehaviour) -> bool:
        """False if a worker has died. The timed case is not to blame, and lone ones will tell."""
        if self._of_timed_pair is None:
            return True
        start = self.context.clock()
        if behaviour.is_independent:
            pair.use_all_cores()
        try:
            self._of_timed_pair |= self._read(pair, budget, behaviour.is_independent)
        except SideFailed:
            self._of_timed_pair = None
        self._seconds += self.context.clock() - start
        return self._of_timed_pair is not None

    def take(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        """What the last timed pair has shown."""
        if not (readings := self._of_timed_pair):
            return {}
        seconds, self._seconds, self._of_timed_pair = self._seconds, 0.0, {}
        self._readings += 1
        return self.measurements(readings, sides, cases, seconds)

    def read_one(self, side: WorkerSide, seed: int, traced: bool) -> Reply:
        with self.fork([side], seed, fresh=False) as pair:
            pair.set_up(at_once=False)
            cost = pair.ask(side, "warm_up")["cost"]
            calls = next((count for count in WATCHED_CALLS if count * cost <= WATCH_SECONDS), 2)
            pair.ask(side, "watch_memory")
            pair.ask(side, "turn", calls=calls, lead_in=0, single_threaded=False)
            try:
                reply = self._read(pair, self.job.policies[self.job.case].budget, False)[side]
            except SideFailed as failure:
                if self.job.case.self_contained:
                    raise
                # A benchmark need not stand more calls than asv makes, nor calls without `setup`.
                why = (
                    f"further calls, to see whether memory grows, failed ({failure.problem.reason})"
                )
                raise SideFailed(side, CaseSkipped(why)) from None
            pair.ask(side, "teardown")
        return reply

    def _read(self, pair: Pair, budget: float, at_once: bool) -> Replies:
        """Only a side's first process has the budget to tell a leak from a cache that fills."""
        grows = any(case.check and case.check.group == "growth" for case in self.job.policies)
        room = min(MAX_ROOM, system_memory().available // (4 * len(pair.workers)))
        requests = {}
        for side in pair.workers:
            # The timed calls show no leak in what a `setup` builds anew, nor in another allocator.
            force, seconds = not (self.job.case.self_contained and self.tuned), budget
            if first := self._firsts.get(side):
                force, seconds = (
                    first["windows"] > 1 or _leaks(first),
                    0 if _leaks(first) else budget,
                )
            requests[side] = {"force": force, "seconds": seconds if grows else None, "room": room}
        timeout = pair.timeout + (2 * OVERRUN * budget if grows else 0)
        replies = pair.ask_each("memory", at_once, requests, timeout)
        for side, reply in replies.items():
            first = self._firsts.setdefault(side, reply)
            for check, value in first["values"].items() if _leaks(first) else ():
                if not value > 0:
                    reply["values"][check] = 0
        return replies


class StartupSampler(CheckSampler):
    """Building a model, and its first calls."""

    def read_one(self, side: WorkerSide, seed: int, traced: bool) -> Reply:
        with self.fork([side], seed, fresh=False) as pair:
            pair.load()
            reply = pair.ask_about_case("start_up", False, traced=traced)[side]
            if any(case.check and case.check.name == "new_shape" for case in self.job.policies):
                new = _or_problem(partial(pair.ask, side, "new_shape", traced=traced))
                if isinstance(new, CaseFailed):  # it is our invention, so a model need not stand it
                    reply["values"]["new_shape"] = f"a call on a new shape failed ({new.reason})"
                elif isinstance(new, CaseError):
                    reply["values"]["new_shape"] = new.reason
                else:
                    reply["values"]["new_shape"] = new["seconds"]
                    reply["parts"]["new_shape"] = new["parts"]
        return reply


class TorchImportSampler(CheckSampler):
    def read_one(self, side: WorkerSide, seed: int, traced: bool) -> Reply:
        with self.fork([side], seed, fresh=True) as pair:
            return pair.ask(side, "import_torch", IMPORT_TIMEOUT, traced=traced)


class SuiteImportSampler(CheckSampler):
    """torch is imported first, on all sides at once. Its seconds would drown the project's."""

    def read_in_order(self, order: Sequence[WorkerSide], seed: int, traced: bool) -> Readings:
        try:
            with self.fork(order, seed, fresh=True) as self._pair:
                if all(one["imports"] for one in self._imports):
                    untraced = {side: {"traced": False} for side in order}
                    self._pair.ask_each("import_torch", True, untraced, IMPORT_TIMEOUT)
                return super().read_in_order(order, seed, traced)
        except SideFailed as failure:
            return dict.fromkeys(order, failure.problem)

    def read_one(self, side: WorkerSide, seed: int, traced: bool) -> Reply:
        without = [name for one in self._imports for name in one["failed"]]
        return self._pair.ask(side, "import_suite", IMPORT_TIMEOUT, traced=traced, without=without)

    @cached_property
    def _imports(self) -> list[Reply]:
        """Whether each side's suite imports torch, and which of its modules fail."""
        with suppress(CaseError):
            return [side.processes.ask_once("imports_torch") for side in self.sides]
        return [{"imports": False, "failed": []}]


CHECK_SAMPLERS: dict[Probe, Callable[[Job, Sequence[WorkerSide], Context], CheckSampler]] = {
    "memory": MemorySampler,
    "startup": StartupSampler,
    "import_torch": TorchImportSampler,
    "import_suite": SuiteImportSampler,
}


def _or_problem(ask: Callable[[], Reply]) -> Reply | CaseError:
    try:
        return ask()
    except SideFailed as failure:
        return failure.problem


def _leaks(reply: Reply | CaseError) -> bool:
    values = {} if isinstance(reply, CaseError) else reply["values"]
    return any(value for check, value in values.items() if check.startswith("growth"))
