"""Where cases are measured: on this machine, or through the same interface on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ..protocol.cases import Case
from .hardware import cpu_model, hardware_facts
from .servers import RestartPolicy
from .sides import Side
from .stopping import StoppingRule
from .target import Source, TargetSpec

T = TypeVar("T")
Machine = dict[str, Any]
"""What describes a machine in stored results. Its name is under `machine`."""
Work = Callable[[Case, Sequence[Side], StoppingRule, RestartPolicy], T]
"""A module's own function, so that it can be sent to another machine by name."""


@dataclass(frozen=True)
class Task:
    case: Case
    sides: Sequence[Side]
    stopping: StoppingRule
    home: str | None = None
    """The machine that has the case's history, and should get it if it is there."""

    @property
    def parts(self) -> list[Side]:
        return [side.part_for(self.case) for side in self.sides]


@dataclass(frozen=True)
class TaskResult(Generic[T]):
    value: T
    machine: str
    environments: list[dict[str, Any]]
    """For each side, its packages and the hardware of the machine."""


class Executor(Protocol):
    def machines(self) -> dict[str, Machine]:
        """Each machine that has taken part or may, by name."""

    def cpu_models(self) -> dict[str, str | None]:
        """What each of those has now."""

    def open(self, spec: TargetSpec, source: Source) -> Side: ...

    def start(self, sides: Sequence[Side]) -> None:
        """Have them import their source side by side, which is quicker than one by one."""

    def perform(
        self, work: Work[T], tasks: Sequence[Task], starting: Callable[[Case], None]
    ) -> Iterator[tuple[Task, TaskResult[T]]]:
        """Each task once, in any order. All sides of a task run on one machine."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.restarts = RestartPolicy()

    def machines(self) -> dict[str, Machine]:
        return {self.machine["machine"]: self.machine}

    def cpu_models(self) -> dict[str, str | None]:
        return {self.machine["machine"]: cpu_model()}

    def open(self, spec: TargetSpec, source: Source) -> Side:
        return Side(spec.build(), source)

    def start(self, sides: Sequence[Side]) -> None:
        self.restarts.restart([pool for side in sides for pool in side.first_pools()])

    def perform(
        self, work: Work[T], tasks: Sequence[Task], starting: Callable[[Case], None]
    ) -> Iterator[tuple[Task, TaskResult[T]]]:
        hardware = hardware_facts()
        for task in tasks:
            starting(task.case)
            value = work(task.case, task.parts, task.stopping, self.restarts)
            environments = [{**hardware, "packages": side.target.packages} for side in task.sides]
            yield task, TaskResult(value, self.machine["machine"], environments)

    def close(self) -> None:
        pass
