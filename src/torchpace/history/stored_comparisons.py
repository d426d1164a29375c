"""Comparing two revisions from what is stored of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asv.results import get_filename

from ..protocol.cases import HIGHER_IS_BETTER, Case, case_name
from ..protocol.checks import is_name_of_check
from ..protocol.commands import OF_STEPS, WHOLE_RUN
from ..protocol.harness import case_version
from ..stats.comparison import Comparison, Judgement, compare
from ..stats.samples import Measurement, SideSamples
from ..stats.verdicts import CHECKPOINTS, DecisionRule
from .asv_files import ResultFile, read_results, read_suite, stored_prefixes
from .case_history import CaseHistory, judge_linked, judge_shared
from .reading import raw_value
from .side_files import Notes, read_notes
from .store import ResultStore, Stored, add_levels, rotations_in

NOT_PAIRED = "the two were not measured together; `torchpace compare` pairs them"


def compare_stored(
    store: ResultStore,
    case: Case,
    commits: tuple[str, str],
    labels: tuple[str, str],
    rule: DecisionRule,
) -> Comparison:
    stored = [store.get(commit, case) for commit in commits]
    sides = [_samples(one) for one in stored]
    shared = next((r for r in rotations_in(stored) if set(commits) <= r.keys()), None)
    varies = any(one.cell and one.cell.stats for one in stored)
    medians = [one.cell.value if one.cell else None for one in stored]
    drifts = case.metric.drifts and not (case.check and 0 in medians)  # a zero has no pairs
    rescaled = stored[0].scale(case) != stored[1].scale(case)
    if all(side.status == "ok" for side in sides):
        if shared and rescaled and not varies:  # the anchor was counted again, in the new way
            medians = [float(f"{math.exp(shared[commit][0]):.5g}") for commit in commits]
            for side, value in zip(sides, medians, strict=True):
                side.values = [value or 0.0]
        samples = [one.cell.samples or [] for one in stored if one.cell]
        count = min(map(len, filter(None, samples)), default=rule.min_pairs)
        for side, own in zip(sides, samples, strict=True):
            side.values = own[:count] or side.values * count
        if shared and varies:
            for side, commit, median in zip(sides, commits, medians, strict=True):
                paired = SideSamples.stored(median or 0.0, shared[commit], len(shared[commit]))
                side.values, side.log_times = paired.values, paired.log_times
        elif (rescaled and not shared) or (varies and (drifts or count < CHECKPOINTS[0])):
            return Comparison(
                name=case.name,
                check=case.check.name if case.check else None,
                unit=case.metric.unit,
                higher_is_better=case.metric.higher_is_better,
                threshold=rule.threshold,
                verdict="unsure",
                reason=NOT_PAIRED,
                before=medians[0],
                after=medians[1],
            )
        elif min(*sides[0].values, *sides[1].values) > 0:
            for side in sides:
                side.log_times = list(map(math.log, side.values))
    notes = [one.paired for one in stored if one.paired]
    apart = any(one.apart for one in notes)
    measured = Measurement(sides=sides, timed=varies, one_at_a_time=apart, method=stored[1].method)
    cards = [one.note.gpu for one in stored if one.note and one.note.gpu]
    measured.gpu = cards[-1] if cards else None
    compared = compare(case.name, measured, labels, rule, case.check)
    compared.newly_skipped &= stored[1].done
    compared.before, compared.after = medians if compared.pairs else (None, None)
    calls = [one.note.calls if one.note else None for one in stored]
    compared.calls = min(filter(None, calls)) if compared.pairs and all(calls) else None
    compared.output_differs = any(set(commits) & set(one.output_differs) for one in notes)
    if len({card.uuid for card in cards}) > 1:
        compared.notes.append("their stored values come from two different GPUs")
    return compared


def _samples(stored: Stored) -> SideSamples:
    cell, note = stored.cell, stored.note
    if stored.measured and cell and cell.value is not None:
        known = note.model_dump(include={"notes", "batch"}) if note else {}
        gpu_seconds = [note.gpu_seconds] if note and note.gpu_seconds is not None else []
        return SideSamples(values=[cell.value], gpu_seconds=gpu_seconds, **known)
    if note and note.status != "ok":
        return SideSamples(status=note.status, reason=note.reason)
    return SideSamples(status="skipped", reason="not measured")


MOST_FOR_SEVEN_PAIRS = 100
"""Comparisons that can share an error rate, with the fewest pairs that `run` stores."""


@dataclass
class Row:
    case: Case
    environment: str
    sides: tuple[Stored, Stored]
    versions: tuple[str | None, str | None]
    paired: Judgement | None = None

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
        if self.sides[0].scale(self.case) != self.sides[1].scale(self.case):
            return False
        return all(
            one.cell and not one.cell.stats and (one.method or self.case.metric.exact)
            for one in self.sides
        )


def is_hidden_from_asv(benchmark: str) -> bool:
    """asv's `--factor` knows nothing of floors."""
    figures = (WHOLE_RUN | OF_STEPS).keys() - {"wall_time", "step_time"}
    return is_name_of_check(benchmark) or benchmark.rpartition(".")[2] in figures


def compare_revisions(
    folder: Path,
    machine: str,
    environment: str,
    commits: tuple[str, str],
    threshold: float,
    direction_of: Callable[[Case], bool | None],
) -> list[Row]:
    """A revision may lack a file in this environment. `direction_of` is the config's say."""

    def path_of(commit: str) -> Path:
        return folder / str(get_filename(machine, commit, environment))

    paths = list(map(path_of, commits))
    files = [read_results(path) if path.exists() else ResultFile({}) for path in paths]
    rows = list(_rows(folder, environment, files, list(map(read_notes, paths)), direction_of))
    # As on the dashboard, the cases of the newer revision share the error rate.
    count = sum(cell.measured for row in files[1].rows.values() for cell in row.cells.values())
    apart: list[tuple[Row, CaseHistory, DecisionRule]] = []
    for row in (row for row in rows if row.has_numbers and not row.is_constant):
        history, rule = CaseHistory(), DecisionRule(threshold, max(count, 1), row.case.metric)
        for commit, stored in zip(commits, row.sides, strict=True):
            history.raw_values[commit] = raw_value(row.case, stored)
            if stored.note and stored.measured:
                add_levels(history, stored.note)
        # A suite that was measured piece by piece has no more pairs than each piece needed.
        if (shared := history.shared(*commits)) and len(shared[commits[0]]) < rule.min_pairs:
            rule = replace(rule, comparisons=min(rule.comparisons, MOST_FOR_SEVEN_PAIRS))
        row.paired = judge_shared(history, commits, rule)
        apart += [] if row.paired else [(row, history, rule)]
    for prefix in stored_prefixes(folder, machine, environment) if apart else ():
        notes = read_notes(path_of(prefix)).cases
        for row, history, _ in apart:
            note = notes.get(row.case.name)
            if note and note.version == row.versions[1]:
                add_levels(history, note)
    for row, history, rule in apart:
        history.restore_links()
        row.paired = judge_shared(history, commits, rule) or judge_linked(history, commits, rule)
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
                Stored(cell, own.cases.get(case.name))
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
