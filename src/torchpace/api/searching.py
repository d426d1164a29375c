"""What every bisection does: compare the ends, then measure lines of targets between them."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from .._util.errors import BuildError
from ..history.journal import Journal, source_digest
from ..measure.rechecks import measure_two
from ..measure.sampling import measure
from ..measure.servers import RestartPolicy
from ..measure.sides import RecentSides, Side
from ..measure.stopping import StoppingRule
from ..project.planning import MAX_DETAILED
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.bisection import Bisection, BisectStep, EndFailed
from ..stats.comparison import Comparison, Judgement, compare, judge
from ..stats.samples import Measurement
from .checks import in_phases, takes_time
from .sides import torch_differs

logger = logging.getLogger(__name__)

MAX_OPEN = 4
ATTEMPTS = 3


@dataclass(frozen=True)
class Candidate:
    key: str
    """A commit, a release, or whatever else tells it from the others."""
    describe: Callable[[], str] = field(compare=False)
    open: Callable[[], Side] = field(compare=False)


Measured = Callable[[Case, Sequence[Candidate], Sequence[Side], Measurement], None]


class Search:
    def __init__(self, project: Project, *inputs: object) -> None:
        """After an interruption, one with the same `inputs` goes on where this was."""
        self.project, config = project, project.config
        self.restarts = RestartPolicy()
        self.broken: dict[str, str] = {}
        self.rules: dict[Case, StoppingRule] = {}
        self.count = 0
        """Of its measurements, each of two or three sides."""
        self.ends: dict[Case, Comparison] = {}
        self.without_number: dict[Case, list[str | None]] = {}
        """For each end, why it gave none."""
        self.most: float = MAX_DETAILED
        self.on_measured: Measured = lambda *_: None
        self._open = RecentSides(MAX_OPEN)
        self._numbers: dict[Candidate, int] = {}
        suite = project.has_suite and source_digest(project.source.path)
        common = project.entries, config, suite, project.programs, project.added
        self.journal = Journal(config.cache_dir, Measurement, inputs, common)

    def close(self) -> None:
        self._open.close()

    def sides(self, candidates: Sequence[Candidate]) -> list[Side]:
        by_number = {self._numbers.setdefault(one, len(self._numbers)): one for one in candidates}
        return self._open.get(list(by_number), lambda number: by_number[number].open())

    def compare_ends(
        self, first: Candidate, last: Candidate, narrow: Callable[[list[Case]], list[Case]] = list
    ) -> None:
        ends = self.sides([first, last])
        self.restarts.restart([pool for side in ends for pool in side.first_pools()])
        planner = self.project.planner
        cases = planner.limit_cases(narrow(planner.select(ends[1].discover())), ends, self.most)
        cases = planner.with_checks(cases, torch_differs=torch_differs(ends))
        self.rules = dict(zip(cases, planner.stopping_rules(cases, ends), strict=True))
        labels = first.describe(), last.describe()
        for phase in in_phases(cases, lambda case: bool(self.ends[case].pairs)):
            for case in phase:
                if takes_time(case) and not case.check:
                    logger.info(f"Comparing the ends in {case.name}")
                stopping = self.rules[case]
                measured = self._measure(case, stopping, [first, last], "ends")
                self.ends[case] = compare(case.name, measured, labels, stopping.rule, case.check)
                self.without_number[case] = [side.reason for side in measured.sides]

    def steps(
        self,
        case: Case,
        line: Sequence[Candidate],
        ends: Judgement,
        weights: Sequence[float] = (),
        one_way: bool = False,
    ) -> list[BisectStep]:
        # The two halves of every step on the way down share the error rate.
        stopping = self._stopping(case, 2 * math.ceil(math.log2(len(line))))

        def probe(positions: Sequence[int], confirming: bool) -> list[Judgement] | None:
            return self._probe(case, stopping, [line[at] for at in positions], confirming)

        last = len(line) - 1
        steps = Bisection(probe, stopping.rule, weights, one_way).steps(0, last, ends)
        return steps or [BisectStep(0, last, ends)]

    def compare(self, case: Case, old: Candidate, new: Candidate) -> Judgement | None:
        """None if one gives no number."""
        try:
            judged = self._probe(case, self._stopping(case, 2), [old, new], True, attempts=1)
        except EndFailed:
            return None
        return judged[0] if judged else None

    def _stopping(self, case: Case, comparisons: int) -> StoppingRule:
        stopping, method = self.rules[case], self.ends[case].method
        rule = replace(stopping.rule, comparisons=stopping.rule.comparisons * comparisons)
        steady = not (method and method.needs_page_faults)
        return replace(stopping, rule=rule, steady=steady, watches_memory=False)

    def _probe(
        self,
        case: Case,
        stopping: StoppingRule,
        line: Sequence[Candidate],
        confirming: bool,
        attempts: int = ATTEMPTS,
    ) -> list[Judgement] | None:
        """None if the middle one gives no number. The ends have each given one before."""
        for _ in range(attempts):
            try:
                measured = self._measure(case, stopping, line, f"confirming: {confirming}")
                sides = zip(line, measured.sides, strict=True)
                reasons = {one: str(side.reason) for one, side in sides if side.status != "ok"}
            except BuildError as error:
                reasons = {line[1]: str(error)}
            if not reasons:
                return self._judged(measured, stopping, line)
            if in_the_middle := len(line) > 2 and line[1] in reasons:
                break
        failed = line[1] if in_the_middle else next(iter(reasons))
        self.broken[failed.key] = reasons[failed]
        logger.info(f"  {failed.describe()} gives no number")
        if not in_the_middle:
            raise EndFailed
        return None

    def _judged(
        self, measured: Measurement, stopping: StoppingRule, line: Sequence[Candidate]
    ) -> list[Judgement]:
        judged = [
            judge(*pair, stopping.rule, timed=measured.timed, last=True)
            for pair in pairwise(measured.sides)
        ]
        for (old, new), one in zip(pairwise(line), judged, strict=True):
            ratio = f" {one.ratio:#.3g}" if one.ratio else ""
            logger.info(f"  {old.describe()} to {new.describe()}: {one.verdict}{ratio}")
        return judged

    def _measure(
        self, case: Case, stopping: StoppingRule, line: Sequence[Candidate], why: str
    ) -> Measurement:
        key = repr((case.name, stopping, [one.key for one in line], why))
        if (measured := self.journal.get(key)) is None:
            how = measure_two if why == "ends" else measure
            sides = [side.part_for(case) for side in self.sides(line)]
            measured = how(case, sides, stopping, self.restarts)
            self.on_measured(case, line, sides, measured)
            if all(side.status == "ok" for side in measured.sides):
                self.journal.put(key, measured)
        self.count += 1
        return measured
