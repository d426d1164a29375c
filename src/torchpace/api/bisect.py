"""Finding the revisions at which cases changed."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

from .._util.errors import BuildError
from ..analysis.bisect import Bisection, BisectReport, BisectStep, Culprit, EndFailed
from ..analysis.comparison import CHANGED, Comparison, Judgement, Report, Revision, compare, judge
from ..analysis.measurements import Measurement
from ..measure.rechecks import measure_two
from ..measure.sampling import measure
from ..measure.servers import RestartPolicy
from ..measure.sides import RecentSides, Side
from ..measure.stopping import StoppingRule
from ..project.environments import unmeasured_change
from ..project.options import CommonOptions
from ..project.project import Project
from ..protocol.cases import Case
from ..store.journal import Journal, source_digest
from ..vcs.ranges import line_between
from ..vcs.upstream import upstream_link
from .checks import in_phases, takes_time
from .commands import follows_another, sharing_note, tidy

logger = logging.getLogger(__name__)

MAX_OPEN = 4
ATTEMPTS = 3


def bisect(options: CommonOptions, good: str, bad: str) -> BisectReport:
    """After an interruption the same call goes on where it was."""
    project = Project(options)
    with closing(_Search(project, line_between(project.repo, good, bad))) as search:
        report = search.all()
        search.journal.discard()
    return report


class _Search:
    def __init__(self, project: Project, commits: list[str]) -> None:
        self.project, self.repo, self.commits = project, project.repo, commits
        self.entry, config = project.entry(), project.config
        self.restarts = RestartPolicy()
        self.broken: dict[str, str] = {}
        self._open = RecentSides(MAX_OPEN)
        suite = project.has_suite and source_digest(project.source.path)
        inputs = commits, self.entry, config, suite, project.programs
        self.journal = Journal(config.cache_dir, Measurement, inputs)

    def close(self) -> None:
        self._open.close()

    def all(self) -> BisectReport:
        last = len(self.commits) - 1
        ends = self._sides([0, last])
        self.restarts.restart([pool for side in ends for pool in side.first_pools()])
        planner = self.project.planner
        cases = planner.limit_cases(planner.select(ends[1].discover()), ends)
        torch_differs = len({side.target.packages.get("torch") for side in ends} - {None}) > 1
        cases = planner.with_checks(cases, torch_differs=torch_differs)
        rules = dict(zip(cases, planner.stopping_rules(cases, ends), strict=True))
        revisions = (self.project.revision(self.commits[at]) for at in (0, last))
        unmeasured = unmeasured_change(self.entry, *revisions)
        labels = self._revision(0).label, self._revision(last).label
        compared: dict[Case, Comparison] = {}
        for phase in in_phases(cases, lambda case: bool(compared[case].pairs)):
            for case in phase:
                if takes_time(case) and not case.check:
                    logger.info(f"Comparing the ends in {case.name}")
                measured = self._measure(case, rules[case], [0, last], "ends")
                compared[case] = compare(case.name, measured, labels, rules[case].rule, case.check)
                if unmeasured and not (case.check or self.project.programs):
                    compared[case].notes.append(unmeasured)
        culprits = []
        for case in compared:
            if compared[case].verdict not in CHANGED or follows_another(case, compared):
                continue
            logger.info(f"Bisecting {case.name} over {last} commits")
            steps = self._steps(case, rules[case], compared[case])
            culprits += [self._culprit(case, step) for step in steps]
        before, after = self._revision(0), self._revision(last)
        notes = [sharing_note(unmeasured)] if unmeasured and self.project.programs else []
        tidy(shown := Report(before=before, after=after, cases=[*compared.values()], notes=notes))
        return BisectReport(
            before=before,
            after=after,
            cases=shown.cases,
            notes=shown.notes,
            culprits=culprits,
            broken=self.broken,
        )

    def _steps(self, case: Case, stopping: StoppingRule, ends: Comparison) -> list[BisectStep]:
        # The two halves of every step on the way down share the error rate.
        halves = 2 * math.ceil(math.log2(len(self.commits)))
        rule = replace(stopping.rule, comparisons=stopping.rule.comparisons * halves)
        steady = not (ends.method and ends.method.needs_page_faults)
        stopping = replace(stopping, rule=rule, steady=steady, watches_memory=False)

        def probe(positions: Sequence[int], confirming: bool) -> list[Judgement] | None:
            labels = [self._revision(position).label for position in positions]
            measured = self._measure_again_if_an_end_fails(case, stopping, positions, confirming)
            if measured is None:
                return None
            judged = [
                judge(*pair, stopping.rule, timed=measured.timed, last=True)
                for pair in pairwise(measured.sides)
            ]
            for (old, new), one in zip(pairwise(labels), judged, strict=True):
                ratio = f" {one.ratio:#.3g}" if one.ratio else ""
                logger.info(f"  {old} to {new}: {one.verdict}{ratio}")
            return judged

        search = Bisection(probe, stopping.rule)
        last = len(self.commits) - 1
        return search.steps(0, last, ends) or [BisectStep(0, last, ends)]

    def _measure_again_if_an_end_fails(
        self, case: Case, stopping: StoppingRule, positions: Sequence[int], confirming: bool
    ) -> Measurement | None:
        """None if the middle commit gives no number. The ends have each given one before."""
        for _ in range(ATTEMPTS):
            try:
                measured = self._measure(case, stopping, positions, f"confirming: {confirming}")
                sides = zip(positions, measured.sides, strict=True)
                reasons = {at: str(side.reason) for at, side in sides if side.status != "ok"}
            except BuildError as error:
                reasons = {positions[1]: str(error)}
            if not reasons:
                return measured
            if in_the_middle := len(positions) > 2 and positions[1] in reasons:
                break
        at = positions[1] if in_the_middle else next(iter(reasons))
        self.broken[self.commits[at]] = reasons[at]
        logger.info(f"  {self._revision(at).label} gives no number")
        if not in_the_middle:
            raise EndFailed
        return None

    def _measure(
        self, case: Case, stopping: StoppingRule, positions: Sequence[int], why: str
    ) -> Measurement:
        key = repr((case.name, stopping, positions, why))
        if (measured := self.journal.get(key)) is None:
            how = measure_two if why == "ends" else measure
            sides = [side.part_for(case) for side in self._sides(positions)]
            measured = how(case, sides, stopping, self.restarts)
            if all(side.status == "ok" for side in measured.sides):
                self.journal.put(key, measured)
        return measured

    def _sides(self, positions: Sequence[int]) -> list[Side]:
        return self._open.get(
            positions,
            lambda at: self.project.side(self.entry, self.project.revision(self.commits[at])),
        )

    def _revision(self, position: int) -> Revision:
        commit = self.commits[position]
        return Revision(label=self.repo.label(commit), commit=commit)

    def _culprit(self, case: Case, step: BisectStep) -> Culprit:
        good, bad = self.commits[step.good], self.commits[step.bad]
        label = self.repo.label(bad)
        return Culprit(
            **step.judgement.model_dump(include=set(Judgement.model_fields)),
            case=case.name,
            commit=bad,
            tag=None if bad.startswith(label) else label,
            subject=self.repo.subject(bad),
            good=self._revision(step.good),
            suspects=self.commits[step.good + 1 : step.bad + 1],
            upstream=upstream_link(self.project.config, self.repo, good, bad),
        )
