"""Looking at what a case's calls compute, in its first pair and, if need be, in further workers."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations

from ..processes.side import SideFailed, WorkerSide
from ..processes.worker_pair import Pair
from ..protocol.outputs import SEED, Look, Output, Outputs
from ..stats.outputs import in_disagreement
from ..stats.samples import Measurement
from .pair_sampler import PairSampler, Room, torn_down


class CallOutputs:
    def __init__(self, sampler: PairSampler) -> None:
        self._sampler, self._case = sampler, sampler.case
        self._found: dict[WorkerSide, Outputs] = {}

    def look(self, pair: Pair, look: Look = "first") -> None:
        """Between its setup and any other call."""
        replies = pair.ask_all("output", self._case.self_contained, jittered=look == "jittered")
        for side, reply in replies.items():
            if reply["output"]:
                self._found.setdefault(side, {})[look] = Output(**reply["output"])

    def look_for_shortcuts(self, pair: Pair, times: Mapping[WorkerSide, Sequence[float]]) -> None:
        """After its timed calls, if a side seems quicker than one before it."""
        sides = [side for side in self._sampler.sides if side in times and side in self._found]
        limit = 1 + self._sampler.job.policies[self._case].rule.threshold
        means = (statistics.fmean(times[side]) for side in sides)
        if self._sampler.job.options.outputs and any(
            old > limit * new for old, new in combinations(means, 2)
        ):
            firsts = [self._found[side]["first"] for side in sides]
            shared = set.intersection(*(one.inputs.keys() - one.changed for one in firsts))
            for side, first in zip(sides, firsts, strict=True):
                first.update(**pair.ask(side, "shortcuts", inputs=sorted(shared)))

    def add_to(self, measured: Measurement, sides: Sequence[WorkerSide]) -> None:
        """With a second look at those that disagree."""
        found = {side: self._found.get(side, {}) for side in sides}
        again = in_disagreement(sides, found)
        # The harness has checked each of its modes against eager.
        is_one_code = len({(side.target.code, side.target.python) for side in sides}) == 1
        is_checked = self._case.self_contained and is_one_code and any(s.params for s in sides)
        if again and self._sampler.job.options.outputs and not is_checked:
            is_random = any(found[side]["first"].is_random for side in again)
            for look in ("second", "jittered"):
                self.look_alone(again, look, is_random)
            for side in (side for side in again if "second" in found[side]):
                found[side]["second"].repeats_first = not is_random
        for side, samples in zip(sides, measured.sides, strict=True):
            samples.outputs, samples.is_variant = found[side], bool(side.params)

    def look_alone(self, sides: Sequence[WorkerSide], look: Look, steady: bool = False) -> None:
        """The last look is a fresh interpreter's, as forks share what their imports have drawn."""
        sampler, case = self._sampler, self._case
        for group in [sides] if sampler.room > Room.ONE_SIDE else [[side] for side in sides]:
            timeout, is_fresh = sampler.job.timeout, look == "jittered" and not case.self_contained
            with suppress(SideFailed):
                made = Pair(case, group, timeout, 0, SEED, sampler.tuned, is_fresh)
                with torn_down(made) as pair:
                    if steady:
                        pair.ask_all("steady_dropout", at_once=True)
                    pair.set_up(at_once=case.self_contained)
                    self.look(pair, look)
