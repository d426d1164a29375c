"""Installing one revision of a history, ready for benchmarks to run in."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._util.errors import BuildError, describe_os_error
from ..config.settings import folder_of, settings_of
from ..vcs.git import GitError, GitRepo
from .cache import Lease
from .environments import Environments, pins_of, versions_of
from .installer import find_python
from .layers import ProjectLayerBuilder
from .projects import read_manifest
from .variables import data_variables, harness_variables, steady_variables

ENVIRONMENT_TYPE = "torchpace"


@dataclass(frozen=True)
class Installation:
    commit: str
    source: str
    """The commit, and any uncommitted edits."""
    variables: Mapping[str, str]
    packages: Mapping[str, str]
    leases: Sequence[Lease]
    """The virtualenv to run in comes first, and the one with the dependencies last."""

    @property
    def prefix(self) -> Path:
        return self.leases[0].path

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    def environ(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        folders = [str(lease.path / "bin") for lease in self.leases]
        path = os.pathsep.join([*folders, base.get("PATH", os.defpath)])
        return {**base, **self.variables, "PATH": path, "ASV_COMMIT": self.commit}

    def close(self) -> None:
        for lease in self.leases:
            lease.close()


@dataclass(frozen=True)
class MatrixEntry:
    """One of the environments that asv's `pythons` and `matrix` describe."""

    name: str
    python: str
    requirements: Mapping[str, str]
    variables: Mapping[str, str]
    build_variables: Mapping[str, str]


class RevisionInstaller:
    def __init__(self, conf: Any, entry: MatrixEntry, torch: str | None = None) -> None:
        """`torch` is a version to install whatever the revisions ask for."""
        self.conf = conf
        self.entry = entry
        self.settings = settings_of(conf)
        python = find_python(entry.python)
        self.environments = Environments(self.settings, python, conf.install_timeout, torch)
        self._matrix = [_requirement(*item) for item in entry.requirements.items()]
        self._asv_variables = {
            "ASV": "true",
            "ASV_PROJECT": conf.project,
            "ASV_ENV_NAME": entry.name,
            "ASV_ENV_TYPE": conf.environment_type or ENVIRONMENT_TYPE,
        }

    def install(self, history: GitRepo, commit: str) -> Installation:
        label = history.label(commit)
        label += f" with torch {self.environments.torch}" if self.environments.torch else ""
        try:
            leases = self._leases(history, commit, label)
            variables = self._variables(leases[0].path, leases[-1].path)
        except (BuildError, GitError) as error:
            raise BuildError(f"Can't install {label}: {error}") from None
        except OSError as error:
            raise BuildError(f"Can't install {label}. {describe_os_error(error)}") from None
        packages = versions_of(pins_of(leases[-1].path))
        return Installation(commit, commit + history.state, variables, packages, leases)

    def _leases(self, history: GitRepo, commit: str, label: str) -> list[Lease]:
        project = read_manifest(history, commit, posixpath.normpath(f"./{self.conf.repo_subdir}"))
        if not project.has_code:
            return [self.environments.obtain([*self._matrix, *project.requirements], label)]
        variables = {**self.entry.build_variables, **self._asv_variables}
        layers = ProjectLayerBuilder(self.conf, self.environments, self._matrix, variables)
        return layers.obtain(history, commit, project, label)

    def _variables(self, prefix: Path, shared: Path) -> dict[str, str]:
        threads = self.entry.variables.get("TORCHPACE_THREADS", "1")
        opted_in = self.conf.environment_type == ENVIRONMENT_TYPE
        return {
            **(steady_variables(threads) if opted_in else {}),
            **data_variables(self.settings),
            **self.entry.variables,
            **harness_variables(self.settings.cache_path, shared),
            **self._asv_variables,
            "ASV_CONF_DIR": str(folder_of(self.conf)),
            "ASV_ENV_DIR": str(prefix),
        }


def _requirement(name: str, version: str) -> str:
    name, version = name.removeprefix("pip+"), str(version)
    return f"{name}=={version}" if version[:1].isdigit() else f"{name} {version}".strip()
