"""Measuring revisions in rotation, into the results folder."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._util.errors import BuildError
from .._util.text import plural
from ..envs.matrix import MatrixEntry
from ..history.asv_files import save_suite, stored_prefixes, with_stored_versions
from ..history.relative_series import anchors_for, in_groups
from ..history.store import open_store
from ..history.stored_comparisons import compare_stored
from ..measure.executor import Task, Work
from ..measure.sampling import measure
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..project.environments import unmeasured_change
from ..project.options import CommonOptions
from ..project.project import Project
from ..protocol.cases import Case, cases_of
from ..protocol.commands import NOT_APPLICABLE
from ..stats.comparison import Report, Revision
from ..stats.samples import Measurement
from ..vcs.git import commits_in, oldest_first, steps_to
from .cases import skip_missing_api
from .checks import applies, takes_time
from .commands import merge_command_failures
from .modes import store_ranks, unranked_modes
from .progress import Listener, Progress, no_progress
from .stored_sweeps import SweepRun

logger = logging.getLogger(__name__)

MIN_SAMPLES = 7
"""asv's test needs 7 against 7 to find anything."""
WHOLE_PASSES = (".time_inference", ".time_train_step")


@dataclass
class RunResult:
    """What the results folder now holds of the chosen cases, in one environment."""

    environment: str
    results_dir: Path
    revisions: int = 0
    broken: int = 0
    """Revisions that could not be installed."""
    steps: list[Report] = field(default_factory=list)
    """Each revision against its nearest measured ancestor."""
    numbers: int = 0
    skipped: list[str | None] = field(default_factory=list)
    """A reason for each."""
    failed: list[tuple[str, str, str | None]] = field(default_factory=list)
    """The revision, the case and the reason."""

    def add_sweep(self, report: Report) -> None:
        self.steps.append(report)
        for case in report.cases:
            if case.verdict == "failed":
                self.failed.append((report.after.label, case.name, case.reason))
            elif case.verdict == "skipped":
                self.skipped.append(case.reason)
            else:
                self.numbers += 1

    def exit_code(self) -> int:
        return 3 if self.failed or self.broken or (self.revisions and not self.numbers) else 0


@dataclass(frozen=True)
class RunOptions:
    keep_done: bool = True
    """Whether a case that has a stored number, or a stored skip, is left as it is."""
    keep_failed: bool = False
    append: bool = False
    timeout: float | None = None
    """In place of each benchmark's own."""
    screens: bool = False
    """Whether many cases that allow it make a sweep, which is not stored in asv's format."""
    remedy: str = ""
    """Ends the line that says what was kept."""


def run(
    options: CommonOptions,
    ranges: Sequence[str] = (),
    force: bool = False,
    progress: Progress = no_progress,
) -> list[RunResult]:
    with closing(Project(options)) as project:
        how = RunOptions(keep_done=not force, screens=True, remedy="; --force measures them again")
        return [Run(project, entry, how, progress).all(ranges) for entry in project.entries]


