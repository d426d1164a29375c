"""The files that a command or a pytest suite sees: the user's folder, with a revision's code."""

import filecmp
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from .._util.errors import TorchpaceError
from ..config import Config
from ..envs.checkouts import check_out
from ..envs.matrix import THREADS
from ..envs.virtualenvs import Environments
from ..processes.sandbox_place import Place
from ..processes.target import Target
from ..protocol import env_vars
from ..protocol.harness import visible_gpu
from ..sandbox.project_files import ProjectFiles
from ..vcs.git import NamedCommit
from ..vcs.worktree import tracked_files


@dataclass(frozen=True)
class ProjectFolder:
    config: Config
    revision: NamedCommit | None
    start: Path
    """Where the program starts."""

    def place_for(self, target: Target, subject: str) -> Place:
        with ExitStack() as leases:
            files = self._files(target, leases)
            _refuse_shared_code(files, target.label)
            return Place(self._as_the_user_runs_it(target), files, leases, subject)

    def _as_the_user_runs_it(self, target: Target) -> Target:
        """A suite of asv's gets one thread unless a setting says otherwise; a program doesn't."""
        settings, variables = self.config.settings, dict(target.variables)
        if "threads" not in settings.model_fields_set:
            variables = {name: value for name, value in variables.items() if name not in THREADS}
        if "gpu" in settings.model_fields_set:
            variables["CUDA_VISIBLE_DEVICES"] = visible_gpu(settings.gpu) or ""
            variables.pop(env_vars.GPU, None)
        return replace(target, variables=variables)

    def _files(self, target: Target, leases: ExitStack) -> ProjectFiles:
        config, revision, start = self.config, self.revision, self.start.resolve()
        root = config.repo_path.resolve()
        is_local = (root / ".git").exists() and not config.release_list
        within = is_local and start.is_relative_to(root)
        files = partial(
            ProjectFiles,
            read_only=config.settings.read_only,
            writable=config.settings.writable,
            cache=config.cache_dir.resolve(),
        )
        if revision is None or config.release_list:
            project = root if within else start
            return files(project, start.relative_to(project))
        if not (checkout := target.variables.get(env_vars.CHECKOUT)):
            lease = check_out(Environments(config, sys.executable), revision)
            checkout = os.path.realpath(leases.enter_context(closing(lease)).path / "project")
        folder = start.relative_to(root) if within else Path(config.repo_subdir)
        project, tracked = (root, tracked_files(root)) if is_local else (Path(checkout), [])
        _make_newer_than_any_build(Path(checkout), tracked)
        tracked += _hiding_a_module(project, Path(checkout))
        return files(project, folder, Path(checkout), tracked, revision.lacks)


def _refuse_shared_code(files: ProjectFiles, label: str) -> None:
    """A writable place is the real one on both sides, so it can't hold what differs."""
    for place in filter(files.is_inside, files.writable):
        remedy = "Name a folder for outputs, which git doesn't track."
        if place == files.project:
            raise TorchpaceError(
                f"--writable: both sides would run the project's own files. {remedy}"
            )
        inner = place.relative_to(files.project)
        names = [name for name in files.tracked if Path(name).is_relative_to(inner)]
        _, *differing = filecmp.cmpfiles(files.layers[0], files.project, names, shallow=False)
        for name in chain(*differing):
            raise TorchpaceError(f"--writable: {label} would not get its own {name}. {remedy}")


def _make_newer_than_any_build(checkout: Path, names: Sequence[str]) -> None:
    """Or `make` would keep what the user has built. Python's files keep their bytecode."""
    for name in (name for name in names if not name.endswith(".py")):
        with suppress(OSError):
            os.utime(checkout / name, follow_symlinks=False)


def _hiding_a_module(project: Path, checkout: Path) -> list[str]:
    """A new package would be imported in place of the revision's module that it has replaced."""
    modules = (path.relative_to(checkout) for path in checkout.rglob("*.py"))
    gone = (module for module in modules if not (project / module).exists())
    return [str(module.with_suffix("") / "__init__.py") for module in gone]
