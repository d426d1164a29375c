"""Bisecting a range whose ends may be broken, and keeping what was measured on the way."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from .._util.errors import BuildError
from ..history.asv_files import save_suite
from ..history.store import open_store
from ..measure.hardware import hardware_facts
from ..measure.outcomes import TIMED_OUT
from ..measure.sides import Side
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.comparison import CHANGED, Judgement
from ..stats.samples import Measurement
from .bisect import line_of_commits
from .searching import Candidate, Search

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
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
    def __init__(self, project: Project, commits: Sequence[str], benchmark: str) -> None:
        """`commits` are oldest first. If a benchmark has that very name, no other is searched."""
        self.project, self.commits, self.benchmark = project, commits, benchmark
        self.line = line_of_commits(project, commits)
        self.search = Search(project, commits)
        self.search.most = math.inf
        self.findings: list[Finding] = []
        self._open: set[Case] | None = None
        """The cases for which no two ends have given numbers yet."""
        self._hanging: dict[Case, Finding] = {}

    def run(self, save: bool) -> None:
        project = self.project
        self._store = open_store(
            project.config.results_dir, project.repo, project.entry(), project.executor.machines()
        )
        if save:
            self.search.on_measured = self._save
        low, high = 0, len(self.line) - 1
        with closing(self.search):
            while low < high and self._open != set():
                broken = self._between(low, high)
                low, high = low + broken[0], high - broken[1]
        self.findings += (one for case, one in self._hanging.items() if self._ever_ran(case))
        self.search.journal.discard()

    def _ever_ran(self, case: Case) -> bool:
        return None in self.search.without_number[case]

    def _between(self, low: int, high: int) -> Sequence[bool]:
        """Returns which of the two ends have to give way to their neighbours."""
        search, line = self.search, self.line[low : high + 1]
        if any(broken := [self._is_broken(line[0], False), self._is_broken(line[-1], True)]):
            return broken
        search.compare_ends(line[0], line[-1], self._narrowed)
        self._open = set()
        for case in search.rules:
            reasons, ends = search.without_number[case], search.ends[case]
            if ends.verdict in CHANGED:
                logger.info(f"Bisecting {case.name} over {len(line) - 1} commits")
                for step in search.steps(case, line, ends):
                    suspects = self.commits[low + step.good + 1 : low + step.bad + 1]
                    self.findings.append(Finding(case, suspects, step.judgement))
            elif any(reasons) and not (ends.verdict == "skipped" and all(reasons)):
                logger.info(f"{case.name} gives no number: {ends.reason}")
                self._open.add(case)
                broken = [known or bool(new) for known, new in zip(broken, reasons, strict=True)]
            if (reasons[1] or "").startswith(TIMED_OUT):
                hung = Judgement(verdict="slower", reason=reasons[1])
                self._hanging[case] = Finding(case, [self.commits[high]], hung)
        return broken

    def _is_broken(self, end: Candidate, must_import: bool) -> bool:
        try:
            (side,) = self.search.sides([end])
            if must_import:
                self._benchmarks = side.discover()
        except BuildError as error:
            logger.warning(str(error))
            return True
        return False

    def _narrowed(self, cases: list[Case]) -> list[Case]:
        named = [case for case in cases if case.function == self.benchmark] or cases
        return [case for case in named if self._open is None or case in self._open]

    def _save(
        self, case: Case, line: Sequence[Candidate], sides: Sequence[Side], measured: Measurement
    ) -> None:
        """Those that have a number keep it, and serve the others as anchors."""
        new = {
            one.key: {**hardware_facts(), "packages": side.target.packages}
            for one, side in zip(line, sides, strict=True)
            if not self._store.get(one.key, case).measured
        }
        save_suite(self._store.results_dir, {one["name"]: one for one in self._benchmarks})
        (machine,) = self._store.machines
        self._store.for_writing(machine).put(case, measured, [one.key for one in line], new)
