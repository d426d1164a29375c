"""Histories as asv sees them."""

from functools import cached_property
from pathlib import Path
from typing import Any

from asv.plugins.git import Git
from asv.repo import NoSuchNameError

from ..vcs.git import GitRepo
from ..vcs.release_history import generated_repo
from .configs import config_of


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
