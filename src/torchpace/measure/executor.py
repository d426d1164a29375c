"""Who measures: this machine. fleet/ has the same interface for a cluster."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..envs.revisions import MatrixEntry, RevisionInstaller
from ..protocol.cases import Case
from ..store.machine import this_machine
from ..vcs.git import GitRepo
from .gpus import gpu_facts
from .sampling import StoppingRule
from .sides import RestartPolicy, Side

T = TypeVar("T")
Work = Callable[[Case, Sequence[Side], StoppingRule, RestartPolicy], T]
"""A module's own function, so that it can be sent to another machine by name."""


@dataclass(frozen=True)
class Task:
    case: Case
    sides: Sequence[Side]
    plan: StoppingRule
    home: str | None = None
    """The machine that has the case's history, and should get it if it is there."""


@dataclass(frozen=True)
class Done(Generic[T]):
    value: T
    machine: str
    environments: list[dict[str, Any]]
    """For each side, its packages and the GPUs of the machine."""


@dataclass(frozen=True)
class Source:
    """A revision to install."""

    entry: MatrixEntry
    history: GitRepo
    commit: str
    label: str
    torch: str | None = None


class LocalExecutor:
    def __init__(self, conf: Any, suite: Path) -> None:
        self.conf, self.suite = conf, suite
        self.renewal = RestartPolicy(random.Random())

    def machines(self) -> dict[str, dict[str, Any]]:
        """asv's record of each machine that has taken part or may, by name."""
        machine = this_machine()
        return {machine["machine"]: machine}

    def side(self, source: Source) -> Side:
        revisions = RevisionInstaller(self.conf, source.entry, source.torch)
        return Side(source.label, revisions.install(source.history, source.commit), self.suite)

    def start(self, sides: Sequence[Side]) -> None:
        """Have them import the suite side by side, which is quicker than each when it is asked."""
        self.renewal.renew(sides)

    def perform(
        self, work: Work[T], tasks: Sequence[Task], starting: Callable[[Case], None]
    ) -> Iterator[tuple[Task, Done[T]]]:
        """Each task once, in any order. All sides of a task run on one machine."""
        (machine,), gpus = self.machines(), gpu_facts()
        for task in tasks:
            starting(task.case)
            value = work(task.case, task.sides, task.plan, self.renewal)
            packages = (side.installation.packages for side in task.sides)
            yield task, Done(value, machine, [{**gpus, "packages": own} for own in packages])

    def close(self) -> None:
        pass
