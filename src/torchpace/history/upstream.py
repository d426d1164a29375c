"""Where to read what changed between two releases."""

import re
from pathlib import Path
from typing import Any

from .git import History, git
from .releases import read_releases


def upstream_link(conf: Any, history: History, before: str, after: str) -> str | None:
    """For two commits of a release history, the comparison of their upstream commits."""
    path = getattr(conf, "release_list", None)
    upstream = read_releases(Path(path)).upstream if path and before != after else None
    if not upstream:
        return None
    ends = []
    for commit in (before, after):
        message = git(history.path, "show", "--no-patch", "--format=%B", commit)
        found = re.search(r"^Upstream-Commit: (\w+)", message, re.MULTILINE)
        ends.append(found[1] if found else history.label(commit))
    return f"{upstream.rstrip('/')}/compare/{ends[0]}...{ends[1]}"
