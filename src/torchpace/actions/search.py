"""What every bisection does: compare the ends, and then sides between them."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

from .._util.errors import BuildError
from .._util.limits import OutOfTime
from .._util.text import plural
from ..engine.interfaces import Job, SideSpec
from ..engine.runner import Result
from ..plan.planner import MAX_DETAILED
from ..plan.project import Project
from ..protocol.cases import Case
from ..stats.bisection import Bisection, BisectStep, EndFailed
from ..stats.comparison import Judgement, judge
from ..vcs.git import NamedCommit
from .explain import add_causes
from .suspects import likeliest_first
from .two_sides import compare_changes, torch_differs

logger = logging.getLogger(__name__)

ATTEMPTS = 3
WORTH_A_PROFILE, MOST_GUESSES = 3, 2
"""Among so many commits, a profile of the ends picks so many to try first."""

Line = Sequence[Callable[[], SideSpec]]
"""Sides in a row. Most are never needed."""


class Search:
    def __init__(self, project: Project, on_result: Callable[[Result], None] | None = None) -> None:
        self.project, self.runner, self._on_result = project, project.runner, on_result
        self.ends: dict[Case, Result] = {}
        self.broken: dict[str, str] = {}
        """Why sides gave no number, by their names."""
        self.count = 0
        """Of its measurements, each of two to four sides."""
        self._names: dict[SideSpec, str] = {}

    def named(self, name: str, side: SideSpec) -> SideSpec:
        """Under this name the report lists it if it is broken."""
        self._names[side] = name
        return side

    def name_of(self, side: SideSpec) -> str:
        return self._names.get(side, side.label)

    def line_of_commits(self, commits: Sequence[str]) -> Line:
        def side(commit: str) -> SideSpec:
            revision = self.project.revision(commit)
            return self.named(commit, self.project.side(self.project.entry, revision))

        self.project.bring([NamedCommit(self.project.repo, one, one[:8]) for one in commits])
        return [partial(side, commit) for commit in commits]

    def compare_ends(
        self,
        ends: Sequence[SideSpec],
        narrow: Callable[[list[Case]], list[Case]] = list,
        most: float = MAX_DETAILED,
    ) -> list[Result]:
        runner, planner = self.runner, self.project.planner
        targets = runner.start(ends)
        cases = narrow(self.project.select(runner.discover(ends[1])))
        cases = planner.limit_cases(cases, runner, ends, most)
        cases = planner.with_checks(cases, torch_differs=torch_differs(targets))
        logger.info(f"Comparing the ends, {ends[0].label} and {ends[1].label}")
        results = compare_changes(self.project, cases, ends, is_gate=False)
        self.ends.update((result.case, self._counted(result)) for result in results)
        return results

    def steps_of_commits(self, case: Case, line: Line) -> list[BisectStep]:
        """Those that can't affect the case are searched last."""
        logger.info(f"Bisecting {case.name} over {plural(len(line) - 1, 'commit')}")
        ends, weights, guesses = self.ends[case], [], []
        if self.project.selects and len(line) > 2:
            with suppress(OutOfTime):
                sides, impact = [side() for side in line], self.project.impact()
                candidates = impact.candidates(case, sides)
                logger.info(f"  {len(candidates):,} of them can affect it")
                weights = [float(at in candidates) for at in range(1, len(line))]
                if len(candidates) >= WORTH_A_PROFILE:
                    add_causes(self.runner, [profiled := replace(ends)])
                    guesses = likeliest_first(impact, sides, candidates, profiled.compared)
        return self.steps(case, line, ends.compared, weights, guesses=guesses[:MOST_GUESSES])

    def steps(
        self,
        case: Case,
        line: Line,
        ends: Judgement,
        weights: Sequence[float] = (),
        one_way: bool = False,
        guesses: Sequence[int] = (),
    ) -> list[BisectStep]:
        # The two halves of every step on the way down share the error rate.
        job = self._job(case, 2 * math.ceil(math.log2(len(line))))

        def compare(positions: Sequence[int], confirming: bool) -> list[Judgement] | None:
            return self._compare(replace(job, sides=[line[at]() for at in positions]), confirming)

        last, rule = len(line) - 1, job.policies[case].rule
        steps = Bisection(compare, rule, weights, one_way, guesses).steps(0, last, ends)
        return steps or [BisectStep(0, last, ends)]

    def compare(self, case: Case, old: SideSpec, new: SideSpec) -> Judgement | None:
        """None if one gives no number."""
        try:
            judged = self._compare(replace(self._job(case, 2), sides=[old, new]), True, attempts=1)
        except EndFailed:
            return None
        return judged[0] if judged else None

    def _job(self, case: Case, comparisons: int) -> Job:
        """It is measured in the way that showed the change between the ends."""
        job = self.ends[case].follow_up()
        policy = job.policies[case]
        rule = replace(policy.rule, comparisons=policy.rule.comparisons * comparisons)
        return replace(job, policies={case: replace(policy, rule=rule)})

    def _compare(
        self, job: Job, confirming: bool, attempts: int = ATTEMPTS
    ) -> list[Judgement] | None:
        """None if the middle one gives no number. The ends have each given one before."""
        line = job.sides
        for _ in range(attempts):
            try:
                for installing in line:
                    self.runner.install(installing)
                (result,) = self.runner.measure([job], "confirming" if confirming else "searching")
                if self._counted(result).measured.is_whole:
                    return _judged(result)
                sides = zip(line, result.measured.sides, strict=True)
                reasons = {one: str(side.reason) for one, side in sides if side.status != "ok"}
            except BuildError as error:
                reasons = {installing: str(error)}
            if self.runner.deadline.has_passed:
                raise EndFailed
            if in_the_middle := len(line) > 2 and line[1] in reasons:
                break
        failed = line[1] if in_the_middle else next(iter(reasons))
        self.broken[self.name_of(failed)] = reasons[failed]
        logger.info(f"  {failed.label} gives no number")
        if not in_the_middle:
            raise EndFailed
        return None

    def _counted(self, result: Result) -> Result:
        if result.machine:
            self.count += 1
            if self._on_result:
                self._on_result(result)
        return result


def _judged(result: Result) -> list[Judgement]:
    measured, rule = result.measured, result.job.policies[result.case].rule
    judged = [
        judge(*two, rule, timed=measured.timed, last=True) for two in pairwise(measured.sides)
    ]
    for (old, new), one in zip(pairwise(result.job.sides), judged, strict=True):
        ratio = f" {one.ratio:#.3g}" if one.ratio else ""
        logger.info(f"  {old.label} to {new.label}: {one.verdict}{ratio}")
    return judged
