"""`run`: measuring revisions in rotation, into the results folder."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._util.limits import OutOfTime
from .._util.text import plural
from ..engine.interfaces import SideSpec
from ..engine.policies import Policy, SequentialPolicy
from ..engine.runner import Listener, Progress, Result, no_progress
from ..envs.matrix import MatrixEntry
from ..history.asv_files import save_suite
from ..history.relative_series import MAX_IN_ROTATION, MAX_LINKS, anchors_for, in_groups
from ..history.stored_comparisons import compare_stored
from ..plan.check_choice import applies, is_deferred
from ..plan.project import Project
from ..plan.request import CommonOptions
from ..processes.failures import UNMEASURED
from ..protocol.cases import Case
from ..protocol.commands import NOT_APPLICABLE
from ..stats.comparison import Report, Revision
from ..stats.verdicts import DecisionRule
from ..vcs.git import steps_to
from .carry_over import CarryOver
from .record_extras import record_ranks, record_sweeps
from .record_repeats import repeat_step
from .record_revisions import Revisions
from .two_sides import add_gaps, gates, merge_command_failures, set_gates, unchanged_results

logger = logging.getLogger(__name__)

MIN_SAMPLES = 7
"""asv's test needs 7 against 7 to find anything."""


@dataclass
class RunResult:
    """What the results folder now holds of the chosen cases, in one environment."""

    environment: str
    results_dir: Path
    has_config: bool = True
    revisions: int = 0
    broken: int = 0
    """Revisions that could not be installed."""
    steps: list[Report] = field(default_factory=list)
    """Each revision against its nearest measured ancestor."""
    numbers: int = 0
    carried: int = 0
    """Those of the numbers that were measured on an earlier revision."""
    skipped: list[str | None] = field(default_factory=list)
    """A reason for each."""
    failed: list[tuple[str, str, str | None]] = field(default_factory=list)
    """The revision, the case and the reason."""
    is_late: bool = False
    """Whether the time of `--total` ran out."""

    def add(self, revision: str, case: str, status: str, reason: str | None) -> None:
        if status == "failed":
            self.failed.append((revision, case, reason))
        elif status != "skipped":
            self.numbers += 1
        elif reason != NOT_APPLICABLE:
            self.skipped.append(reason)

    def exit_code(self) -> int:
        has_nothing = self.revisions and not self.numbers
        return 3 if self.failed or self.broken or self.is_late or has_nothing else 0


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
    gate: tuple[str, str] | None = None
    """A base and a head that are measured as `compare` does, with no third revision."""


def run(
    options: CommonOptions,
    ranges: Sequence[str] = (),
    progress: Progress = no_progress,
) -> list[RunResult]:
    with Project(options, progress=progress) as project:
        how = RunOptions(
            keep_done=not options.force, screens=True, remedy="; --force measures them again"
        )
        return [record(project, entry, ranges, how) for entry in project.entries]


def record(
    project: Project, entry: MatrixEntry, ranges: Sequence[str], how: RunOptions
) -> RunResult:
    """In one environment of the matrix."""
    revisions = Revisions(project, entry, ranges)
    result = RunResult(entry.name, project.config.results_dir, project.config.has_file)
    if not revisions.wanted:
        return result
    if how.gate:
        project.bring([*map(project.revision, how.gate)])
    if project.change:
        project.change.refuse_unread_lock()
    recorder, sweeps = None, []
    with suppress(OutOfTime):
        benchmarks = revisions.discover()
        cases = project.select(benchmarks)
        save_suite(result.results_dir, {one["name"]: one for one in benchmarks})
        cases = [case.with_timeout(how.timeout) for case in cases] if how.timeout else cases
        cases, swept = project.planner.split_off_sweep(cases) if how.screens else (cases, {})
        cases = project.planner.with_checks(cases, torch_differs=revisions.are_of_torch())
        (recorder := _Recorder(revisions, cases, how)).measure()
        if not how.gate:  # which doesn't wait for the dashboard's figures
            recorder.repeat()
            record_ranks(revisions, cases)
        if swept:
            sweeps = record_sweeps(revisions, swept, benchmarks, how.keep_done)
    result.is_late = project.runner.deadline.has_passed
    result.revisions = len(revisions.usable)
    result.broken = len(revisions.wanted) - result.revisions
    if recorder:
        recorder.conclude(result)
    for report in sweeps:
        result.steps.append(report)
        for case in report.cases:
            result.add(report.after.label, case.name, case.verdict, case.reason)
    return result


