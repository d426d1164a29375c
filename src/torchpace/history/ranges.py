"""Which commits a command line means, and their order."""

import re
from collections.abc import Collection, Sequence

from ..errors import TorchpaceError
from .git import History, git


def commits_in(
    history: History, specs: Sequence[str], heads: Sequence[str], stored: Collection[str]
) -> list[str]:
    """A name alone means that revision, where asv would take all its ancestors too."""
    commits = [] if specs else list(heads)
    for spec in specs:
        if spec in ("ALL", "NEW"):
            since = [f"^{commit}" for commit in stored] if spec == "NEW" else []
            found = _rev_list(history, "--first-parent", revisions=[*heads, *since])
            if spec == "ALL" and (advice := history.shallow_advice()):
                raise TorchpaceError(f"ALL would miss commits.{advice}")
            commits += heads if spec == "NEW" and not stored else found
        elif spec == "TAGS":
            commits += _rev_list(history, "--no-walk", "--tags", revisions=[])
        elif not re.search(r"\.\.|\s|\^[!@-]", spec):
            commits.append(history.resolve(spec))
        elif found := history.commits(spec):
            commits += found
        else:
            raise TorchpaceError(
                f"The range {spec!r} is empty. Write OLDER..NEWER; OLDER itself is left out."
            )
    return list(dict.fromkeys(commits))


def oldest_first(history: History, commits: Collection[str]) -> list[str]:
    """By date, but never a commit before its parent."""
    wanted = set(commits)
    listed = _rev_list(history, "--date-order", "--reverse", revisions=sorted(wanted))
    return [commit for commit in listed if commit in wanted]


def _rev_list(history: History, *options: str, revisions: Sequence[str]) -> list[str]:
    lines = "".join(f"{revision}\n" for revision in revisions)
    return git(history.path, "rev-list", *options, "--stdin", stdin=lines.encode()).split()
