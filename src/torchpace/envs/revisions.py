"""Targets in cached virtualenvs, which hold one revision and what it asks for."""

import json
import posixpath
from dataclasses import dataclass

from .._util.errors import BuildError, describe_os_error
from ..config import Config
from ..measure.target import Target
from ..vcs.git import GitError, NamedCommit
from .cache import Lease
from .environments import Environments, pins_of, versions_of
from .installer import find_python
from .layers import ProjectLayerBuilder
from .manifest import read_manifest
from .matrix import MatrixEntry
from .variables import asv_variables, benchmark_variables, is_opted_in


@dataclass(frozen=True)
class RevisionSpec:
    config: Config
    entry: MatrixEntry
    revision: NamedCommit
    torch: str | None = None
    """A version to install whatever the revision asks for."""

    def build(self) -> Target:
        repo, commit = self.revision.repo, self.revision.commit
        name = repo.label(commit) + (f" with torch {self.torch}" if self.torch else "")
        try:
            leases = self._leases(name)
            own, shared = leases[0].path, leases[-1].path
            variables = benchmark_variables(
                self.config, self.entry.name, self.entry.variables, shared
            )
        except (BuildError, GitError) as error:
            raise BuildError(f"Can't install {name}: {error}") from None
        except OSError as error:
            raise BuildError(f"Can't install {name}. {describe_os_error(error)}") from None
        places = {"repo": repo.path, "suite": self.config.benchmark_dir}
        variables["TORCHPACE_IMPORTS"] = json.dumps(
            {k: str(v.resolve()) for k, v in places.items()}
        )
        return Target(
            self.revision.label,
            own / "bin" / "python",
            variables | {"ASV_ENV_DIR": str(own), "ASV_COMMIT": commit},
            [lease.path / "bin" for lease in leases],
            versions_of(pins_of(shared)),
            commit,
            commit + repo.state,
            leases,
            is_opted_in(self.config),
        )

    def _leases(self, name: str) -> list[Lease]:
        """The virtualenv to run in comes first, and the one with the dependencies last."""
        config, repo, commit = self.config, self.revision.repo, self.revision.commit
        environments = Environments(config, find_python(self.entry.python), self.torch)
        matrix = [_requirement(*item) for item in self.entry.requirements.items()]
        manifest = read_manifest(repo, commit, posixpath.normpath(f"./{config.repo_subdir}"))
        if not manifest.has_code:
            return [environments.obtain([*matrix, *manifest.requirements], name)]
        variables = {**self.entry.build_variables, **asv_variables(config, self.entry.name)}
        builder = ProjectLayerBuilder(config, environments, matrix, variables)
        return builder.obtain(repo, commit, manifest, name)


def _requirement(name: str, version: str) -> str:
    name, version = name.removeprefix("pip+"), str(version)
    return f"{name}=={version}" if version[:1].isdigit() else f"{name} {version}".strip()
