"""Comparing two revisions from what is stored of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from asv.results import get_filename

from ..protocol.cases import HIGHER_IS_BETTER, Case, case_name
from ..protocol.checks import CHECKS, is_name_of_check
from ..protocol.commands import OF_STEPS, WHOLE_RUN
from ..protocol.harness import case_version
from ..stats.comparison import Comparison, Judgement, compare
from ..stats.outputs import Difference
from ..stats.samples import Measurement, SideSamples
from ..stats.verdicts import DecisionRule
from .asv_files import ResultFile, read_results, read_suite, stored_prefixes
from .case_history import CaseHistory, Stored, count_measured, current_note, upgraded
from .side_files import Notes, Step, read_follow_ups, read_notes
from .store import ResultStore

NOT_PAIRED = "the two were not measured together; `torchpace compare` pairs them"


def compare_stored(
    store: ResultStore, case: Case, commits: Step, labels: tuple[str, str], rule: DecisionRule
) -> Comparison:
    """For the report of a run."""
    old, new = (store.get(commit, case) for commit in commits)
    if not (old.measured and new.measured):
        compared = compare(
            case.name, Measurement(sides=[_status(old), _status(new)]), labels, rule, case.check
        )
        compared.newly_skipped &= new.done
        return compared
    history = store.history(case, commits)
    if history.is_unchanged(commits):
        return Comparison.of_unchanged(case.name, rule, case.check)
    found = history.judge(commits, rule) or Judgement(verdict="unsure", reason=NOT_PAIRED)
    measured = history.samples(commits, rule)
    stored = [store.get(one, case) for one in history.as_measured(commits)]
    if measured:
        _add_notes(measured, stored)
        compared = compare(case.name, measured, labels, rule, case.check)
        if found.verdict == "unsure":
            found.reason = found.reason or compared.reason
        calls = [one.note.calls if one.note else None for one in stored]
        compared.calls = min(filter(None, calls)) if all(calls) else None
    else:
        compared = Comparison.without_samples(case.name, rule, case.check)
    if measured is None or measured.timed:
        compared.before, compared.after = (history.raw_values[commit].value for commit in commits)
    if len({one.note.gpu.uuid for one in stored if one.note and one.note.gpu}) > 1:
        compared.notes.append("their stored values come from two different GPUs")
    compared = compared.model_copy(update=found.fields())
    if text := history.difference(commits):
        compared.set_difference(Difference(True, text))
    return compared


def _status(stored: Stored) -> SideSamples:
    if stored.measured:
        return SideSamples()
    if stored.note and stored.note.status != "ok":
        return SideSamples(status=stored.note.status, reason=stored.note.reason)
    return SideSamples(status="skipped", reason="not measured")


def _add_notes(measured: Measurement, stored: Sequence[Stored]) -> None:
    measured.method = stored[1].method
    measured.one_at_a_time = any(one.paired.apart for one in stored if one.paired)
    for side, one in zip(measured.sides, stored, strict=True):
        if note := one.note:
            side.notes, side.batch = note.notes, note.batch
            side.gpu_seconds = [] if note.gpu_seconds is None else [note.gpu_seconds]
            measured.gpu = note.gpu or measured.gpu


@dataclass
class Row:
    case: Case
    environment: str
    sides: tuple[Stored, Stored]
    versions: tuple[str | None, str | None]
    paired: Judgement | None = None
    is_unchanged: bool = False
    """Whether one measurement stands for both."""
    difference: str | None = None
    """Set if the newer is `different`."""

    @property
    def is_comparable(self) -> bool:
        return None in self.versions or self.versions[0] == self.versions[1]

    @property
    def has_numbers(self) -> bool:
        cells = (one.cell for one in self.sides)
        finite = all(c and c.value is not None and math.isfinite(c.value) for c in cells)
        return finite and self.is_comparable

    @property
    def is_constant(self) -> bool:
        """Whether each side is known to give one value, by one method, and needs no pairs."""
        if self.sides[0].scale != self.sides[1].scale:
            return False
        return all(
            one.cell and not one.cell.stats and (one.method or self.case.metric.exact)
            for one in self.sides
        )


def is_hidden_from_asv(benchmark: str) -> bool:
    """asv's `--factor` knows nothing of floors."""
    figures = (WHOLE_RUN | OF_STEPS).keys() - {"wall_time", "step_time", "first_token"}
    return (
        benchmark in CHECKS
        or is_name_of_check(benchmark)
        or benchmark.rpartition(".")[2] in figures
    )


