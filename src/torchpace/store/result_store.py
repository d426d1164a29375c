"""The stored results of the machines that share a run's cases."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..measure.executor import Machine
from ..protocol.cases import Case
from .machine import save_machine
from .machine_results import MachineResults, Stored


class ResultStore:
    def __init__(
        self,
        results_dir: Path,
        machines: Mapping[str, Machine],
        header_of: Callable[[Machine, str], dict[str, Any]],
    ) -> None:
        """`machines` may grow, as workers join."""
        self.results_dir, self.machines = results_dir, machines
        self._header_of = header_of
        self._by_machine: dict[str, MachineResults] = {}
        self._described: set[str] = set()

    def has(self, commit: str) -> bool:
        return any(self._of(name).has(commit) for name in self.machines)

    def get(self, commit: str, case: Case) -> Stored:
        """A number before a skip, and that before a failure."""
        found = (self._of(name).get(commit, case) for name in self.machines)
        return max(found, key=lambda one: (one.measured, one.done, one.note is not None))

    def has_other_packages(self, commit: str, packages: Mapping[str, str]) -> bool:
        stored = (self._of(name).packages(commit) for name in self.machines)
        return any(one and one != packages for one in stored)

    def has_other_cpu(self, commit: str, models: Mapping[str, str | None]) -> bool:
        """`models` are by machine. One that isn't known is taken to be the same."""
        return any(self._of(name).cpu_models(commit) - {None, now} for name, now in models.items())

    def home(self, commit: str, case: Case) -> str | None:
        """The machine that measured it."""
        return next((n for n in self.machines if self._of(n).get(commit, case).measured), None)

    def header(self, name: str, commit: str) -> dict[str, Any]:
        return self._header_of(self.machines[name], commit)

    def for_writing(self, name: str) -> MachineResults:
        if name not in self._described:
            save_machine(self.results_dir, self.machines[name])
            self._described.add(name)
        return self._of(name)

    def _of(self, name: str) -> MachineResults:
        if name not in self._by_machine:
            header_of = partial(self._header_of, self.machines[name])
            self._by_machine[name] = MachineResults(self.results_dir, header_of)
        return self._by_machine[name]
