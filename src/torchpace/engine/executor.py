"""Where jobs are done: on this machine, or through the same interface on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ..machine.hardware import Machine, cpu_model, hardware_facts
from ..processes.side import Processes, Side
from .interfaces import Context, Job, SideSpec, Work

T = TypeVar("T")

MIN_OPEN = 6
"""Sides that stay open, as the next job will want some of them again."""


@dataclass(frozen=True)
class Done(Generic[T]):
    value: T
    machine: str
    environments: list[dict[str, Any]]
    """For each side, its packages and the hardware of the machine."""


class Executor(Protocol):
    def machines(self) -> dict[str, Machine]:
        """Each machine that has taken part or may, by name."""

    def cpu_models(self) -> dict[str, str | None]:
        """What each of those has now."""

    def perform(
        self, work: Work[T], jobs: Sequence[Job], starting: Callable[[Job], None]
    ) -> Iterator[tuple[Job, Done[T]]]:
        """Each job once, in any order. All sides of a job run on one machine."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.context = machine, Context()
        self._open: dict[str, tuple[ExitStack, list[Processes]]] = {}
        """By the key of a side, for each of its sources. The most recently used comes last."""
        self._limit = MIN_OPEN

    def machines(self) -> dict[str, Machine]:
        return {self.machine["machine"]: self.machine}

    def cpu_models(self) -> dict[str, str | None]:
        return {self.machine["machine"]: cpu_model()}

    def perform(
        self, work: Work[T], jobs: Sequence[Job], starting: Callable[[Job], None]
    ) -> Iterator[tuple[Job, Done[T]]]:
        for job in jobs:
            starting(job)
            yield job, self.do(work, job)

    def do(self, work: Work[T], job: Job) -> Done[T]:
        self._make_room({spec.key for spec in job.sides})
        sides = [
            Side(s.label, self._processes(s)[job.source], s.params, s.sources[job.source])
            for s in job.sides
        ]
        value, hardware = work(job, sides, self.context), hardware_facts()
        environments = [{**hardware, "packages": side.target.packages} for side in sides]
        return Done(value, self.machine["machine"], environments)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()

    def _make_room(self, keys: set[str]) -> None:
        """A side that has no fork server is quick to open again."""
        self._limit = max(self._limit, len(keys))
        idle = [key for key in self._open if key not in keys]
        idle.sort(key=lambda key: any(one.has_servers for one in self._open[key][1]))
        for key in idle[: max(0, len(idle) + len(keys) - self._limit)]:
            self._open.pop(key)[0].close()

    def _processes(self, spec: SideSpec) -> list[Processes]:
        if not (opened := self._open.pop(spec.key, None)):
            with ExitStack() as stack:
                target = stack.enter_context(closing(spec.environment.build()))
                own = [stack.enter_context(closing(one.open(target))) for one in spec.sources]
                opened = stack.pop_all(), own
        self._open[spec.key] = opened
        return opened[1]
