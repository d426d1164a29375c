"""Adding the results of another folder to this one. The other folder is only read."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv.results import get_filename

from .._util.errors import TorchpaceError
from ..protocol.cases import case_name
from .asv_files import (
    BenchmarkRow,
    Cell,
    Damaged,
    NewerFormat,
    checked_name,
    former_names,
    read_results,
    read_suite,
    result_paths,
    save_machine,
    save_suite,
)
from .side_files import Explanations, Notes, RevisionFiles, StoredSweep, environment_in, save_sweep

logger = logging.getLogger(__name__)


@dataclass
class Merger:
    results_dir: Path
    rename: str | None = None
    """The name under which to add the one machine of the folders."""
    added: int = 0
    left: list[str] = field(default_factory=list)
    """What could not be taken over, and why."""

    def check(self, folders: list[Path]) -> None:
        """Raises if the folders can't be merged, before anything is written."""
        known = _machines(self.results_dir)
        for folder in folders:
            if not (machines := self._machines_of(folder)):
                raise TorchpaceError(
                    f"{folder} holds no results. Name a folder that has MACHINE/machine.json."
                )
            read_suite(folder / "benchmarks.json")
            for name, machine in machines.items():
                if known.setdefault(name, machine) != machine:
                    raise TorchpaceError(
                        f"Two different machines are called {name!r}, one of them in {folder}. "
                        "Nothing was merged. Merge that folder by itself, with `--as NAME`."
                    )

    def add(self, folder: Path) -> None:
        own_path = self.results_dir / "benchmarks.json"
        own = read_suite(own_path) if own_path.exists() else {}
        theirs = read_suite(folder / "benchmarks.json")
        for name in sorted(own.keys() & theirs.keys()):
            if own[name].get("version") != theirs[name].get("version"):
                logger.warning(
                    f"{name} has other code in {folder}. Cases that it changes are not shown."
                )
        save_suite(self.results_dir, theirs | own)
        for machine in self._machines_of(folder).values():
            save_machine(self.results_dir, machine)
        kinds = (
            (result_paths(folder), self.add_results),
            (Explanations.paths(folder), self._add_explanations),
            (StoredSweep.paths(folder), self._add_sweep),
        )
        for paths, add in kinds:
            for path in paths:
                try:
                    add(path)
                except Damaged as damage:
                    self.left.append(f"{path}: it is damaged ({damage})")
                except NewerFormat:
                    self.left.append(f"{path}: it is in a newer format. Upgrade torchpace")

    def _machines_of(self, folder: Path) -> dict[str, dict[str, Any]]:
        machines = _machines(folder)
        if self.rename is None:
            return machines
        if len(machines) > 1:
            raise TorchpaceError(f"--as names one machine, and {folder} holds {len(machines)}.")
        renamed = (
            {**machine, "machine": checked_name(self.rename)} for machine in machines.values()
        )
        return {machine["machine"]: machine for machine in renamed}

    def add_results(self, path: Path) -> None:
        """Raises Damaged, also for its notes, without which a number is not taken."""
        theirs, notes_path = read_results(path), path.with_suffix(Notes.SUFFIX)
        try:
            their_notes = Notes.read(notes_path) if notes_path.exists() else Notes()
        except Damaged as damage:
            raise Damaged(f"in its notes: {damage}") from None
        theirs.header["params"]["machine"] = self.rename or path.parent.name
        with RevisionFiles(self.results_dir, theirs.header).edit() as (results, notes):
            taken = set()
            for name, row in theirs.rows.items():
                own = results.rows.setdefault(name, BenchmarkRow(**{**vars(row), "cells": {}}))
                fitting = row.current(own.version)
                for params, cell in row.cells.items():
                    case, present = case_name(name, params), own.cells.get(params)
                    if params not in fitting:
                        self.left.append(f"{path}: {case} was measured with other code")
                    elif present is None or (cell.measured and not present.measured):
                        own.put(params, cell)
                        taken.add(case)
                    elif _differs(cell, present):
                        self.left.append(f"{path}: {case} has another result here")
            notes.environment = their_notes.environment | notes.environment
            held = {case_name(n, params) for n, row in results.rows.items() for params in row.cells}
            for case, note in their_notes.cases.items():
                if case in taken or not (case in notes.cases or case in held):
                    notes.cases[case] = note
            for case in taken - their_notes.cases.keys():
                notes.cases.pop(case, None)
        self.added += len(taken)

    def _add_sweep(self, path: Path) -> None:
        sweep = StoredSweep.read(path)
        for header in sweep.headers:
            header["params"]["machine"] = self.rename or path.parent.name
        self.added += save_sweep(self.results_dir, sweep, replace=False)

    def _add_explanations(self, path: Path) -> None:
        folder = self.results_dir / (self.rename or path.parent.name)
        Explanations.read(path).save(folder, environment_in(path), replace=False)


def _differs(theirs: Cell, ours: Cell) -> bool:
    return theirs.measured and theirs.value != ours.value


def _machines(folder: Path) -> dict[str, dict[str, Any]]:
    machines = {}
    for path in folder.glob("*/machine.json"):
        try:
            machine = json.loads(path.read_bytes())
            del machine["version"]
            if machine["machine"] != path.parent.name:
                raise ValueError
        except (ValueError, LookupError, TypeError):
            raise TorchpaceError(
                f"{path} is damaged, or is not that of its folder. Restore it."
            ) from None
        machines[path.parent.name] = machine
    return machines


def rename_files_with_secrets(results_dir: Path) -> None:
    """Earlier releases put an environment's secrets into the names of its files.

    Their results go into the files with the present names, so that each series goes on.
    """
    for machine_file in results_dir.glob("*/machine.json"):
        for old, new in former_names(machine_file.parent).items():
            _rename_environment(machine_file.parent, old, new)
    by_environment: dict[tuple[Path, str], list[Path]] = {}
    for path in StoredSweep.paths(results_dir):
        by_environment.setdefault((path.parent, environment_in(path)), []).append(path)
    for paths in by_environment.values():
        for path in paths:
            with suppress(Damaged, FileNotFoundError):
                sweep = StoredSweep.read(path)
                if environment_in(path) == sweep.environment:
                    break  # and so have the others
                save_sweep(results_dir, sweep, replace=False)
                path.unlink()


def _rename_environment(machine_dir: Path, old: str, new: str) -> None:
    ending = Path(get_filename("", "", old)).name
    for path in (path for path in sorted(machine_dir.iterdir()) if path.name[8:] == ending):
        merger = Merger(machine_dir.parent)
        with suppress(Damaged, FileNotFoundError):
            merger.add_results(path)
            if merger.left:
                logger.warning(
                    f"Two files have results of {path.name[:8]} in {new}. The one with a secret "
                    "in its name is kept. Remove it if you don't need it."
                )
            else:
                path.with_suffix(Notes.SUFFIX).unlink(missing_ok=True)
                path.unlink()
    for path in sorted(machine_dir.glob(f"*{Explanations.SUFFIX}")):
        if environment_in(path) == old:
            with suppress(Damaged, FileNotFoundError):
                Explanations.read(path).save(machine_dir, new, replace=False)
                path.unlink()
