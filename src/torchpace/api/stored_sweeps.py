"""The sweeps of `run`: each revision against the one before it, into the results folder."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ..history.side_files import Step, StoredSweep, read_sweeps, save_sweep
from ..history.store import ResultStore
from ..measure.executor import Task
from ..measure.profiles import Profiling
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..measure.workers import SideFailed
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.comparison import Comparison, Report, Revision
from ..vcs.git import oldest_first, steps_to
from .sweep import sweep

logger = logging.getLogger(__name__)

LEAST_SHARE = 0.005
"""Of a model's time, for an operator to count as one that it uses."""


@dataclass
class SweepRun:
    project: Project
    store: ResultStore
    environment: str
    open_sides: Callable[[Sequence[str], ExitStack], dict[str, Side]]
    keep_done: bool

    def all(
        self, commits: Sequence[str], thresholds: Mapping[Case, float], models: Sequence[Case]
    ) -> list[Report]:
        """`models` are profiled on the newest revision, to learn which operators they use."""
        stored, repo = self._stored(), self.project.repo
        if not (steps := self._steps(commits, stored)):
            logger.warning("A sweep compares two revisions. Name an earlier one too.")
        reports = []
        for step in steps:
            had = stored[step].cases if step in stored and self.keep_done else []
            found = {one.name: one for one in had if one.verdict != "failed"}
            if todo := {case: one for case, one in thresholds.items() if case.name not in found}:
                found |= {one.name: one for one in self._measure(step, todo)}
            before, after = (Revision(label=repo.label(c), commit=c) for c in step)
            if cases := [found[case.name] for case in thresholds if case.name in found]:
                reports.append(Report(before=before, after=after, cases=cases))
        if steps and models and (newest := self._stored().get(steps[-1])):
            known = newest.uses if self.keep_done else {}
            self._add_uses(newest, [case for case in models if case.name not in known])
        return reports

    def _stored(self) -> dict[Step, StoredSweep]:
        return {
            one.commits: one
            for one in read_sweeps(self.store.results_dir)
            if one.environment == self.environment and one.machine in self.store.machines
        }

    def _steps(self, commits: Sequence[str], stored: Collection[Step]) -> list[Step]:
        """Also from one of these to a later revision that was swept, or a gap would open there."""
        repo = self.project.repo
        earlier = repo.existing(sorted({commit for step in stored for commit in step}))
        known = oldest_first(repo, list({*commits, *earlier}))
        return [
            step
            for step in steps_to(repo, known, set(known))
            if step[1] in commits or (step[0] in commits and step not in stored)
        ]

    def _measure(self, step: Step, thresholds: Mapping[Case, float]) -> list[Comparison]:
        with ExitStack() as stack:
            if len(sides := list(self.open_sides(step, stack).values())) < len(step):
                return []
            logger.info(f"Sweeping {sides[1].label} against {sides[0].label}")
            self.project.executor.start(sides)
            cases = sweep(self.project, sides, thresholds)
            machine = str(cases[0].machine)
            self.store.for_writing(machine)
            stored = StoredSweep(
                headers=(self.store.header(machine, step[0]), self.store.header(machine, step[1])),
                environments=tuple({"packages": dict(side.target.packages)} for side in sides),  # type: ignore[arg-type]
                cases=cases,
            )
            save_sweep(self.store.results_dir, stored)
        return cases

    def _add_uses(self, stored: StoredSweep, models: Sequence[Case]) -> None:
        with ExitStack() as stack:
            if not (models and (sides := [*self.open_sides(stored.commits[1:], stack).values()])):
                return
            logger.info("Profiling the stored models, to learn which operators they use")
            self.project.executor.start(sides)
            rules = self.project.planner.stopping_rules(models, sides)
            tasks = [Task(case, sides, rule) for case, rule in zip(models, rules, strict=True)]
            done = self.project.executor.perform(_shares, tasks, lambda _: None)
            stored.uses = {task.case.name: result.value for task, result in done}
        save_sweep(self.store.results_dir, stored)


def _shares(
    case: Case, sides: Sequence[Side], stopping: StoppingRule, restarts: RestartPolicy
) -> dict[str, float]:
    with suppress(SideFailed):  # its own results say why
        shares = Profiling(case, sides, stopping.timeout).shares()
        return {name: share for name, share in shares.items() if share >= LEAST_SHARE}
    return {}
