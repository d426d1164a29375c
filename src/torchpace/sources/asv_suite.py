"""The benchmarks in asv's `benchmark_dir`."""

from dataclasses import dataclass
from pathlib import Path

from .._util.errors import BuildError
from ..config import Config
from ..processes.failures import CaseError
from ..processes.side import Workers, WorkerSide
from ..processes.target import AdapterSpec, LaunchMethod, Target
from ..protocol.cases import Benchmark
from ..vcs.git import NamedCommit
from .in_workers import WorkerSource


@dataclass(frozen=True)
class AsvSuite(WorkerSource):
    folder: Path
    launch_method: LaunchMethod = "forkserver"

    def open(self, target: Target) -> Workers:
        return Workers(target, AdapterSpec("asv_suite", self.folder, self.launch_method))

    def discover(self, side: WorkerSide) -> list[Benchmark]:
        try:
            return list(side.processes.ask_once("discover")["benchmarks"])
        except CaseError as error:
            name = self.folder.name
            where = [line.strip() for line in error.output.splitlines() if f"/{name}/" in line]
            raise BuildError(
                f"The suite in {name}/ can't be imported with {side.label}: "
                f"{error.reason}{f' ({where[-1]})' if where else ''}"
            ) from None


def find(config: Config, revision: NamedCommit | None) -> list[AsvSuite]:
    is_there = (config.benchmark_dir / "__init__.py").is_file()
    return [AsvSuite(config.benchmark_dir, config.launch_method)] if is_there else []
