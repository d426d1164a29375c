"""`torchpace bisect`"""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from .._util.errors import BuildError
from ..analysis.bisect import Bisection, BisectReport, BisectStep, Culprit
from ..analysis.comparison import Comparison, Judgement, Report, Revision, judge
from ..analysis.measurements import Measurement
from ..measure.sampling import StoppingRule, measure
from ..measure.sides import RecentSides, Side
from ..protocol.cases import Case
from ..report.bisect import print_findings
from ..report.digits import ratio_of
from ..report.files import output_path, write_report
from ..report.terminal import print_report
from ..store.journal import Journal, folder_digest
from ..vcs.ranges import line_between
from ..vcs.upstream import upstream_link
from .compare import conclude
from .workspace import Choices, Workspace

logger = logging.getLogger(__name__)

MAX_OPEN = 4


def bisect(choices: Choices, good: str, bad: str, json: Path | None) -> int:
    json = output_path(json)
    workspace = Workspace(choices)
    with closing(_Search(workspace, line_between(workspace.history, good, bad))) as search:
        findings = search.all()
        ends = Report(before=findings.before, after=findings.after, cases=findings.cases)
        print_report(ends)
        print_findings(findings)
        write_report(json, findings)
        search.journal.discard()
    return 3 if ends.exit_code() == 3 else 0


class _Search:
    def __init__(self, workspace: Workspace, commits: list[str]) -> None:
        self.workspace, self.history, self.commits = workspace, workspace.history, commits
        self.entry = workspace.entry()
        self.renewal = workspace.crew.renewal
        self.broken: dict[str, str] = {}
        self._open = RecentSides(MAX_OPEN)
        inputs = commits, self.entry, workspace.settings, folder_digest(workspace.suite)
        self.journal = Journal(workspace.settings.cache_path, Measurement, inputs)

    def close(self) -> None:
        self._open.close()

    def all(self) -> BisectReport:
        last = len(self.commits) - 1
        ends = self._sides([0, last])
        self.renewal.renew(ends)
        cases = self.workspace.few(self.workspace.select(ends[1].discover()), ends)
        plans = self.workspace.plans(cases, ends)
        compared: list[Comparison] = []
        culprits = []
        for case, plan in zip(cases, plans, strict=True):
            logger.info(f"Bisecting {case.name} over {last} commits")
            labels = self._revision(0).label, self._revision(last).label
            compared.append(
                conclude(case, self._measure(case, plan, [0, last], "ends"), labels, plan)
            )
            if compared[-1].verdict in ("slower", "faster"):
                steps = self._steps(case, plan, compared[-1])
                culprits += [self._culprit(case, step) for step in steps]
        before, after = self._revision(0), self._revision(last)
        return BisectReport(
            before=before, after=after, cases=compared, culprits=culprits, broken=self.broken
        )

    def _steps(self, case: Case, plan: StoppingRule, ends: Comparison) -> list[BisectStep]:
        # The two halves of every step on the way down share the error rate.
        halves = 2 * math.ceil(math.log2(len(self.commits)))
        plan = replace(plan, rule=replace(plan.rule, comparisons=plan.rule.comparisons * halves))

        def probe(positions: Sequence[int], confirming: bool) -> list[Judgement] | None:
            labels = [self._revision(position).label for position in positions]
            try:
                measured = self._measure(case, plan, positions, f"confirming: {confirming}")
                reasons = [side.reason for side in measured.sides if side.status != "ok"]
            except BuildError as error:
                reasons = [str(error)]
            if reasons:
                self.broken[self.commits[positions[1]]] = str(reasons[0])
                logger.info(f"  {labels[1]} gives no number")
                return None
            judged = [
                judge(*pair, plan.rule, timed=measured.timed, last=True)
                for pair in pairwise(measured.sides)
            ]
            for (old, new), one in zip(pairwise(labels), judged, strict=True):
                logger.info(f"  {old} to {new}: {one.verdict} {ratio_of(one)}")
            return judged

        search = Bisection(probe, plan.rule)
        last = len(self.commits) - 1
        return search.steps(0, last, ends) or [BisectStep(0, last, ends)]

    def _measure(
        self, case: Case, plan: StoppingRule, positions: Sequence[int], why: str
    ) -> Measurement:
        key = repr((case.name, plan, positions, why))
        if (measured := self.journal.get(key)) is None:
            measured = measure(case, self._sides(positions), plan, self.renewal)
            if all(side.status == "ok" for side in measured.sides):
                self.journal.put(key, measured)
        return measured

    def _sides(self, positions: Sequence[int]) -> list[Side]:
        return self._open.get(
            positions, lambda at: self.workspace.side(self.entry, self.commits[at])
        )

    def _revision(self, position: int) -> Revision:
        commit = self.commits[position]
        return Revision(label=self.history.label(commit), commit=commit)

    def _culprit(self, case: Case, step: BisectStep) -> Culprit:
        good, bad = self._revision(step.good), self._revision(step.bad)
        return Culprit(
            **step.judgement.model_dump(include=set(Judgement.model_fields)),
            case=case.name,
            commit=bad.commit,
            tag=None if bad.commit.startswith(bad.label) else bad.label,
            subject=self.history.subject(bad.commit),
            good=good,
            suspects=self.commits[step.good + 1 : step.bad + 1],
            upstream=upstream_link(self.workspace.conf, self.history, good.commit, bad.commit),
        )
