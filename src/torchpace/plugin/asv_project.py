"""The project as asv sees it: its config, its repository and its environments."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import asv.config
from asv import environment, util
from asv.console import log
from asv.plugins.git import Git
from asv.repo import NoSuchNameError

from .._util.errors import BuildError
from ..config import ENVIRONMENT_TYPE, Config
from ..config.load import config_from
from ..envs.matrix import MatrixEntry, Tagged, masked_environment, with_identity
from ..envs.revisions import RevisionSpec
from ..processes.target import Target
from ..vcs.git import GitRepo, NamedCommit
from ..vcs.release_history import generated_repo

_get_env_name = environment.get_env_name

_configs: WeakKeyDictionary[Any, Config] = WeakKeyDictionary()
"""torchpace's frozen config for each of asv's config objects, which commands change as they go."""


def install() -> None:
    environment.get_env_name = _masked_env_name


def config_of(conf: Any) -> Config:
    """As it was when this was first asked. asv has changed to the file's folder by then."""
    if conf not in _configs:
        _configs[conf] = config_from(vars(conf), Path.cwd())
    return _configs[conf]


def asv_config(config: Config) -> Any:
    """Its paths are relative to the config's folder."""
    conf = asv.config.Config.from_json({k: v for k, v in config.keys.items() if k != "version"})
    _configs[conf] = config
    return conf


class Repository(Git):
    """A git repository in which `2.14.1` means `v2.14.1`, and a bad range is a plain error."""

    dvcs = "torchpace"

    @property
    def history(self) -> GitRepo:
        return GitRepo(Path(self._path))

    def get_hash_from_name(self, name: str | None) -> str:
        if commit := self.history.find(name or self.get_branch_name()):
            return commit
        raise NoSuchNameError(name)

    def get_branch_name(self, branch: str | None = None) -> str:
        name = str(super().get_branch_name(branch))
        if name not in self._found_as:
            # asv hands the name to git, which doesn't look among the remote's branches.
            candidates = (own for own in (name, f"origin/{name}") if self.history.existing([own]))
            if found := next(candidates, None):
                self._found_as[name] = found
        return self._found_as.get(name, name)

    @cached_property
    def _found_as(self) -> dict[str, str]:
        """`asv publish` asks for a branch's name once for each benchmark of each result."""
        return {}

    def get_hashes_from_range(self, range_spec: str) -> list[str]:
        return self.history.commits(range_spec)


def use_history(conf: Any) -> None:
    """Point the config at a Repository, generating it first if "repo" names a release list."""
    config = config_of(conf)
    if config.release_list:
        conf.repo = str(generated_repo(config.release_list, config.cache_dir))
    if conf.dvcs == "git" or (conf.dvcs is None and Git.url_match(conf.repo)):
        conf.dvcs = Repository.dvcs


class NotInstalled(util.UserError, util.ProcessError):
    """`asv run` goes on to the next commit after a ProcessError; `asv` prints a UserError."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __str__(self) -> str:
        return f"{self.label} could not be installed, for the reason given above"


class CachedEnvironment(environment.Environment):
    """`"environment_type": "torchpace"`: one environment, with a cached virtualenv a revision."""

    tool_name = ENVIRONMENT_TYPE
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: Tagged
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
        return util.check_output(command, env=self.target.environ(base, tuned=True), **kwargs)


def _masked_env_name(
    tool: str, python: str, requirements: Mapping[str, str], tagged: Tagged, build: bool = False
) -> str:
    name = _get_env_name(tool, python, requirements, tagged, build)
    return masked_environment(name, requirements, environment._untag_env_vars(tagged))
