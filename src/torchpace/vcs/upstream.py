"""Where to read what changed between two releases."""

import re

from ..config import Config
from .git import GitRepo, git
from .releases import read_releases


def upstream_of(config: Config) -> str | None:
    """The address of the repository whose releases are tracked."""
    upstream = read_releases(config.release_list).upstream if config.release_list else None
    return upstream.rstrip("/") if upstream else None


def upstream_commit(message: str) -> str | None:
    found = re.search(r"^Upstream-Commit: (\w+)", message, re.MULTILINE)
    return found[1] if found else None


def upstream_link(config: Config, repo: GitRepo, before: str, after: str) -> str | None:
    """For two commits of a release history, the comparison of their upstream commits."""
    if before == after or not (upstream := upstream_of(config)):
        return None
    older, newer = (
        upstream_commit(git(repo.path, "show", "--no-patch", "--format=%B", commit))
        or repo.label(commit)
        for commit in (before, after)
    )
    return f"{upstream}/compare/{older}...{newer}"