def compare_revisions(
    folder: Path,
    machine: str,
    environment: str,
    commits: Step,
    threshold: float,
    direction_of: Callable[[Case], bool | None],
) -> list[Row]:
    """A revision may lack a file in this environment. `direction_of` is the config's say."""

    def path_of(commit: str) -> Path:
        return folder / str(get_filename(machine, commit, environment))

    @cache
    def read(commit: str) -> tuple[ResultFile, Notes]:
        path = path_of(commit)
        return read_results(path) if path.exists() else ResultFile({}), read_notes(path)

    def stored_on(commit: str, case: Case) -> Stored:
        results, notes = read(commit)
        return upgraded(case, results.cell(case.benchmark, case.params), current_note(notes, case))

    files, both_notes = zip(*map(read, commits), strict=True)
    rows = list(_rows(folder, environment, files, both_notes, direction_of))
    count = count_measured(*read(commits[1]))
    with_numbers = [(row, CaseHistory()) for row in rows if row.has_numbers]
    follow_ups = read_follow_ups(folder / machine, environment)
    for row, history in with_numbers:
        stored = dict(zip(commits, row.sides, strict=True))
        later = follow_ups.get(row.case.name)
        others = {commit for step in later.repeats for commit in step} if later else set()
        stored |= {c: one for c in others - {*commits} if (one := stored_on(c, row.case)).measured}
        for commit, one in stored.items():
            history.add(commit, row.case, one)
            if (origin := one.carried_from) and (first := stored_on(origin, row.case)).measured:
                history.add(origin, row.case, first)
        history.add_follow_ups(row.case, later)
        row.is_unchanged = history.is_unchanged(commits)
    apart = [
        (r, history)
        for r, history in with_numbers
        if not (r.is_constant or r.is_unchanged) and history.needs_links(commits)
    ]
    for prefix in stored_prefixes(folder, machine, environment) if apart else ():
        notes = read_notes(path_of(prefix)).cases
        for row, history in apart:
            note = notes.get(row.case.name)
            if note and note.version == row.versions[1]:
                history.add_levels(note)
    for _, history in apart:
        history.restore_links()
    for row, history in with_numbers:
        row.paired = history.judge(commits, DecisionRule(threshold, max(count, 1), row.case.metric))
        if row.paired and row.paired.verdict == "different":
            row.difference = history.difference(commits)
    return rows


def _rows(
    folder: Path,
    environment: str,
    files: Sequence[ResultFile],
    notes: Sequence[Notes],
    direction_of: Callable[[Case], bool | None],
) -> Iterator[Row]:
    suite = read_suite(folder / "benchmarks.json")
    for name in {name for file in files for name in file.rows if not is_hidden_from_asv(name)}:
        stored = [file.rows.get(name) for file in files]
        for params in {params for row in stored if row for params in row.cells}:
            case = Case(case_name(name, params), 0, params, suite.get(name, {"name": name}))
            cells = [row.cells.get(params) if row else None for row in stored]
            before, after = (
                upgraded(case, cell, own.cases.get(case.name))
                for cell, own in zip(cells, notes, strict=True)
            )
            old, new = (
                case_version(row.version, params) if row and cell else None
                for row, cell in zip(stored, cells, strict=True)
            )
            if HIGHER_IS_BETTER not in case.benchmark and after.note:
                case = case.with_direction(after.note.higher_is_better)
            direction = direction_of(case)
            yield Row(case.with_direction(direction), environment, (before, after), (old, new))
