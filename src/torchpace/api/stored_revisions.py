"""Any two stored revisions, case by case, with the verdicts of all the pairs that link them."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asv.results import get_filename

from ..analysis.comparison import Judgement
from ..analysis.history import CaseHistory
from ..analysis.links import judge_linked, judge_shared
from ..analysis.verdicts import DecisionRule
from ..config import Config
from ..project.selection import by_pattern
from ..protocol.cases import HIGHER_IS_BETTER, Case, case_name
from ..protocol.checks import is_name_of_check
from ..protocol.commands import OF_STEPS, WHOLE_RUN
from ..protocol.versions import case_version
from ..store.asv_format import Damaged, ResultFile, read_results, stored_prefixes
from ..store.entries import read_suite
from ..store.history import raw_value
from ..store.machine_results import Stored, add_levels
from ..store.notes import Notes, read_notes

logger = logging.getLogger(__name__)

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


def has_a_floor(benchmark: str) -> bool:
    """asv's `--factor` knows nothing of floors."""
    figures = (WHOLE_RUN | OF_STEPS).keys() - {"wall_time", "step_time"}
    return is_name_of_check(benchmark) or benchmark.rpartition(".")[2] in figures


def compare_revisions(
    config: Config, machine: str, environment: str, commits: tuple[str, str], threshold: float
) -> list[Row]:
    """A revision may lack a file in this environment."""
    folder = config.results_dir

    def path_of(commit: str) -> Path:
        return folder / str(get_filename(machine, commit, environment))

    paths = list(map(path_of, commits))
    files = [read_results(path) if path.exists() else ResultFile({}) for path in paths]
    rows = list(_rows(config, environment, files, list(map(_notes, paths))))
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
        notes = _notes(path_of(prefix)).cases
        for row, history, _ in apart:
            note = notes.get(row.case.name)
            if note and note.version == row.versions[1]:
                add_levels(history, note)
    for row, history, rule in apart:
        history.restore_links()
        row.paired = judge_shared(history, commits, rule) or judge_linked(history, commits, rule)
    return rows


def _rows(
    config: Config, environment: str, files: Sequence[ResultFile], notes: Sequence[Notes]
) -> Iterator[Row]:
    suite = read_suite(config.results_dir / "benchmarks.json")
    for name in {name for file in files for name in file.rows if not has_a_floor(name)}:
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
            direction = by_pattern(config.settings.higher_is_better, [case]).get(case)
            yield Row(case.with_direction(direction), environment, (before, after), (old, new))


def _notes(path: Path) -> Notes:
    try:
        return read_notes(path)
    except Damaged as damage:
        logger.warning(f"The notes of {path} are damaged ({damage}), and are left out.")
        return Notes()
