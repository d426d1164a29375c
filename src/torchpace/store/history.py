"""A results folder by machine and environment, small enough to hold a long history in memory."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..analysis.history import CaseHistory, RawValue
from ..analysis.measurements import GpuRecord, Status
from ..protocol.cases import HIGHER_IS_BETTER, Case
from .asv_format import Cell
from .entries import Entry, read_entries
from .machine_results import Stored, add_levels
from .notes import AmongModes
from .sweeps import StoredSweep, read_sweeps

NO_REASON = "asv stores no reason; `asv run --show-stderr` prints it"
TOO_LOW = "too low: the freeing of the last step's gradients was counted against this one"
ONE_CALL = "a single call, as `asv run --quick` makes"


class State(NamedTuple):
    status: Status
    reason: str | None
    notes: tuple[str, ...]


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


@dataclass
class MachineHistory:
    machine: str
    environment: str
    dates: dict[str, int] = field(default_factory=dict)
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    """By commit: the machine, and what was installed."""
    cases: dict[str, StoredCase] = field(default_factory=dict)
    """By the case's name."""
    sweeps: list[StoredSweep] = field(default_factory=list)


def read_histories(results_dir: Path) -> list[MachineHistory]:
    machines: dict[tuple[str, str], MachineHistory] = {}
    # One object for each distinct state and commit, of which there may be a million mentions.
    states: dict[State, State] = {}
    header = None
    for entry in read_entries(results_dir):
        if entry.header is not header:
            header, key = entry.header, (entry.machine, entry.environment)
            machine = machines.setdefault(key, MachineHistory(*key))
            commit = sys.intern(entry.commit)
            machine.dates[commit], machine.facts[commit] = (
                header["date"],
                _facts(header, entry.facts),
            )
        name, cell, note = entry.case.name, entry.stored.cell, entry.stored.note
        if (stored := machine.cases.get(name)) is None:
            stored = machine.cases[name] = StoredCase(entry.case)
        if note and HIGHER_IS_BETTER not in stored.case.benchmark:
            stored.case = stored.case.with_direction(note.higher_is_better)
        state = _state(entry)
        stored.states[commit] = states.setdefault(state, state)
        if state.status == "ok" and cell and cell.value is not None:
            stored.history.raw_values[commit] = raw_value(entry.case, entry.stored)
            stored.batch = (note and note.batch) or stored.batch
            if note and note.modes:
                stored.among_modes[commit] = note.modes
            if note and note.gpu:
                stored.on_gpu[commit] = note.gpu, note.gpu_seconds
            if note and cell.counts:
                add_levels(stored.history, note)
            if paired := entry.stored.paired:
                for other in paired.output_differs:
                    stored.history.output_differs.add(frozenset((commit, other)))
    for sweep in read_sweeps(results_dir):
        key = sweep.machine, sweep.environment
        machine = machines.setdefault(key, MachineHistory(*key))
        machine.sweeps.append(sweep)
        for own, environment in zip(sweep.headers, sweep.environments, strict=True):
            machine.dates[own["commit_hash"]] = own["date"]
            machine.facts.setdefault(own["commit_hash"], _facts(own, environment))
    for machine in machines.values():
        for stored in machine.cases.values():
            stored.history.restore_links()
    return list(machines.values())


def raw_value(case: Case, stored: Stored) -> RawValue:
    cell, paired, scale = stored.cell, stored.paired, stored.scale(case)
    assert cell and cell.value is not None
    rotation = paired.rotation if paired else None
    return RawValue(cell.value, _spread(cell), rotation, scale and sys.intern(scale))


def _state(entry: Entry) -> State:
    cell, note = entry.stored.cell, entry.stored.note
    if cell is None:
        return State("skipped", note.reason if note else None, ())
    if cell.value is None:
        return State("failed", (note.reason if note else None) or NO_REASON, ())
    if not math.isfinite(cell.value):
        return State("failed", "the benchmark returned an infinite number", ())
    notes = tuple(note.notes) if note else ()
    notes += (TOO_LOW,) * entry.stored.lacks_gradients(entry.case)
    return State("ok", None, notes if cell.counts else (*notes, ONE_CALL))


def _spread(cell: Cell) -> float | None:
    if cell.stats is None:
        return None
    for names in (("ci_99_a", "ci_99_b"), ("q_25", "q_75")):  # few samples give no 99% interval
        low, high = cell.stats.get(names[0], 0), cell.stats.get(names[1], 0)
        if 0 < low <= high < math.inf:
            return math.log(high / low) / 2
    return 0.0


def _facts(header: dict[str, Any], environment: dict[str, Any]) -> dict[str, str]:
    noted = dict(environment)
    packages = noted.pop("packages", {})
    facts: dict[str, Any] = {**header["params"], **header.get("env_vars", {}), **noted, **packages}
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in facts.items()
        if value not in (None, "", [])
    }
