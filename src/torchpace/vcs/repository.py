"""The git repository that a config's "repo" names."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.text import digest
from ..config import Config
from .git import GitError, GitRepo, checkout_root, git
from .release_history import generated_repo

logger = logging.getLogger(__name__)


def is_repository(path: Path) -> bool:
    return (path / ".git").exists() or (path / "objects").is_dir()


def open_repository(config: Config) -> GitRepo:
    """One at a URL is mirrored where asv mirrors it, and brought up to date."""
    if config.release_list:
        return GitRepo(generated_repo(config.release_list, config.cache_dir))
    if is_repository(config.repo_path) and config.dvcs in (None, "git"):
        return GitRepo(config.repo_path)
    if not _is_url(config):
        raise TorchpaceError(
            f'"repo" is {config.repo!r}, which is no git repository or release list. '
            "Name the folder that holds .git, or a URL."
        )
    mirror = config.folder / config.project
    if mirror.exists() and not is_repository(mirror):  # such as the project's own package
        mirror = config.cache_dir / "mirrors" / digest(config.repo)
    if is_repository(mirror):
        logger.info(f"Fetching {config.project}")
        git(mirror, "fetch", "--quiet", "origin")
    else:
        logger.info(f"Cloning {config.project}")
        git(config.folder, "clone", "--quiet", "--mirror", "--", config.repo, str(mirror))
    return GitRepo(mirror)


def with_own_clone(config: Config, revisions: Sequence[str]) -> Config:
    """HEAD and the working tree mean the checkout that holds the config, if that is a clone of it.

    A mirror of the URL has no pull request, and its HEAD is the default branch.
    """
    ends = [end for word in revisions for end in re.split(r"\.\.\.?", word)]
    is_local = len(ends) == 1 or any(re.match(r"(HEAD|@)($|[~^@{])|$", end) for end in ends)
    if not (is_local and _is_url(config)):
        return config
    if clone := own_clone(config):
        return replace(config, repo=str(clone))
    if os.environ.get("GITHUB_EVENT_NAME") == "pull_request" and len(ends) > 1:
        raise TorchpaceError(
            '"repo" names another repository than this one, so its HEAD is not the pull request. '
            'Write "repo": ".", or name that repository\'s revisions.'
        )
    return config


def own_clone(config: Config) -> Path | None:
    """The checkout that holds the config, unless "repo" is the URL of something else."""
    with suppress(GitError):
        root = checkout_root(config.folder)
        remotes = {_address(line.split()[1]) for line in git(root, "remote", "-v").splitlines()}
        if not _is_url(config) or _address(config.repo) in remotes:
            return root
        tips = git(root, "ls-remote", "--heads", "--tags", "--", config.repo).split()[::2]
        return root if GitRepo(root).existing(tips) else None
    return None


def _is_url(config: Config) -> bool:
    if config.release_list or is_repository(config.repo_path):
        return False
    looks_it = re.match(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", config.repo)
    return config.dvcs == "git" or bool(looks_it and config.dvcs is None)


def _address(url: str) -> str:
    """The same over HTTPS and SSH."""
    return re.sub(r"^(\w+://)?([^/@]*@)?|(\.git)?/*$", "", url).replace(":", "/").lower()