class _Recorder:
    """Measures what the store lacks, a few revisions at a time."""

    def __init__(self, revisions: Revisions, cases: Sequence[Case], how: RunOptions) -> None:
        self.revisions, self.cases, self.how = revisions, cases, how
        self.project, self.store = revisions.project, revisions.store
        self.runner, self.selected = self.project.runner, {c for c in cases if not c.check}
        self.done: dict[Case, set[str]] = defaultdict(set)
        """The commits for which this run has stored each case."""
        self._results: list[Result] = []
        self._unchanged: dict[Case, Result] = {}
        """Both are of a gate."""
        self._carrying = CarryOver(revisions)
        self._unmeasured: set[tuple[str, Case]] = set()
        """What the present group of commits has yet to measure."""
        self._opened: list[str] = []
        """The commits that have been measured in this run. The last ones are still open."""

    def measure(self) -> None:
        pending = {commit: self._pending(commit) for commit in self.revisions.wanted}
        already = sum(len(self.selected - todo) for todo in pending.values())
        if already and (self.how.keep_done or self.how.keep_failed):
            logger.info(f"Keeping {plural(already, 'stored result')}{self.how.remedy}")
        if self.how.gate:
            self._leave_out_unchanged(self.how.gate)
        pending = {
            commit: left for commit in pending if (left := pending[commit] - self._unchanged.keys())
        }
        while pending:
            group = self._next_group(pending)
            sides = self.revisions.sides(group)
            new = {case: [c for c in sides if case in group[c]] for case in self.cases}
            if new := {case: commits for case, commits in new.items() if commits}:
                self._measure_group(sides, new)
            self._unmeasured.clear()
            pending |= self._carrying.give_up(self._applies)

    def _next_group(self, pending: dict[str, set[Case]]) -> dict[str, set[Case]]:
        """Takes commits from `pending`, until enough of them have cases to measure."""
        commits, group = [commit for commit in self.revisions.wanted if commit in pending], {}
        for commit in commits:
            todo = pending.pop(commit)
            if self.project.selects and not (self.how.gate or self.how.append):
                todo = self._carrying.to_measure(commit, todo)
                self._unmeasured |= {(commit, case) for case in todo}
                self._store_carried()
                todo = self._that_may_apply(commit, todo, self._carrying.waiting[commit])
            if todo:
                group[commit] = todo
            if len(group) == len(in_groups(commits)[0]):
                break
        return group

    def _leave_out_unchanged(self, gate: tuple[str, str]) -> None:
        """Two results of their own are paired, or `asv compare` would go on showing their drift."""
        sides, (base, head) = list(self.revisions.sides(gate).values()), gate
        if self.how.append or len(sides) < len(gate) or not self.project.selects:
            return

        def are_apart(case: Case) -> bool:
            has_both = all(self.store.get(commit, case).measured for commit in gate)
            return has_both and not self.store.history(case, gate).is_unchanged(gate)

        self.runner.start(sides)
        found = unchanged_results(self.project, [c for c in self.cases if not are_apart(c)], sides)
        self._unchanged.update(found)
        for case in found:
            origin = self._carrying.stored_origin(base, case)
            if origin and not self.store.get(head, case).done:
                self._carrying.take(head, case, origin)
        self._store_carried()

    def _store_carried(self) -> None:
        for commit, case in self._carrying.store_carried(self._unmeasured):
            self.done[case].add(commit)

    def repeat(self) -> None:
        for step in self._steps():
            both = (c for c in self.cases if all(self.store.get(end, c).measured for end in step))
            # The commits that were measured are built already.
            by_origins: dict[tuple[str, ...], dict[Case, DecisionRule]] = defaultdict(dict)
            for case, rule in self._rules(step, both).items():
                origins = tuple(self.store.origin(end, case) for end in step)
                by_origins[origins if self.revisions.known >= {*origins} else step][case] = rule
            for (before, after), rules in by_origins.items():
                if before != after:
                    repeat_step(self.revisions, (before, after), rules)

    def _steps(self) -> list[tuple[str, str]]:
        if self.how.gate:
            return [self.how.gate]
        usable = self.revisions.usable
        return steps_to(self.project.repo, usable, {*usable, *self.revisions.stored})

    def _rules(self, step: tuple[str, str], cases: Iterable[Case]) -> dict[Case, DecisionRule]:
        """A gate's own cases share its error rate, and otherwise all that the revision has."""
        if self.how.gate:
            stored = (self.store.get(step[1], case) for case in self.cases)
            count = sum(one.measured and not one.carried_from for one in stored)
        else:
            count = self.store.count_measured(step[1])
        return {case: self.project.planner.decision_rule(case, count) for case in cases}

    def conclude(self, result: RunResult) -> None:
        repo, usable, store = self.project.repo, self.revisions.usable, self.store
        steps = [] if self.how.gate and result.broken else self._steps()
        result.steps += map(self._report, steps if self.cases else ())
        for commit in usable:
            label = repo.label(commit)
            for case in (
                case
                for case in self.cases
                if self._applies(commit, case) and case not in self._unchanged
            ):
                stored = store.get(commit, case)
                status = "ok" if stored.measured else "skipped" if stored.done else "failed"
                result.carried += stored.measured and bool(stored.carried_from)
                if stored.done or stored.failed or not result.is_late:
                    result.add(
                        label, case.name, status, stored.note.reason if stored.note else None
                    )

    def _report(self, commits: tuple[str, str]) -> Report:
        before, after = (Revision(label=self.project.repo.label(c), commit=c) for c in commits)
        rules = self._rules(commits, self.cases)
        report, labels = Report(before=before, after=after, cases=[]), (before.label, after.label)
        for case in (c for c in self.cases if all(self._applies(commit, c) for commit in commits)):
            if case in self._unchanged:
                report.cases.append(self._unchanged[case].compared)
            else:
                report.cases.append(compare_stored(self.store, case, commits, labels, rules[case]))
        merge_command_failures(report)
        set_gates(self.project, report, self.cases)
        if results := [*self._results, *self._unchanged.values()]:
            add_gaps(self.project, report, results[0].job.sides, results)
        return report

    def _pending(self, commit: str) -> set[Case]:
        return self._that_may_apply(commit, {c for c in self.cases if not self._keeps(commit, c)})

    def _that_may_apply(
        self, commit: str, todo: set[Case], coming: Collection[Case] = ()
    ) -> set[Case]:
        def is_open(check: Case) -> bool:
            """Whether it applies depends on a case that has yet to get its result."""
            parents = self.selected if check.check and check.check.of_suite else {check.parent}
            return any(one in todo or one in coming for one in (*parents, *check.superseded_by))

        return {case for case in todo if self._applies(commit, case) or is_open(case)}

    def _keeps(self, commit: str, case: Case) -> bool:
        if not (gate := self.how.gate):
            stored = self.store.get(commit, case)
            return (stored.done and self.how.keep_done) or (stored.failed and self.how.keep_failed)
        # A stored result that ties one of the two to its history is kept. The other is stored
        # anew, with the first one's part in their pairs.
        if self.how.append or gate[0] == gate[1]:
            return False
        base, head = (self.store.get(one, case).paired for one in gate)
        if commit == gate[0]:
            return base is not None
        return base is None and head is not None and gate[0] not in head.levels

    def _applies(self, commit: str, case: Case) -> bool:
        def has_number(parent: Case) -> bool:
            return parent in self._unchanged or self.store.get(commit, parent).measured

        return applies(case, self.selected, has_number)

    def _measure_group(self, sides: dict[str, SideSpec], new: dict[Case, list[str]]) -> None:
        """`new` has the commits on which each case is to be stored."""
        runner, specs = self.runner, list(sides.values())
        runner.start(specs)
        self._opened += sides
        planned = self.project.planner.policies(list(new), runner, specs, steps=len(specs))
        policies = {case: replace(one, needed=range(len(specs))) for case, one in planned.items()}
        logger.info(f"Measuring {', '.join(side.label for side in specs)}")
        commits = {case: (own, self._anchors(case, own, sides)) for case, own in new.items()}
        # A check of memory that can't share its parent's pairs waits like any other.
        later = [c for c in new if is_deferred(c) or commits.get(c.parent) != commits[c]]
        first = [case for case in new if case not in set(later)]
        jobs = runner.jobs(policies, specs, self.project.sampling)
        with runner.reporting(jobs, hurry=False) as listener:
            for phase in (first, later):
                by_anchors: dict[tuple[str, ...], dict[Case, list[str]]] = defaultdict(dict)
                for case in phase:
                    if own := [c for c in new[case] if phase is first or self._applies(c, case)]:
                        by_anchors[self._anchors(case, own, sides)][case] = own
                for anchors, batch in by_anchors.items():
                    every = sides | self.revisions.sides([a for a in anchors if a not in sides])
                    self._measure_batch(batch, anchors, every, policies, listener)
                self._store_carried()

    def _anchors(self, case: Case, new: list[str], sides: dict[str, SideSpec]) -> tuple[str, ...]:
        """The measured revisions that tie the new ones to the history."""
        if self.how.gate:
            return tuple(commit for commit in self.how.gate if commit not in new)
        if all(self.runner.why_not(sides[commit], case) for commit in new):
            return ()
        for _ in range(MAX_LINKS):  # one that can no longer be installed gives way to the next
            anchors = self._choose_anchors(case, new)
            if not anchors or self.revisions.sides(anchors):
                break
        return anchors

    def _choose_anchors(self, case: Case, new: list[str]) -> tuple[str, ...]:
        revisions = self.revisions
        usable = (revisions.stored | self.done[case]) - revisions.broken - set(new)
        stored = {c: one for c in usable if (one := self.store.get(c, case)).measured}
        trimmed = [commit for commit, one in stored.items() if one.has_trimmed_turns]
        carried = sum(bool(one.carried_from) for one in stored.values())
        otherwise = {*trimmed, *revisions.before_this_cpu}
        anchors = anchors_for(new, stored, revisions.order, otherwise, carried)
        # Any commit that has an anchor's result will do, and one that is open starts at once.
        first = min(map(revisions.order.index, new))
        ready = [c for c in self._opened if c in stored and revisions.order.index(c) < first]
        by_origin = {
            self.store.origin(c, case): c for c in (*anchors, *ready[-MAX_IN_ROTATION - 1 :])
        }
        origins = dict.fromkeys(self.store.origin(c, case) for c in anchors)
        return tuple(by_origin[origin] for origin in origins if origin not in new)

    def _measure_batch(
        self,
        new: dict[Case, list[str]],
        anchors: tuple[str, ...],
        sides: dict[str, SideSpec],
        policies: Mapping[Case, SequentialPolicy],
        listener: Listener,
    ) -> None:
        order = self.how.gate or self.revisions.order
        by_commits: dict[tuple[str, ...], dict[Case, Policy]] = defaultdict(dict)
        for case, own in new.items():
            commits = sorted({*own, *anchors} & sides.keys(), key=order.index)
            fewest = 0 if case.check or case.role else MIN_SAMPLES
            policy = replace(policies[case], min_samples=fewest, needed=[*map(commits.index, own)])
            is_gate = bool(self.how.gate) and gates(case, self.project)
            by_commits[tuple(commits)][case] = replace(policy, gates=is_gate)
        options, jobs = replace(self.project.sampling, rechecks=bool(self.how.gate)), []
        for rotation, alike in by_commits.items():
            for job in self.runner.jobs(alike, [sides[commit] for commit in rotation], options):
                home = self.store.home((anchors or new[job.case])[-1], job.case.parent)
                jobs.append(replace(job, home=home))
        commit_of = {side: commit for commit, side in sides.items()}
        # Samples that are appended must not be appended twice.
        for result in self.runner.measure(jobs, None if self.how.append else "recording"):
            case, measured = result.case, result.measured
            commits = [commit_of[side] for side in result.job.sides]
            if tuple(commits) == self.how.gate:
                self._results.append(result)
            own = [commit for commit in new[case] if self._applies(commit, case)]
            if not (own and result.machine) or any(s.reason == UNMEASURED for s in measured.sides):
                continue
            environments = {commit: result.environments[commits.index(commit)] for commit in own}
            checksums = {commit: self._carrying.checksum(commit, case) for commit in own}
            results = self.store.for_writing(result.machine)
            results.put(case, measured, commits, environments, self.how.append, checksums)
            self._unmeasured -= {(commit, case) for commit in own}
            self.done[case].update(own)
            # An anchor's outcome is not one of this run's.
            counted = commits if self.how.gate else own
            shown = {sides[c].label: measured.sides[commits.index(c)] for c in counted}
            listener.stored(case, shown, measured.seconds)
