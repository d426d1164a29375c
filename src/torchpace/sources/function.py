"""One Python function of the calling process, which is pickled into a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..processes.side import Workers, WorkerSide
from ..processes.target import AdapterSpec, Target
from ..protocol.cases import Benchmark
from ..worker.adapters import function as adapter
from ..worker.patches import Fingerprints, patches_for
from .in_workers import WorkerSource


@dataclass(frozen=True)
class FunctionSource(WorkerSource):
    name: str
    folder: Path

    def save(self, function: Callable[[], object], imported: Fingerprints) -> None:
        """`imported` is what a worker has without any patch."""
        adapter.save(function, self.name, self.folder, list(patches_for(imported)))

    def open(self, target: Target) -> Workers:
        return Workers(target, AdapterSpec("function", self.folder))

    def discover(self, side: WorkerSide) -> list[Benchmark]:
        return [adapter.benchmark(self.name)]
