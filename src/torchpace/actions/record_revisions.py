"""The revisions of one `run`, in one environment: their order, their sides and their store."""

import logging
from collections.abc import Iterable, Sequence

from .._util.errors import BuildError
from .._util.text import plural
from ..engine.interfaces import SideSpec
from ..envs.matrix import MatrixEntry
from ..history.asv_files import stored_prefixes, with_stored_versions
from ..history.store import open_store
from ..plan.environment_choice import unmeasured_change
from ..plan.project import Project
from ..protocol.cases import Benchmark
from ..vcs.git import commits_in, oldest_first

logger = logging.getLogger(__name__)


class Revisions:
    def __init__(self, project: Project, entry: MatrixEntry, ranges: Sequence[str]) -> None:
        self.project, self.entry, repo = project, entry, project.repo
        folder = project.config.results_dir
        self.store = store = open_store(folder, repo, entry, project.runner.executor.machines())
        prefixes = [p for name in store.machines for p in stored_prefixes(folder, name, entry.name)]
        self.stored = set(filter(store.has, repo.existing(prefixes)))
        wanted = commits_in(repo, ranges, project.heads(), self.stored)
        self.order = oldest_first(repo, [*wanted, *self.stored]) if wanted else []
        self.known = set(self.order)
        self.wanted = sorted(wanted, key=self.order.index)
        self.broken: set[str] = set()
        """Commits that can't be installed."""
        self.before_this_cpu = self._up_to_other_cpu()
        if wanted:
            self._warn_of_the_environment()

    @property
    def usable(self) -> list[str]:
        return [commit for commit in self.wanted if commit not in self.broken]

    def side(self, commit: str) -> SideSpec:
        return self.project.side(self.entry, self.project.revision(commit))

    def sides(self, commits: Iterable[str]) -> dict[str, SideSpec]:
        """Of those that can be installed."""
        sides = {}
        for commit in (commit for commit in commits if commit not in self.broken):
            side = self.side(commit)
            try:
                self.project.runner.install(side)
                sides[commit] = side
            except BuildError as error:
                self.broken.add(commit)
                logger.warning(str(error))
        return sides

    def discover(self) -> list[Benchmark]:
        """With the newest revision that can import the suite."""
        problem = BuildError("No revision could be installed, so nothing was measured.")
        for commit in reversed(self.wanted):
            for side in self.sides([commit]).values():
                try:
                    found = self.project.runner.discover(side)
                    return with_stored_versions(self.store.results_dir, found)
                except BuildError as error:
                    problem = error
        raise problem

    def are_of_torch(self) -> bool:
        """Whether they are releases, and may differ in torch. Ask after `discover`."""
        (side,) = self.sides(self.usable[-1:]).values()
        has_torch = "torch" in self.project.runner.install(side).packages
        return has_torch and self.project.config.release_list is not None

    def _warn_of_the_environment(self) -> None:
        ends = (self.project.revision(commit) for commit in (self.wanted[0], self.wanted[-1]))
        if unmeasured := unmeasured_change(self.entry, *ends):
            logger.warning(f"Note: {unmeasured}.")
        if self.entry.interpreter is None:
            return
        # An existing environment keeps its name when something is upgraded in it.
        packages = self.entry.interpreter.packages
        if older := [c for c in self.stored if self.store.has_other_packages(c, packages)]:
            logger.warning(
                "The environment's packages have changed since it measured "
                f"{plural(len(older), 'revision')}. Paired ratios hold, but raw times can't be "
                "compared with those; --force measures them again."
            )

    def _up_to_other_cpu(self) -> list[str]:
        """The stored revisions, up to the last that another CPU measured under this name."""
        models = self.project.runner.executor.cpu_models()
        stored = [commit for commit in self.order if commit in self.stored]
        other = [commit for commit in stored if self.store.has_other_cpu(commit, models)]
        if set(other) & {*self.wanted, *stored[-1:]}:
            logger.warning(
                f"Another model of CPU measured {plural(len(other), 'revision')} under this "
                "machine's name. Each step holds for the CPU that measured it. For a history of "
                "this CPU alone, set TORCHPACE_MACHINE to another name."
            )
        return stored[: stored.index(other[-1]) + 1] if other else []