class Run:
    """In one environment of the matrix."""

    def __init__(
        self, project: Project, entry: MatrixEntry, how: RunOptions, progress: Progress
    ) -> None:
        self.project, self.entry, self.how, self.progress = project, entry, how, progress
        self.repo, self.executor, self.planner = project.repo, project.executor, project.planner
        self.results_dir = project.config.results_dir
        self.store = open_store(self.results_dir, self.repo, entry, self.executor.machines())
        self.broken: set[str] = set()
        """Commits that can't be installed."""
        self.done: dict[Case, set[str]] = defaultdict(set)
        """The commits for which this run has stored each case."""

    def all(self, ranges: Sequence[str]) -> RunResult:
        prefixes = [
            prefix
            for machine in self.store.machines
            for prefix in stored_prefixes(self.results_dir, machine, self.entry.name)
        ]
        self.stored = set(filter(self.store.has, self.repo.existing(prefixes)))
        wanted = commits_in(self.repo, ranges, self.project.heads(), self.stored)
        if not wanted:
            return RunResult(self.entry.name, self.results_dir)
        self.order = oldest_first(self.repo, [*wanted, *self.stored])
        wanted = sorted(wanted, key=self.order.index)
        ends = (self.project.revision(commit) for commit in (wanted[0], wanted[-1]))
        if unmeasured := unmeasured_change(self.entry, *ends):
            logger.warning(f"Note: {unmeasured}.")
        self._warn_of_other_packages()
        self.before_this_cpu = self._up_to_other_cpu(wanted)
        cases = self._discover(wanted)
        cases, swept = self.planner.split_off_sweep(cases) if self.how.screens else (cases, {})
        self.selected -= swept.keys()
        pending = {commit: self._pending(commit, cases) for commit in wanted}
        unfinished = [commit for commit in wanted if pending[commit]]
        already = sum(len(self.selected - todo) for todo in pending.values())
        if already and (self.how.keep_done or self.how.keep_failed):
            logger.info(f"Keeping {plural(already, 'stored result')}{self.how.remedy}")
        for group in in_groups(unfinished):
            self._measure_group({commit: pending[commit] for commit in group}, cases)
        self._rank_modes([commit for commit in wanted if commit not in self.broken], cases)
        sweeps = self._sweep(wanted, swept) if swept else []
        result = self._conclude(wanted, cases)
        for report in sweeps:
            result.add_sweep(report)
        return result

    def _sweep(self, wanted: list[str], thresholds: dict[Case, float]) -> list[Report]:
        newest = [commit for commit in self.order if self.store.has(commit)][-1:]
        models = [
            case
            for benchmark in self.benchmarks
            if "torchpace" in benchmark and benchmark["name"].endswith(WHOLE_PASSES)
            for case in cases_of(benchmark)
            if case.values.get("mode") == "eager"
            if any(self.store.get(commit, case).measured for commit in newest)
        ]
        sweeps = SweepRun(self.project, self.store, self.entry.name, self._open, self.how.keep_done)
        return sweeps.all([c for c in wanted if c not in self.broken], thresholds, models)

    def _rank_modes(self, commits: list[str], cases: list[Case]) -> None:
        """On the newest alone, as it takes about as long as a further revision."""
        if commits and (models := unranked_modes(self.store, commits[-1], cases)):
            with ExitStack() as stack:
                for commit, side in self._open(commits[-1:], stack).items():
                    self.executor.start([side])
                    store_ranks(self.project, self.store, commit, side, models)

    def _warn_of_other_packages(self) -> None:
        """An existing environment keeps its name when something is upgraded in it."""
        if self.entry.interpreter is None:
            return
        packages = self.entry.interpreter.packages
        if older := [c for c in self.stored if self.store.has_other_packages(c, packages)]:
            logger.warning(
                "The environment's packages have changed since it measured "
                f"{plural(len(older), 'revision')}. Paired ratios hold, but raw times can't be "
                "compared with those; --force measures them again."
            )

    def _up_to_other_cpu(self, wanted: list[str]) -> list[str]:
        """The stored revisions, up to the last that another CPU measured under this name."""
        models, stored = self.executor.cpu_models(), [c for c in self.order if c in self.stored]
        other = [commit for commit in stored if self.store.has_other_cpu(commit, models)]
        if set(other) & {*wanted, *stored[-1:]}:
            logger.warning(
                f"Another model of CPU measured {plural(len(other), 'revision')} under this "
                "machine's name. Each step holds for the CPU that measured it. For a history of "
                "this CPU alone, set TORCHPACE_MACHINE to another name."
            )
        return stored[: stored.index(other[-1]) + 1] if other else []

    def _discover(self, wanted: list[str]) -> list[Case]:
        """With the newest revision that can import the suite."""
        problem = BuildError("No revision could be installed, so nothing was measured.")
        for commit in reversed(wanted):
            with ExitStack() as stack:
                for side in self._open([commit], stack).values():
                    try:
                        benchmarks = with_stored_versions(self.results_dir, side.discover())
                    except BuildError as error:
                        problem = error
                        continue
                    self.benchmarks, cases = benchmarks, self.planner.select(benchmarks)
                    save_suite(self.results_dir, {b["name"]: b for b in benchmarks})
                    if self.how.timeout:
                        cases = [case.with_timeout(self.how.timeout) for case in cases]
                    self.selected = {case for case in cases if not case.check}
                    of_torch = self.project.config.release_list and "torch" in side.target.packages
                    return self.planner.with_checks(cases, torch_differs=bool(of_torch))
        raise problem

    def _pending(self, commit: str, cases: list[Case]) -> set[Case]:
        todo = {case for case in cases if not self._keeps(commit, case)}

        def is_open(check: Case) -> bool:
            """Whether it applies depends on a case that has yet to be measured."""
            sources = self.selected if check.check and check.check.of_suite else {check.source}
            return not todo.isdisjoint([*sources, *check.preferred])

        return {case for case in todo if self._applies(commit, case) or is_open(case)}

    def _keeps(self, commit: str, case: Case) -> bool:
        stored = self.store.get(commit, case)
        return (stored.done and self.how.keep_done) or (stored.failed and self.how.keep_failed)

    def _applies(self, commit: str, case: Case) -> bool:
        return not case.check or applies(
            case, self.selected, lambda source: self.store.get(commit, source).measured
        )

    def _open(self, commits: Sequence[str], stack: ExitStack) -> dict[str, Side]:
        sides = {}
        for commit in commits:
            try:
                if commit not in self.broken:
                    side = self.project.side(self.entry, self.project.revision(commit))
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
            self.executor.start(list(sides.values()))
            rules = self.planner.stopping_rules(cases, list(sides.values()), len(sides))
            runnable = {c for c in cases if not all(side.why_not(c) for side in sides.values())}
            logger.info(f"Measuring {', '.join(side.label for side in sides.values())}")
            with self.progress(set(filter(takes_time, runnable))) as listener:
                for checks in (False, True):
                    batches: dict[tuple[str, ...], dict[Case, StoppingRule]] = defaultdict(dict)
                    for case, stopping in zip(cases, rules, strict=True):
                        if bool(case.check) == checks:
                            new[case] = [c for c in new[case] if self._applies(c, case)]
                            if new[case]:
                                batches[self._anchors(case, new[case], sides)][case] = stopping
                    for anchors, batch in batches.items():
                        self._measure_batch(batch, new, anchors, sides, listener)

    def _anchors(self, case: Case, new: list[str], sides: dict[str, Side]) -> tuple[str, ...]:
        if all(sides[commit].why_not(case) for commit in new):
            return ()
        usable = (self.stored | self.done[case]) - self.broken - set(new)
        stored = {c: one for c in usable if (one := self.store.get(c, case)).measured}
        trimmed = [commit for commit, one in stored.items() if one.has_trimmed_turns]
        return anchors_for(new, stored, self.order, {*trimmed, *self.before_this_cpu})

    def _measure_batch(
        self,
        rules: dict[Case, StoppingRule],
        new: dict[Case, list[str]],
        anchors: tuple[str, ...],
        sides: dict[str, Side],
        listener: Listener,
    ) -> None:
        with ExitStack() as stack:
            sides = sides | self._open([a for a in anchors if a not in sides], stack)
            tasks, commits = [], {}
            for case, stopping in rules.items():
                commits[case] = sorted({*new[case], *anchors} & sides.keys(), key=self.order.index)
                needed = list(map(commits[case].index, new[case]))
                fewest = 0 if case.check or case.command else MIN_SAMPLES
                stopping = replace(stopping, min_samples=fewest, needed=needed)
                home = self.store.home((anchors or new[case])[-1], case.source)
                tasks.append(
                    Task(case, [sides[commit] for commit in commits[case]], stopping, home)
                )
            for task, done in self.executor.perform(self._work(), tasks, listener.started):
                case, measured = task.case, done.value
                skip_missing_api(measured, task.sides)
                environments = {c: done.environments[commits[case].index(c)] for c in new[case]}
                self.store.for_writing(done.machine).put(
                    case, measured, commits[case], environments, self.how.append
                )
                self.done[case].update(new[case])
                shown = zip(commits[case], task.sides, measured.sides, strict=True)
                own = {side.label: one for c, side, one in shown if self._counts(c, new[case])}
                listener.stored(case, own, measured.seconds)

    def _work(self) -> Work[Measurement]:
        return measure

    def _counts(self, commit: str, new: list[str]) -> bool:
        """Whether its outcome is one of this run's. An anchor's is not."""
        return commit in new

    def _conclude(self, wanted: list[str], cases: list[Case]) -> RunResult:
        usable = [commit for commit in wanted if commit not in self.broken]
        result = RunResult(
            self.entry.name, self.results_dir, len(usable), len(wanted) - len(usable)
        )
        for commits in steps_to(self.repo, usable, {*usable, *self.stored}) if cases else ():
            before, after = (Revision(label=self.repo.label(c), commit=c) for c in commits)
            runnable = sum(self.store.get(commits[1], case).measured for case in cases)
            report = Report(before=before, after=after, cases=[])
            for case in cases:
                if not all(self._applies(commit, case) for commit in commits):
                    continue
                rule, labels = (
                    self.planner.decision_rule(case, runnable),
                    (before.label, after.label),
                )
                report.cases.append(compare_stored(self.store, case, commits, labels, rule))
            merge_command_failures(report)
            result.steps.append(report)
        for commit in usable:
            for case in (case for case in cases if self._applies(commit, case)):
                stored = self.store.get(commit, case)
                reason = stored.note.reason if stored.note else None
                if stored.measured:
                    result.numbers += 1
                elif stored.done:
                    result.skipped += [reason] * (reason != NOT_APPLICABLE)
                else:
                    result.failed.append((self.repo.label(commit), case.name, reason))
        return result
