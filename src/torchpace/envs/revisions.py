"""Targets in cached virtualenvs, which hold one revision and what it asks for."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from .._util.errors import BuildError, TorchpaceError, describe_os_error
from ..config import CONDA_TYPES, Config
from ..measure.target import Target
from ..protocol import env_vars
from ..vcs.git import GitError, NamedCommit
from . import conda
from .benchmark_variables import asv_variables, benchmark_variables, is_opted_in
from .cache import Lease, closed_on_error
from .conda import CondaPlan, conda_plan
from .distributions import installed_versions, site_of
from .interpreters import find_interpreter, find_python
from .manifest import REQUIREMENTS
from .matrix import MatrixEntry
from .overrides import Overrides, require_imported
from .project_env import OWN, ProjectEnvBuilder
from .requirements import Requirements, parsed
from .virtualenvs import Environments


@dataclass(frozen=True)
class RevisionSpec:
    config: Config
    entry: MatrixEntry
    revision: NamedCommit
    overrides: Overrides = field(default_factory=Overrides)

    def build(self) -> Target:
        name, package = self.revision.repo.label(self.revision.commit), self.overrides.package
        name += f" with {package.name} {package.version}" if package else ""
        try:
            with closed_on_error() as hold:
                return self._target(name, hold)
        except (BuildError, GitError) as error:
            raise BuildError(f"Can't install {name}: {error}") from None
        except OSError as error:
            raise BuildError(f"Can't install {name}. {describe_os_error(error)}") from None

    def _target(self, name: str, hold: Callable[[Lease], Lease]) -> Target:
        config, repo, commit = self.config, self.revision.repo, self.revision.commit
        folder = os.path.normpath(f"./{config.repo_subdir}")
        folder = "" if folder == "." else folder
        if not (names := repo.files(commit, folder)):
            raise BuildError(f'it has no files in {folder or "its root"}. Check "repo_subdir".')
        plan = conda_plan(config, self.entry, self.revision, folder, names)
        conda_leases = [hold(conda.obtain(config, plan.needs, name))] if plan else []
        try:
            base = find_interpreter(str(conda_leases[0].path)) if conda_leases else None
        except TorchpaceError as error:
            raise BuildError(f"its conda environment has no Python that will do. {error}") from None
        python = str(base.python) if base else find_python(self.entry.python)
        environments = Environments(config, python, self.overrides, base)
        leases = list(map(hold, self._leases(environments, plan, name, folder, names)))
        own, shared = leases[0].path, leases[-1].path
        variables = benchmark_variables(config, self.entry.name, self.entry.variables, shared)
        places = {"repo": repo.path, "suite": config.benchmark_dir}
        variables[env_vars.IMPORTS] = json.dumps({k: str(v.resolve()) for k, v in places.items()})
        variables |= {"ASV_ENV_DIR": str(own), "ASV_COMMIT": commit}
        sites = [site_of(lease.path) for lease in leases]
        packages = installed_versions(sites)
        if (own / OWN).exists():
            packages.pop((own / OWN).read_text(), None)
        target = Target(
            self.revision.label,
            own / "bin" / "python",
            {**base.variables, **variables} if base else variables,
            [lease.path / "bin" for lease in [*leases, *conda_leases]],
            {**base.packages, **packages} if base else packages,
            commit,
            commit + repo.state,
            [*leases, *conda_leases],
            is_opted_in(config),
            [*sites, *(base.sites if base else [])],
        )
        if package := environments.overrides.package:
            require_imported(target, package, shared, shared)
        return target

    def _leases(
        self,
        environments: Environments,
        plan: CondaPlan | None,
        name: str,
        folder: str,
        names: list[str],
    ) -> list[Lease]:
        """The virtualenv to run in comes first, and the one with the dependencies last."""
        config = self.config
        matrix = [
            _requirement(package, version)
            for package, version in self.entry.requirements.items()
            if package.startswith("pip+") or config.environment_type not in CONDA_TYPES
        ]
        if names == [REQUIREMENTS] and not plan:  # as in a history of releases
            lines = (self.revision.read(folder, REQUIREMENTS) or "").splitlines()
            if all(map(parsed, lines)):
                return [environments.obtain(Requirements(requirements=[*matrix, *lines]), name)]
        variables = {**self.entry.build_variables, **asv_variables(config, self.entry.name)}
        for_pip = (plan.for_pip, plan.folder) if plan else ((), "")
        builder = ProjectEnvBuilder(config, environments, matrix, variables, *for_pip)
        return builder.obtain(self.revision, name)


def _requirement(name: str, version: str) -> str:
    name, version = name.removeprefix("pip+"), str(version)
    return f"{name}=={version}" if version[:1].isdigit() else f"{name} {version}".strip()
