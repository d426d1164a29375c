"""`"environment_type": "torchpace"`: one asv environment that is a cached virtualenv a revision."""

import os
from typing import Any

from asv import environment, util
from asv.console import log

from .._util.errors import BuildError, TorchpaceError
from ..config.settings import settings_of
from ..envs.revisions import ENVIRONMENT_TYPE, Installation, MatrixEntry, RevisionInstaller
from ..envs.variables import identity_variables
from .repo import Repository

Tagged = dict[tuple[str, str], str]
"""From `build` or `nobuild` and a variable's name to its value."""


class NotInstalled(util.UserError, util.ProcessError):
    """`asv run` goes on to the next commit after a ProcessError; `asv` prints a UserError."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __str__(self) -> str:
        return f"{self.label} could not be installed, for the reason given above"


class CachedEnvironment(environment.Environment):
    tool_name = ENVIRONMENT_TYPE
    matches_python_fallback = False

    def __init__(
        self,
        conf: Any,
        python: str,
        requirements: dict[str, str],
        tagged_env_vars: Tagged,
    ) -> None:
        self._requirements = requirements  # the base class reads it before it sets it
        self.installation: Installation | None = None
        self._failed: set[str] = set()
        super().__init__(conf, python, requirements, _with_identity(conf, tagged_env_vars))
        entry = MatrixEntry(self.name, python, requirements, self.env_vars, self.build_env_vars)
        self._revisions = RevisionInstaller(conf, entry)

    @classmethod
    def matches(cls, python: str) -> bool:
        return python[:1].isdigit()

    @property
    def installed_commit_hash(self) -> str | None:
        return self.installation.commit if self.installation else None

    def create(self) -> None:
        """There is nothing to create until a revision says what it needs."""

    def install_project(self, conf: Any, repo: Repository, commit_hash: str) -> None:
        if commit_hash == self.installed_commit_hash:
            return
        if self.installation:
            self.installation.close()
            self.installation = None
        if commit_hash not in self._failed:
            try:
                with log.set_level("INFO"):  # asv silences builds, and this one may take minutes
                    self.installation = self._revisions.install(repo.history, commit_hash)
            except BuildError as error:
                self._failed.add(commit_hash)
                log.error(str(error))
        if self.installation is None:
            raise NotInstalled(repo.history.label(commit_hash))
        self._path = self._global_env_vars["ASV_ENV_DIR"] = str(self.installation.prefix)

    def run(self, args: list[str], **kwargs: Any) -> Any:
        assert self.installation is not None
        base = {**kwargs.pop("env", os.environ), **self._global_env_vars}
        command = [str(self.installation.python), *args]
        return util.check_output(command, env=self.installation.environ(base), **kwargs)


def matrix_entries(conf: Any) -> list[MatrixEntry]:
    """The environments of any config, for torchpace's own commands, which build them all alike."""
    # Only where the packages come from the same place may results join asv's own series.
    tool = conf.environment_type
    named = tool if tool in ("virtualenv", "uv") else ENVIRONMENT_TYPE
    entries = []
    for values in environment.iter_matrix(tool or "virtualenv", conf.pythons, conf):
        python, requirements, tagged = environment._parse_matrix_entries(values)
        tagged = _with_identity(conf, tagged)
        name = environment.get_env_name(named, python, requirements, tagged)
        variables = [environment._untag_env_vars(tagged, build) for build in (False, True)]
        entries.append(MatrixEntry(name, str(python), requirements, *variables))
    if not entries:
        raise TorchpaceError('asv.conf.json leaves no environment. Check "pythons" and "exclude".')
    return entries


def _with_identity(conf: Any, tagged: Tagged) -> Tagged:
    identity = identity_variables(settings_of(conf))
    return {**{("nobuild", name): value for name, value in identity.items()}, **tagged}
