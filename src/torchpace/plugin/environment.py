"""`"environment_type": "torchpace"`: one asv environment that is a cached virtualenv a revision."""

import os
from typing import Any

from asv import environment, util
from asv.console import log

from .._util.errors import BuildError
from ..config import ENVIRONMENT_TYPE
from ..envs.matrix import MatrixEntry, Tagged, with_identity
from ..envs.revisions import RevisionSpec
from ..measure.target import Target
from ..vcs.git import NamedCommit
from .configs import config_of
from .repo import Repository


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
        self.target: Target | None = None
        self._failed: set[str] = set()
        super().__init__(
            conf, python, requirements, with_identity(config_of(conf), tagged_env_vars)
        )
        self._entry = MatrixEntry(
            self.name, python, requirements, self.env_vars, self.build_env_vars
        )

    @classmethod
    def matches(cls, python: str) -> bool:
        return python[:1].isdigit()

    @property
    def installed_commit_hash(self) -> str | None:
        return self.target.commit if self.target else None

    def create(self) -> None:
        """There is nothing to create until a revision says what it needs."""

    def install_project(self, conf: Any, repo: Repository, commit_hash: str) -> None:
        if commit_hash == self.installed_commit_hash:
            return
        if self.target:
            self.target.close()
            self.target = None
        revision = NamedCommit(repo.history, commit_hash, repo.history.label(commit_hash))
        if commit_hash not in self._failed:
            try:
                with log.set_level("INFO"):  # asv silences builds, and this one may take minutes
                    self.target = RevisionSpec(config_of(conf), self._entry, revision).build()
            except BuildError as error:
                self._failed.add(commit_hash)
                log.error(str(error))
        if self.target is None:
            raise NotInstalled(revision.label)
        self._path = self._global_env_vars["ASV_ENV_DIR"] = self.target.variables["ASV_ENV_DIR"]

    def run(self, args: list[str], **kwargs: Any) -> Any:
        assert self.target is not None
        base = {**kwargs.pop("env", os.environ), **self._global_env_vars}
        command = [str(self.target.python), *args]
        return util.check_output(command, env=self.target.environ(base, steady=True), **kwargs)
