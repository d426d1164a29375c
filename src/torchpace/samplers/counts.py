"""A model's memory and other counts, from the processes that have set up its timed pass."""

from collections import defaultdict
from collections.abc import Sequence

from ..engine.interfaces import Context, Job, Sampler, one_value
from ..processes.side import SideFailed, Workers, WorkerSide
from ..processes.worker_pair import Pair
from ..protocol.cases import Case
from ..stats.samples import Measurement, SideSamples
from .pair_sampler import described
from .values import ValueSampler


class CountSampler(Sampler[Workers]):
    """A count that needs more pairs than the timed case gets processes of its own."""

    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self.wanted: Sequence[Case] = ()
        self._alone = {c: ValueSampler(job.only([c]), sides, context) for c in job.policies}
        self._read: dict[Case, dict[WorkerSide, SideSamples]] = defaultdict(dict)
        self._shares, self._tuned, self._seconds = True, False, 0.0

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        sampler = self._alone[case := cases[0]]
        try:
            found = sampler.sample(sides, [case])
        except SideFailed as failure:
            own = [
                one_value(failure.problem) if s is failure.side else SideSamples() for s in sides
            ]
            return {case: Measurement(sides=own)}
        sampler.count += 1
        return found

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        return self._alone[case].review(case, measured, playing)

    def read_after_timing(self, pair: Pair, tuned: bool) -> bool:
        """False if a worker has died. The timed case is not to blame, and lone ones will tell."""
        start, self._tuned = self.context.clock(), tuned
        for case in self.wanted if self._shares else ():
            for side, worker in pair.workers.items():
                pair.ask(side, "teardown")
                try:
                    pair.move_to(side, case)
                    found = described(worker, one_value(pair.ask(side, "value")["value"]))
                except SideFailed as failure:
                    if failure.problem.status == "failed":
                        self._shares = False
                        self._read.clear()
                        return False
                    found = one_value(failure.problem)
                self._read[case][side] = found
        self._seconds += self.context.clock() - start
        return True

    def take(self, sides: Sequence[WorkerSide]) -> dict[Case, Measurement]:
        """What the last timed pair has shown."""
        read, self._read = self._read, defaultdict(dict)
        seconds, self._seconds, method = self._seconds, 0.0, self.method("value", self._tuned)
        return {
            case: Measurement(sides=[own[side] for side in sides], method=method, seconds=seconds)
            for case, own in read.items()
        }
