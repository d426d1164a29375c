"""Adding the results of another folder to this one. The other folder is only read."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv.results import get_filename
from pydantic import ValidationError

from .._util.errors import TorchpaceError
from ..protocol.cases import case_name
from ..stats.comparison import Report
from .asv_files import (
    BenchmarkRow,
    Cell,
    Damaged,
    ResultFile,
    checked_name,
    former_names,
    read_results,
    result_paths,
    save_machine,
    save_suite,
)
from .reading import read_suite
from .side_files import (
    EXPLAINED_SUFFIX,
    NOTES_SUFFIX,
    Notes,
    RevisionFiles,
    read_notes,
    read_side_file,
    read_sweep,
    save_explanations,
    save_sweep,
    sweep_path,
    sweep_paths,
)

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
        for path in result_paths(folder):
            try:
                self.add_file(path, read_results(path), read_notes(path))
            except Damaged as damage:
                self.left.append(f"{path}: it or its notes are damaged ({damage})")
        for path in sorted(folder.glob(f"*/*{EXPLAINED_SUFFIX}")):
            self._add_explanations(path)
        for path in sweep_paths(folder):
            self._add_sweep(path)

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

    def add_file(self, path: Path, theirs: ResultFile, their_notes: Notes) -> None:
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
        try:
            sweep = read_sweep(path)
        except Damaged as damage:
            self.left.append(f"{path}: it is damaged ({damage})")
        else:
            for header in sweep.headers:
                header["params"]["machine"] = self.rename or path.parent.name
            self.added += save_sweep(self.results_dir, sweep, replace=False)

    def _add_explanations(self, path: Path) -> None:
        try:
            report = Report.model_validate_json(path.read_bytes())
        except ValidationError:
            self.left.append(f"{path}: it is damaged, or in a newer format")
        else:
            folder = self.results_dir / (self.rename or path.parent.name)
            environment = path.stem.split("-", 2)[-1]
            save_explanations(folder, environment, report, replace=False)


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
    """Their results go into the files with the present names, so that each series goes on."""
    for machine_file in results_dir.glob("*/machine.json"):
        for old, new in former_names(machine_file.parent).items():
            _rename_environment(machine_file.parent, old, new)
    by_environment: dict[tuple[Path, str], list[Path]] = {}
    for path in sweep_paths(results_dir):
        by_environment.setdefault((path.parent, path.stem.split("-", 2)[-1]), []).append(path)
    for paths in by_environment.values():
        for path in paths:
            with suppress(Damaged, FileNotFoundError):
                sweep = read_sweep(path)
                if path.name == sweep_path(results_dir, sweep).name:
                    break  # and so have the others
                save_sweep(results_dir, sweep, replace=False)
                path.unlink()


def _rename_environment(machine_dir: Path, old: str, new: str) -> None:
    ending = Path(get_filename("", "", old)).name
    for path in (path for path in sorted(machine_dir.iterdir()) if path.name[8:] == ending):
        merger = Merger(machine_dir.parent)
        with suppress(Damaged, FileNotFoundError):
            merger.add_file(path, read_results(path), read_notes(path))
            if merger.left:
                logger.warning(
                    f"Two files have results of {path.name[:8]} in {new}. The one with a secret "
                    "in its name is kept. Remove it if you don't need it."
                )
            else:
                path.with_suffix(NOTES_SUFFIX).unlink(missing_ok=True)
                path.unlink()
    for path in sorted(machine_dir.glob(f"*{EXPLAINED_SUFFIX}")):
        if path.stem.split("-", 2)[-1] == old:
            with suppress(Damaged, FileNotFoundError):
                report = read_side_file(path, Report)
                save_explanations(machine_dir, new, report, replace=False)
                path.unlink()
