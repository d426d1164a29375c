"""Everything in a results folder that concerns the suite as it is now. Nothing is changed."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .._util.errors import TorchpaceError
from .._util.text import shown
from ..config import Config
from ..protocol.cases import (
    HIGHER_IS_BETTER,
    SCREENED,
    Benchmark,
    Case,
    case_name,
    cases_of,
    derived_benchmarks,
)
from ..protocol.commands import NOT_APPLICABLE
from ..stats.comparison import Comparison
from ..stats.samples import GpuRecord, Status
from ..vcs.git import oldest_first, steps_to
from ..vcs.repository import open_repository
from .asv_files import Cell, read_or_skip, read_results, read_suite, result_paths
from .case_history import CaseHistory, Stored, count_measured, current_note, upgraded
from .side_files import (
    AmongModes,
    CaseNote,
    Step,
    StoredSweep,
    read_follow_ups,
    read_notes,
    read_sweeps,
)

NO_REASON = "asv stores no reason; `asv run --show-stderr` prints it"
ONE_CALL = "a single call, as `asv run --quick` makes"


class Entry(NamedTuple):
    header: dict[str, Any]
    facts: dict[str, Any]
    """The environment, as the notes describe it."""
    case: Case
    stored: Stored
    comparisons: int = 1
    """How many cases of its revision share the error rate."""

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
        if not (results := read_or_skip(path, read_results)):
            continue
        notes = read_notes(path)
        count = max(1, count_measured(results, notes))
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
                    stored = upgraded(case, cells.get(name), note)
                    yield Entry(results.header, notes.environment, case, stored, count)


class Swept(NamedTuple):
    """A case of a sweep, on its later revision."""

    entry: Entry
    before: str
    compared: Comparison


def swept_entries(results_dir: Path, machines: Iterable["MachineHistory"]) -> Iterator[Swept]:
    suite = read_suite(results_dir / "benchmarks.json")
    names = {case.name: case for one in suite.values() if SCREENED in one for case in cases_of(one)}
    for sweep in (sweep for machine in machines for sweep in machine.sweeps):
        for one in (one for one in sweep.cases if one.name in names):
            value = one.before * one.ratio if one.before and one.ratio else None
            cell = Cell(value) if value or one.verdict != "skipped" else None
            status = "ok" if value else "failed" if cell else "skipped"
            note = CaseNote.model_validate({"status": status, "reason": one.reason})
            note.notes = [f"in a sweep: {one.verdict}"] if value else []
            stored = upgraded(names[one.name], cell, note)
            entry = Entry(sweep.headers[1], sweep.environments[1], names[one.name], stored)
            yield Swept(entry, sweep.commits[0], one)


class State(NamedTuple):
    status: Status
    reason: str | None
    notes: tuple[str, ...]
    caveat: str | None = None
    """What is known to be wrong with its value."""


@dataclass
class StoredCase:
    """What became of one case."""

    case: Case
    history: CaseHistory = field(default_factory=CaseHistory)
    states: dict[str, State] = field(default_factory=dict)
    """By commit."""
    among_modes: dict[str, AmongModes] = field(default_factory=dict)
    """By commit."""
    on_gpu: dict[str, tuple[GpuRecord, float | None]] = field(default_factory=dict)
    """By commit: the card, and how long it works in a call."""
    batch: int | None = None
    explanations: dict[Step, Comparison] = field(default_factory=dict)


@dataclass
class MachineHistory:
    machine: str
    environment: str
    dates: dict[str, int] = field(default_factory=dict)
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    """By commit: the machine, and what was installed."""
    comparisons: dict[str, int] = field(default_factory=dict)
    """By each commit that has a number, as in an `Entry`."""
    cases: dict[str, StoredCase] = field(default_factory=dict)
    """By the case's name."""
    sweeps: list[StoredSweep] = field(default_factory=list)


