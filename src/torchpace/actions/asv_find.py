"""Bisecting a range whose ends may be broken, and keeping what was measured on the way."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from .._util.errors import BuildError
from ..engine.interfaces import SideSpec
from ..engine.runner import Result
from ..history.asv_files import save_suite
from ..history.store import open_store
from ..plan.project import Project
from ..processes.failures import TIMED_OUT
from ..protocol.cases import Benchmark, Case
from ..stats.comparison import CHANGED, Judgement
from .search import Search

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoundChange:
    case: Case
    suspects: Sequence[str]
    """The commits that could not be told apart, oldest first."""
    judgement: Judgement

    @property
    def is_worse(self) -> bool:
        if not self.judgement.ratio:
            return self.judgement.verdict == "slower"
        return (self.judgement.ratio > 1) != self.case.metric.higher_is_better

    @property
    def size(self) -> float:
        return abs(math.log(self.judgement.ratio)) if self.judgement.ratio else math.inf


class Find:
    def __init__(
        self, project: Project, commits: Sequence[str], benchmark: str, save: bool
    ) -> None:
        """`commits` are oldest first. If a benchmark has that very name, no other is searched."""
        self.project, self.commits, self.benchmark = project, commits, benchmark
        machines = project.runner.executor.machines()
        self._store = open_store(project.config.results_dir, project.repo, project.entry, machines)
        self.search = Search(project, self._save if save else None)
        self.line = self.search.line_of_commits(commits)
        self.findings: list[FoundChange] = []
        self._benchmarks: list[Benchmark] = []
        self._open: set[Case] | None = None
        """The cases for which no two ends have given numbers yet."""
        self._hanging: dict[Case, FoundChange] = {}

    def run(self) -> None:
        low, high = 0, len(self.line) - 1
        while low < high and self._open != set():
            broken = self._between(low, high)
            low, high = low + broken[0], high - broken[1]
        for case, found in self._hanging.items():
            if any(side.status == "ok" for side in self.search.ends[case].measured.sides):
                self.findings.append(found)

    def _between(self, low: int, high: int) -> Sequence[bool]:
        """Returns which of the two ends have to give way to their neighbours."""
        line = self.line[low : high + 1]
        ends = [line[0](), line[-1]()]
        if any(broken := [self._is_broken(ends[0], False), self._is_broken(ends[1], True)]):
            return broken
        results = self.search.compare_ends(ends, self._narrowed, most=math.inf)
        self._open = set()
        for result in results:
            case, compared = result.case, result.compared
            reasons = [side.reason for side in result.measured.sides]
            if compared.verdict in CHANGED:
                for step in self.search.steps_of_commits(case, line):
                    suspects = self.commits[low + step.good + 1 : low + step.bad + 1]
                    self.findings.append(FoundChange(case, suspects, step.judgement))
            elif any(reasons) and not (compared.verdict == "skipped" and all(reasons)):
                logger.info(f"{case.name} gives no number: {compared.reason}")
                self._open.add(case)
                broken = [known or bool(new) for known, new in zip(broken, reasons, strict=True)]
            if (reasons[1] or "").startswith(TIMED_OUT):
                hung = Judgement(verdict="slower", reason=reasons[1])
                self._hanging[case] = FoundChange(case, [self.commits[high]], hung)
        return broken

    def _is_broken(self, end: SideSpec, must_import: bool) -> bool:
        try:
            self.project.runner.install(end)
            if must_import:
                self._benchmarks = self.project.runner.discover(end)
        except BuildError as error:
            logger.warning(str(error))
            return True
        return False

    def _narrowed(self, cases: list[Case]) -> list[Case]:
        named = [case for case in cases if case.function == self.benchmark] or cases
        return [case for case in named if self._open is None or case in self._open]

    def _save(self, result: Result) -> None:
        """Those that have a number keep it, and serve the others as anchors."""
        commits = list(map(self.search.name_of, result.job.sides))
        new = {
            commit: environment
            for commit, environment in zip(commits, result.environments, strict=True)
            if not (stored := self._store.get(commit, result.case)).measured or stored.carried_from
        }
        save_suite(self._store.results_dir, {one["name"]: one for one in self._benchmarks})
        self._store.for_writing(str(result.machine)).put(result.case, result.measured, commits, new)
