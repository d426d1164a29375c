"""asv asks questions about a new machine, and exits if nobody is there to answer."""

from pathlib import Path
from typing import Any

import asv.commands.find
import asv.commands.run
from asv.machine import Machine

from ..history.asv_files import save_machine, this_machine


class UnattendedMachine(Machine):
    @classmethod
    def load(cls, machine_name: str | None = None, _path: str | None = None, **_: Any) -> Any:
        machine = cls()
        machine.__dict__.update(this_machine(machine_name, _path))
        return machine

    def save(self, results_dir: str) -> None:
        save_machine(Path(results_dir), dict(vars(self)))


def install() -> None:
    asv.commands.run.Machine = asv.commands.find.Machine = UnattendedMachine
