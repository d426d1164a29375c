"""The tests of a pytest suite that use the `benchmark` fixture or marker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from .._util.errors import BuildError, TorchpaceError
from ..config import Config
from ..processes.failures import CaseError
from ..processes.fork_server import IMPORT_TIMEOUT
from ..processes.sandboxed import PytestWorkers
from ..processes.side import WorkerSide
from ..processes.target import Target
from ..protocol.cases import Benchmark
from ..vcs.git import NamedCommit
from .in_workers import WorkerSource
from .project_folder import ProjectFolder


@dataclass(frozen=True)
class PytestSuite(WorkerSource):
    words: Sequence[str]
    """pytest's arguments."""
    folder: ProjectFolder
    as_module: bool = False
    """Whether pytest is started with `python -m`, which puts its folder on the path."""

    def open(self, target: Target) -> PytestWorkers:
        return PytestWorkers(self.folder.place_for(target, "pytest"), self.words, self.as_module)

    def discover(self, side: WorkerSide) -> list[Benchmark]:
        try:
            reply = cast(PytestWorkers, side.processes).ask_watched("discover", IMPORT_TIMEOUT)
        except CaseError as error:
            raise BuildError(f"No tests were collected with {side.label}: {error.reason}") from None
        if not reply["benchmarks"]:
            raise TorchpaceError(
                "None of the selected tests uses the `benchmark` fixture or marker. To time the "
                "whole of pytest, run it through a shell: -- sh -c 'pytest ...'."
            )
        return list(reply["benchmarks"])


def find(config: Config, revision: NamedCommit | None) -> list[PytestSuite]:
    words, folder = config.settings.pytest, ProjectFolder(config, revision, config.folder)
    return [] if words is None else [PytestSuite(words, folder)]
