"""Histories as asv sees them."""

from functools import cached_property
from pathlib import Path
from typing import Any

from asv.plugins.git import Git
from asv.repo import NoSuchNameError

from .._util.errors import TorchpaceError
from ..config.settings import settings_of
from ..vcs.generated import generated_repo
from ..vcs.git import GitRepo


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


def is_release_list(repo: str) -> bool:
    return repo.endswith(".json")


def use_history(conf: Any) -> None:
    """Point the config at a Repository, generating it first if "repo" names a release list."""
    if is_release_list(conf.repo):
        conf.release_list = conf.repo
        conf.repo = str(generated_repo(Path(conf.repo), settings_of(conf).cache_path))
    if conf.dvcs == "git" or (conf.dvcs is None and Git.url_match(conf.repo)):
        conf.dvcs = Repository.dvcs


def open_repository(conf: Any) -> Repository:
    use_history(conf)
    if conf.dvcs != Repository.dvcs:
        raise TorchpaceError(
            f'"repo" is {conf.repo!r}, which is no git repository or release list. '
            "Name the folder that holds .git, or a URL that ends in .git."
        )
    return Repository(conf.repo, conf.project)
