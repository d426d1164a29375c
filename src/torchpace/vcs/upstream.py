"""Where to read what changed between two releases."""

import re
from pathlib import Path
from typing import Any

from .git import GitRepo, git
from .releases import read_releases


def upstream_of(conf: Any) -> str | None:
    """The address of the repository whose releases are tracked."""
    path = getattr(conf, "release_list", None)
    upstream = read_releases(Path(path)).upstream if path else None
    return upstream.rstrip("/") if upstream else None


def upstream_commit(message: str) -> str | None:
    found = re.search(r"^Upstream-Commit: (\w+)", message, re.MULTILINE)
    return found[1] if found else None


def upstream_link(conf: Any, history: GitRepo, before: str, after: str) -> str | None:
    """For two commits of a release history, the comparison of their upstream commits."""
    if before == after or not (upstream := upstream_of(conf)):
        return None
    older, newer = (
        upstream_commit(git(history.path, "show", "--no-patch", "--format=%B", commit))
        or history.label(commit)
        for commit in (before, after)
    )
    return f"{upstream}/compare/{older}...{newer}"
