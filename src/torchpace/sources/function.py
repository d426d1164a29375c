"""One Python function of the calling process, which is pickled into a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..processes.side import Workers, WorkerSide
from ..processes.target import AdapterSpec, Target
from ..protocol.cases import Benchmark
from ..worker.adapters import function as adapter
from .in_workers import WorkerSource


@dataclass(frozen=True)
class FunctionSource(WorkerSource):
    name: str
    folder: Path

    def save(self, function: Callable[[], object]) -> None:
        adapter.save(function, self.name, self.folder)

    def open(self, target: Target) -> Workers:
        return Workers(target, AdapterSpec("function", self.folder))

    def discover(self, side: WorkerSide) -> list[Benchmark]:
        return [adapter.benchmark(self.name)]
