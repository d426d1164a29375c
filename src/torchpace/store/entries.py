"""Everything in a results folder that concerns the suite as it is now. Nothing is changed."""

import json
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._util.errors import TorchpaceError
from .._util.masking import masked
from ..analysis.relative import RelativePoint
from ..protocol.cases import SCREENED, Case, case_name, cases_of, derived_benchmarks
from ..protocol.commands import NOT_APPLICABLE
from .asv_format import Cell, Damaged, read_results, result_paths
from .machine_results import Stored, current_note
from .notes import CaseNote, Notes, read_notes
from .suite import read_programs
from .sweeps import read_sweeps

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    header: dict[str, Any]
    facts: dict[str, Any]
    """The environment, as the notes describe it."""
    case: Case
    stored: Stored

    @property
    def machine(self) -> str:
        return str(self.header["params"]["machine"])

    @property
    def environment(self) -> str:
        return str(self.header["env_name"])

    @property
    def commit(self) -> str:
        return str(self.header["commit_hash"])


def read_entries(results_dir: Path) -> Iterator[Entry]:
    suite = read_suite(results_dir / "benchmarks.json")
    suite |= {one["name"]: one for one in derived_benchmarks(list(suite.values()))}
    every_case: dict[str, dict[str, Case]] = {}

    def case_named(benchmark: str, name: str) -> Case | None:
        if benchmark in suite and benchmark not in every_case:
            every_case[benchmark] = {case.name: case for case in cases_of(suite[benchmark])}
        return every_case.get(benchmark, {}).get(name)

    for path in result_paths(results_dir):
        try:
            results = read_results(path)
        except Damaged as damage:
            logger.warning(f"{path} is damaged ({damage}), and is left out.")
            continue
        try:
            notes = read_notes(path)
        except Damaged as damage:
            logger.warning(f"The notes of {path} are damaged ({damage}), and are left out.")
            notes = Notes()
        cells = {
            case_name(name, params): cell
            for name, row in results.rows.items()
            if name in suite
            for params, cell in row.current(suite[name].get("version")).items()
        }
        for name in cells.keys() | notes.cases.keys():
            if case := case_named(name if name in suite else name.partition("(")[0], name):
                note = current_note(notes, case)
                is_skipped = note and note.status == "skipped" and note.reason != NOT_APPLICABLE
                if name in cells or is_skipped:
                    yield Entry(
                        results.header, notes.environment, case, Stored(cells.get(name), note)
                    )


def swept_entries(results_dir: Path) -> Iterator[tuple[Entry, RelativePoint | None]]:
    """Each case of each sweep on its later revision, with its ratio to the earlier one."""
    suite = read_suite(results_dir / "benchmarks.json")
    names = {case.name: case for one in suite.values() if SCREENED in one for case in cases_of(one)}
    for sweep in read_sweeps(results_dir):
        for one in (one for one in sweep.cases if one.name in names):
            cell, point = None if one.verdict == "skipped" else Cell(None), None
            if one.before and one.ratio:
                cell = Cell(one.before * one.ratio)
                point = RelativePoint(one.ratio, math.nan, sweep.commits[0])
            status = "ok" if point else "failed" if cell else "skipped"
            note = CaseNote.model_validate({"status": status, "reason": one.reason})
            note.notes = [f"in a sweep: {one.verdict}"] * bool(point)
            stored = Stored(cell, note)
            yield Entry(sweep.headers[1], sweep.environments[1], names[one.name], stored), point


def read_suite(path: Path) -> dict[str, Any]:
    try:
        suite: dict[str, Any] = json.loads(path.read_bytes())
        del suite["version"]
    except (OSError, ValueError, LookupError, TypeError):
        raise TorchpaceError(
            f"{path} is missing or damaged. `asv run -b just-discover` writes it again."
        ) from None
    return masked(suite) | read_programs(path.parent)