def read_histories(
    results_dir: Path, entries: Iterable[Entry] | None = None
) -> list[MachineHistory]:
    """`entries` saves reading them again."""
    machines: dict[tuple[str, str], MachineHistory] = {}
    # One object for each distinct state and commit, of which there may be a million mentions.
    states: dict[State, State] = {}
    header = None
    for entry in read_entries(results_dir) if entries is None else entries:
        if entry.header is not header:
            header, key = entry.header, (entry.machine, entry.environment)
            machine = machines.setdefault(key, MachineHistory(*key))
            commit = sys.intern(entry.commit)
            machine.dates[commit], machine.facts[commit] = (
                header["date"],
                _facts(header, entry.facts),
            )
        name, note = entry.case.name, entry.stored.note
        if (stored := machine.cases.get(name)) is None:
            stored = machine.cases[name] = StoredCase(entry.case)
        if note and HIGHER_IS_BETTER not in stored.case.benchmark:
            stored.case = stored.case.with_direction(note.higher_is_better)
        state = _state(entry)
        stored.states[commit] = states.setdefault(state, state)
        if state.status == "ok":
            stored.history.add(commit, entry.case, entry.stored)
            machine.comparisons[commit] = entry.comparisons
            stored.batch = (note and note.batch) or stored.batch
            if note and note.modes:
                stored.among_modes[commit] = note.modes
            if note and note.gpu:
                stored.on_gpu[commit] = note.gpu, note.gpu_seconds
    for sweep in read_sweeps(results_dir):
        key = sweep.machine, sweep.environment
        machine = machines.setdefault(key, MachineHistory(*key))
        machine.sweeps.append(sweep)
        for own, environment in zip(sweep.headers, sweep.environments, strict=True):
            machine.dates[own["commit_hash"]] = own["date"]
            machine.facts.setdefault(own["commit_hash"], _facts(own, environment))
    for machine in machines.values():
        follow_ups = read_follow_ups(results_dir / machine.machine, machine.environment)
        for name, stored in machine.cases.items():
            stored.history.restore_links()
            if found := follow_ups.get(name):
                stored.history.add_follow_ups(stored.case, found)
                stored.explanations = found.explanations
    return list(machines.values())


def _state(entry: Entry) -> State:
    cell, note = entry.stored.cell, entry.stored.note
    if cell is None:
        return State("skipped", note.reason if note else None, ())
    if cell.value is None:
        return State("failed", (note.reason if note else None) or NO_REASON, ())
    if not math.isfinite(cell.value):
        return State("failed", "the benchmark returned an infinite number", ())
    notes = tuple(note.notes) if note else ()
    return State("ok", None, notes if cell.counts else (*notes, ONE_CALL), entry.stored.caveat)


def _facts(header: dict[str, Any], environment: dict[str, Any]) -> dict[str, str]:
    noted = dict(environment)
    packages = noted.pop("packages", {})
    facts: dict[str, Any] = {**header["params"], **header.get("env_vars", {}), **noted, **packages}
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in facts.items()
        if value not in (None, "", [])
    }


@dataclass(frozen=True)
class StoredResults:
    entries: list[Entry]
    swept: list[Swept]
    labels: dict[str, str]
    """By commit, oldest first."""
    machines: list[MachineHistory]
    """With all cases."""
    steps_of: Callable[[frozenset[str]], list[Step]]
    """Each of these commits after its nearest ancestor among them."""


def stored_results(
    config: Config, select: Callable[[list[Benchmark]], Iterable[Case]] | None = None
) -> StoredResults:
    """`select` chooses among the cases of the benchmarks that have results."""
    repo = open_repository(config)
    if not (any(result_paths(config.results_dir)) or StoredSweep.paths(config.results_dir)):
        folder = shown(config.results_dir)
        raise TorchpaceError(f"There are no results in {folder}/. `run` makes some.")
    entries = list(read_entries(config.results_dir))
    machines = read_histories(config.results_dir, entries)
    swept = list(swept_entries(config.results_dir, machines))
    if select and (every := [*entries, *(one.entry for one in swept)]):
        benchmarks = {entry.case.benchmark["name"]: entry.case.benchmark for entry in every}
        wanted = set(select(list(benchmarks.values())))
        entries = [entry for entry in entries if entry.case in wanted]
        swept = [one for one in swept if one.entry.case in wanted]
    if not (every := [*entries, *(one.entry for one in swept)]):
        raise TorchpaceError("None of these cases has a result. `torchpace run` measures them.")

    dates = {entry.commit: entry.header["date"] for entry in every}
    known = repo.existing(list(dates))
    lost = sorted(dates.keys() - known, key=dates.__getitem__)  # by a rebase, or a shallow clone
    labels = {commit: commit[:8] for commit in lost}
    labels |= {
        commit: repo.label(commit) for commit in (oldest_first(repo, known) if known else [])
    }

    def steps_of(commits: frozenset[str]) -> list[Step]:
        own = sorted(commits.intersection(known))
        return steps_to(repo, own, commits) if own else []

    return StoredResults(entries, swept, labels, machines, cache(steps_of))
