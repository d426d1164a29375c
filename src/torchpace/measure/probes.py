"""Starting processes for the checks that the timed pairs can't answer."""

import random
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property

from ..protocol.cases import Case
from ..protocol.frames import Part
from .growth import follow_up_seconds, read_memory, unread
from .outcomes import CaseError
from .pairs import next_order
from .processes import IMPORT_TIMEOUT
from .readings import Reading, Reply
from .sides import Side
from .stopping import StoppingRule
from .turns import WATCH_SECONDS, WATCHED_CALLS
from .workers import Pair, SideFailed


class Prober:
    """The sides go one after the other, as what happens once can't be cut into turns."""

    def __init__(self, case: Case, sides: Sequence[Side], stopping: StoppingRule) -> None:
        assert case.check is not None
        self.case, self.check, self.sides, self.budget = case, case.check, sides, stopping.budget
        self.timeout, self.wanted = case.timeout or stopping.timeout, stopping.checks
        self.steady = all(side.steady for side in sides) and not self.check.of_suite
        self._rng, self._count = random.Random(), 0
        self._order: list[Side] = []

    def read(self, sides: Sequence[Side], traced: bool = False) -> Reading:
        self._order = next_order(sides, self._order, self._count, self._rng)
        start, seed = time.monotonic(), self._rng.randrange(2**32)
        if self.check.probe == "import_suite":
            replies = self._import_suite(seed, traced)
        else:
            replies = {side: self._alone(side, seed, traced) for side in self._order}
        self._count += 1
        return Reading(replies, time.monotonic() - start)

    def parts(self, side: Side) -> list[Part]:
        """What the check's value is made of, on one side. Raises SideFailed."""
        name = self.check.name
        if not self.check.metric.exact:
            if isinstance(reply := self.read([side], traced=True).replies[side], CaseError):
                raise SideFailed(side, reply)
            return list(reply["parts"].get(name, []))
        grows = self.check.group == "growth"
        with closing(self._pair([side], 0, fresh=not grows)) as pair:
            if grows:
                pair.set_up(at_once=False)
                return list(pair.ask(side, "trace_growth", IMPORT_TIMEOUT)["parts"])
            with suppress(SideFailed):  # a suite need not have it
                pair.ask(side, "import_torch", IMPORT_TIMEOUT, traced=False)
            at_peak = name == "resident_peak"
            replies = pair.ask_about_case("trace_memory", False, IMPORT_TIMEOUT, at_peak=at_peak)
            return list(replies[side]["parts"])

    def _pair(self, sides: Sequence[Side], seed: int, fresh: bool) -> Pair:
        return Pair(self.case, sides, self.timeout, self._count, seed, self.steady, fresh)

    def _alone(self, side: Side, seed: int, traced: bool) -> Reply | CaseError:
        try:
            with closing(self._pair([side], seed, self.check.of_suite)) as pair:
                if self.check.probe == "import_torch":
                    return pair.ask(side, "import_torch", IMPORT_TIMEOUT, traced=traced)
                if self.check.probe == "memory":
                    return self._memory(pair, side)
                pair.load()
                return self._start_up(pair, side, traced)
        except SideFailed as failure:
            return failure.problem

    def _start_up(self, pair: Pair, side: Side, traced: bool) -> Reply:
        """The new shape is our invention, so the model need not survive it."""
        reply = pair.ask_about_case("start_up", False, traced=traced)[side]
        try:
            if "new_shape" in self.wanted:
                new = pair.ask(side, "new_shape", traced=traced)
                reply["values"]["new_shape"], reply["parts"]["new_shape"] = (
                    new["seconds"],
                    new["parts"],
                )
        except SideFailed as failure:
            problem = failure.problem
            crash = f"a call on a new shape failed ({problem.reason})"
            reply["values"]["new_shape"] = crash if problem.status == "failed" else problem.reason
        return reply

    def _memory(self, pair: Pair, side: Side) -> Reply | CaseError:
        pair.set_up(at_once=False)
        cost = pair.ask(side, "warm_up")["cost"]
        calls = next((count for count in WATCHED_CALLS if count * cost <= WATCH_SECONDS), 2)
        pair.ask(side, "watch_memory")
        pair.ask(side, "turn", calls=calls, lead_in=0, single_threaded=False)
        try:
            seconds = follow_up_seconds(self.wanted, self.budget)
            reply = read_memory(pair, self.case, seconds, self.steady, False)[side]
        except SideFailed as failure:
            return failure.problem if self.case.self_contained else unread(failure)
        pair.ask(side, "teardown")
        return reply

    def _import_suite(self, seed: int, traced: bool) -> dict[Side, Reply | CaseError]:
        replies: dict[Side, Reply | CaseError] = {}
        try:
            with closing(self._pair(self._order, seed, fresh=True)) as pair:
                without = [name for one in self._imports for name in one["failed"]]
                if all(
                    one["imports"] for one in self._imports
                ):  # its own seconds would drown the project's
                    untraced = {side: {"traced": False} for side in self._order}
                    pair.ask_each("import_torch", True, untraced, IMPORT_TIMEOUT)
                for side in self._order:
                    try:
                        replies[side] = pair.ask(
                            side, "import_suite", IMPORT_TIMEOUT, traced=traced, without=without
                        )
                    except SideFailed as failure:
                        replies[side] = failure.problem
        except SideFailed as failure:
            return dict.fromkeys(self._order, failure.problem)
        return replies

    @cached_property
    def _imports(self) -> list[Reply]:
        """Whether each side's suite imports torch, and which of its modules fail."""
        with suppress(CaseError):
            return [side.ask_once("imports_torch", IMPORT_TIMEOUT) for side in self.sides]
        return [{"imports": False, "failed": []}]
