"""Cases that give one value a process, such as `track_` benchmarks and first calls."""

from collections.abc import Sequence
from contextlib import suppress

from .._util.limits import oom_kills_cgroup
from ..engine.interfaces import Context, Job, one_value
from ..processes.side import SideFailed, WorkerSide
from ..processes.worker_pair import Pair, Replies
from ..protocol.cases import Case
from ..stats.samples import Measurement, SideSamples
from .behaviour import MAX_CLOCK_READS, MAX_SLEPT
from .call_outputs import CallOutputs
from .fork_sampler import Redo
from .pair_sampler import PairSampler, Room, described, torn_down
from .turn_plan import suits_slices


class ValueSampler(PairSampler):
    def __init__(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
        super().__init__(job, sides, context)
        self.room = Room.ONE_SIDE if oom_kills_cgroup() else Room.ONE_PAIR
        self._sliced: bool | None = None
        """Whether first calls are made at once on one core. None until that has been tried."""

    def sample(self, sides: Sequence[WorkerSide], cases: Sequence[Case]) -> dict[Case, Measurement]:
        found = super().sample(sides, cases)
        if self.case.one_shot and not self.count and self.job.options.outputs:
            (outputs := CallOutputs(self)).look_alone(sides, "first")
            outputs.add_to(found[self.case], sides)
        return found

    def pair(self, sides: Sequence[WorkerSide]) -> Measurement:
        order = self.next_order(sides, self.count)
        if self.case.metric.exact or self._sliced:
            found = self.together_if_they_fit(order, self._values)
        else:
            found = {side: self._values([side])[side] for side in order}
        may_try = self._sliced is None and self.room > Room.ONE_SIDE and not self.count
        if may_try and len(sides) > 1 and all(alone for _, alone in found.values()):
            self._try_slices(order)
        method = self.method("value", self.tuned, "sliced" if self._sliced else None)
        return Measurement(sides=[found[side][0] for side in sides], timed=False, method=method)

    def make_room(self) -> None:
        self.room, self._sliced = Room.ONE_SIDE, False

    def _values(self, sides: Sequence[WorkerSide]) -> dict[WorkerSide, tuple[SideSamples, bool]]:
        """Each with whether it is a model's first call, and one thread did all the work."""
        with torn_down(self.fork(sides, self.count)) as pair:
            self._set_up(pair)
            if self._sliced:
                replies = _on_one_core(pair)
            else:
                replies = pair.ask_all("value", self.case.metric.exact)
            alone = {
                side: bool(replies[side].get("alone")) and not worker.has_children()
                for side, worker in pair.workers.items()
            }
            # Only the first pair is judged by its times: dropping later ones would be a bias.
            if self._sliced and not (all(alone.values()) and (self.count or _suit_slices(replies))):
                self._sliced = False
                raise Redo
            self.look(pair, last=True)
            workers = dict(pair.workers)
        return {
            side: (described(worker, one_value(replies[side]["value"])), alone[side])
            for side, worker in workers.items()
        }

    def _set_up(self, pair: Pair) -> None:
        """One by one unless nothing is timed: a case may measure itself in its setup."""
        pair.set_up(self.case.self_contained and bool(self.case.metric.exact or self._sliced))

    def _try_slices(self, sides: Sequence[WorkerSide]) -> None:
        """First calls can take no turns, and one after the other they meet another machine."""
        self._sliced = False
        with suppress(SideFailed), torn_down(self.fork(sides, self.count)) as pair:
            self._set_up(pair)
            replies = _on_one_core(pair, watched=True).values()
            self._sliced = all(reply["clock_reads"] <= MAX_CLOCK_READS for reply in replies)
        if self._sliced:
            raise Redo  # the noise of the pair before would outweigh that of many


def _on_one_core(pair: Pair, watched: bool = False) -> Replies:
    """`watched` counts their reads of the clock, and spoils their times."""
    pair.share_a_core()
    requests = {side: {"sliced": True, "watched": watched} for side in pair.workers}
    return pair.ask_each("value", True, requests, pair.timeout * len(requests))


def _suit_slices(replies: Replies) -> bool:
    seconds = [reply["value"] for reply in replies.values()]
    slept = sum(reply["slept"] for reply in replies.values())
    return suits_slices(seconds) and slept <= MAX_SLEPT * sum(seconds)
