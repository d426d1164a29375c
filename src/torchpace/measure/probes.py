"""Starting processes for the checks that the timed pairs can't answer."""

import random
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property

from ..protocol.cases import Case
from ..protocol.contributors import Part
from .growth import read_memory, unread
from .outcomes import CaseError
from .pairs import next_order
from .processes import IMPORT_TIMEOUT
from .readings import Reading, Reply
from .sides import Side
from .turns import WATCH_SECONDS, WATCHED_CALLS
from .workers import Pair, SideFailed


class Prober:
    """The sides go one after the other, as what happens once can't be cut into turns."""

    def __init__(self, case: Case, sides: Sequence[Side], timeout: float, budget: float) -> None:
        assert case.check is not None
        self.case, self.check, self.sides, self.budget = case, case.check, sides, budget
        self.timeout = case.timeout or timeout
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
                return pair.ask_about_case("start_up", False, traced=traced)[side]
        except SideFailed as failure:
            return failure.problem

    def _memory(self, pair: Pair, side: Side) -> Reply | CaseError:
        pair.set_up(at_once=False)
        cost = pair.ask(side, "warm_up")["cost"]
        calls = next((count for count in WATCHED_CALLS if count * cost <= WATCH_SECONDS), 2)
        pair.ask(side, "watch_memory")
        pair.ask(side, "turn", calls=calls, lead_in=0, single_threaded=False)
        try:
            reply = read_memory(pair, self.case, self.budget, self.steady, False)[side]
        except SideFailed as failure:
            return unread(failure)
        pair.ask(side, "teardown")
        return reply

    def _import_suite(self, seed: int, traced: bool) -> dict[Side, Reply | CaseError]:
        replies: dict[Side, Reply | CaseError] = {}
        try:
            with closing(self._pair(self._order, seed, fresh=True)) as pair:
                if self._all_import_torch:  # its own seconds would drown the project's
                    untraced = {side: {"traced": False} for side in self._order}
                    pair.ask_each("import_torch", True, untraced, IMPORT_TIMEOUT)
                for side in self._order:
                    try:
                        replies[side] = pair.ask(
                            side, "import_suite", IMPORT_TIMEOUT, traced=traced
                        )
                    except SideFailed as failure:
                        replies[side] = failure.problem
        except SideFailed as failure:
            return dict.fromkeys(self._order, failure.problem)
        return replies

    @cached_property
    def _all_import_torch(self) -> bool:
        with suppress(CaseError):
            return all(s.ask_once("imports_torch", IMPORT_TIMEOUT)["imports"] for s in self.sides)
        return False
