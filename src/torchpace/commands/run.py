"""`torchpace run`"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from .._util.errors import BuildError
from .._util.text import plural
from ..analysis.anchors import anchors_for, in_groups
from ..analysis.comparison import Report, Revision
from ..envs.revisions import MatrixEntry
from ..measure.executor import Task
from ..measure.sampling import StoppingRule, measure
from ..measure.sides import Side
from ..protocol.cases import Case
from ..report.console import out
from ..report.progress import progress_bar
from ..report.terminal import print_report
from ..store.asv_format import stored_prefixes
from ..store.recall import compare_stored
from ..store.result_store import Machine, ResultStore
from ..store.suite import save_suite
from ..vcs.ranges import commits_in, oldest_first, steps_to
from .compare import skip_missing_api
from .workspace import Choices, Workspace

logger = logging.getLogger(__name__)

MIN_SAMPLES = 7
"""asv's test needs 7 against 7 to find anything."""


def run(choices: Choices, ranges: Sequence[str], force: bool) -> int:
    with closing(Workspace(choices)) as workspace:
        return max([_Run(workspace, entry, force).all(ranges) for entry in workspace.entries()])


class _Run:
    """In one environment of the matrix."""

    def __init__(self, workspace: Workspace, entry: MatrixEntry, force: bool) -> None:
        self.workspace, self.entry, self.force = workspace, entry, force
        self.history = workspace.history
        self.crew = workspace.crew
        self.shelf = ResultStore(workspace.results_dir, self.crew.machines(), self._header)
        self.broken: set[str] = set()
        """Commits that can't be installed."""
        self.done: dict[Case, set[str]] = defaultdict(set)
        """The commits for which this run has stored each case."""
        self._dates: dict[str, int] = {}

    def all(self, ranges: Sequence[str]) -> int:
        workspace = self.workspace
        prefixes = [
            prefix
            for machine in self.shelf.machines
            for prefix in stored_prefixes(workspace.results_dir, machine, self.entry.name)
        ]
        self.stored = set(filter(self.shelf.has, self.history.existing(prefixes)))
        wanted = commits_in(self.history, ranges, workspace.heads(), self.stored)
        if not wanted:
            out.print("There is no new revision to measure.")
            return 0
        self.order = oldest_first(self.history, [*wanted, *self.stored])
        wanted = sorted(wanted, key=self.order.index)
        cases = self._discover(wanted)
        pending = {commit: self._pending(commit, cases) for commit in wanted}
        unfinished = [commit for commit in wanted if pending[commit]]
        if already := sum(len(cases) - len(todo) for todo in pending.values()):
            logger.info(f"Keeping {plural(already, 'stored result')}; --force measures them again")
        for group in in_groups(unfinished):
            self._measure_group({commit: pending[commit] for commit in group}, cases)
        return self._conclude(wanted, cases)

    def _header(self, machine: Machine, commit: str) -> dict[str, object]:
        entry = self.entry
        if commit not in self._dates:
            self._dates[commit] = self.workspace.repository.get_date(commit)
        return {
            "commit_hash": commit,
            "env_name": entry.name,
            "date": self._dates[commit],
            "params": {**machine, "python": entry.python, **entry.requirements},
            "python": entry.python,
            "requirements": dict(entry.requirements),
            "env_vars": dict(entry.variables),
        }

    def _discover(self, wanted: list[str]) -> list[Case]:
        """With the newest revision that can import the suite."""
        problem = BuildError("No revision could be installed, so nothing was measured.")
        for commit in reversed(wanted):
            with ExitStack() as stack:
                for side in self._open([commit], stack).values():
                    try:
                        benchmarks = side.discover()
                    except BuildError as error:
                        problem = error
                        continue
                    cases = self.workspace.select(benchmarks)
                    save_suite(self.workspace.results_dir, {b["name"]: b for b in benchmarks})
                    return cases
        raise problem

    def _pending(self, commit: str, cases: list[Case]) -> set[Case]:
        return {case for case in cases if self.force or not self.shelf.get(commit, case).done}

    def _open(self, commits: Sequence[str], stack: ExitStack) -> dict[str, Side]:
        sides = {}
        for commit in commits:
            try:
                if commit not in self.broken:
                    side = self.workspace.side(self.entry, commit)
                    sides[commit] = stack.enter_context(closing(side))
            except BuildError as error:
                self.broken.add(commit)
                logger.warning(str(error))
        return sides

    def _measure_group(self, pending: dict[str, set[Case]], cases: list[Case]) -> None:
        with ExitStack() as stack:
            sides = self._open(list(pending), stack)
            new = {case: [commit for commit in sides if case in pending[commit]] for case in cases}
            if not (cases := [case for case in cases if new[case]]):
                return
            self.crew.start(list(sides.values()))
            plans = self.workspace.plans(cases, list(sides.values()), len(sides))
            batches: dict[tuple[str, ...], dict[Case, StoppingRule]] = defaultdict(dict)
            for case, plan in zip(cases, plans, strict=True):
                batches[self._anchors(case, new[case], sides)][case] = plan
            runnable = {c for c in cases if not all(side.why_not(c) for side in sides.values())}
            logger.info(f"Measuring {', '.join(side.label for side in sides.values())}")
            with progress_bar(runnable) as step:
                for anchors, batch in batches.items():
                    self._measure_batch(batch, new, anchors, sides, step)

    def _anchors(self, case: Case, new: list[str], sides: dict[str, Side]) -> tuple[str, ...]:
        if all(sides[commit].why_not(case) for commit in new):
            return ()
        usable = (self.stored | self.done[case]) - self.broken - set(new)
        return anchors_for(new, {c for c in usable if self.shelf.get(c, case).measured}, self.order)

    def _measure_batch(
        self,
        plans: dict[Case, StoppingRule],
        new: dict[Case, list[str]],
        anchors: tuple[str, ...],
        sides: dict[str, Side],
        step: Callable[[Case], None],
    ) -> None:
        with ExitStack() as stack:
            sides = sides | self._open([a for a in anchors if a not in sides], stack)
            tasks, commits = [], {}
            for case, plan in plans.items():
                commits[case] = sorted({*new[case], *anchors} & sides.keys(), key=self.order.index)
                needed = list(map(commits[case].index, new[case]))
                plan = replace(plan, min_samples=MIN_SAMPLES, needed=needed)
                home = self.shelf.home((anchors or new[case])[-1], case)
                tasks.append(Task(case, [sides[commit] for commit in commits[case]], plan, home))
            for task, done in self.crew.perform(measure, tasks, step):
                case, measured = task.case, done.value
                skip_missing_api(measured)
                environments = {c: done.environments[commits[case].index(c)] for c in new[case]}
                shelf = self.shelf.for_writing(done.machine)
                shelf.put(case, measured, commits[case], environments)
                self.done[case].update(new[case])

    def _conclude(self, wanted: list[str], cases: list[Case]) -> int:
        usable = [commit for commit in wanted if commit not in self.broken]
        steps = steps_to(self.history, usable, {*usable, *self.stored})
        for commits in steps:
            before, after = (Revision(label=self.history.label(c), commit=c) for c in commits)
            runnable = sum(self.shelf.get(after.commit, case).measured for case in cases)
            compared = [
                compare_stored(
                    self.shelf, case, before, after, self.workspace.rules(case, runnable)
                )
                for case in cases
            ]
            report = Report(before=before, after=after, cases=compared)
            print_report(
                report, None if len(usable) <= 2 and commits == steps[-1] else ("slower", "faster")
            )

        stored = {
            (commit, case): self.shelf.get(commit, case) for commit in usable for case in cases
        }
        failed = {key: one.note for key, one in stored.items() if not one.done}
        for (commit, case), note in failed.items():
            logger.warning(
                f"Failed on {self.history.label(commit)}: {case.name}: {note and note.reason}"
            )
        numbers = sum(one.measured for one in stored.values())
        skipped = len(stored) - numbers - len(failed)
        if not numbers:
            for reason in dict.fromkeys(
                s.note.reason for s in stored.values() if s.done and s.note
            ):
                logger.warning(f"Skipped: {reason}")
        out.print(
            f"\n{self.workspace.results_dir}/ holds {plural(numbers, 'result')} of these cases for "
            f"{plural(len(usable), 'revision')} in {self.entry.name}; {skipped} skipped, "
            f"{len(failed)} failed. `torchpace publish` makes the dashboard."
        )
        return 3 if failed or not numbers or len(usable) < len(wanted) else 0
