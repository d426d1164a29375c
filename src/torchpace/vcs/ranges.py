"""Which commits a command line means, and their order."""

import re
from collections.abc import Collection, Sequence

from .._util.errors import TorchpaceError
from .git import GitRepo, git


def commits_in(
    repo: GitRepo, specs: Sequence[str], heads: Sequence[str], stored: Collection[str]
) -> list[str]:
    """A name alone means that revision, where asv would take all its ancestors too."""
    commits = [] if specs else list(heads)
    for spec in specs:
        if spec in ("ALL", "NEW"):
            since = [f"^{commit}" for commit in stored] if spec == "NEW" else []
            found = _rev_list(repo, "--first-parent", revisions=[*heads, *since])
            if spec == "ALL" and (advice := repo.shallow_advice()):
                raise TorchpaceError(f"ALL would miss commits.{advice}")
            commits += heads if spec == "NEW" and not stored else found
        elif spec == "TAGS":
            commits += _rev_list(repo, "--no-walk", "--tags", revisions=[])
        elif not re.search(r"\.\.|\s|\^[!@-]", spec):
            commits.append(repo.resolve(spec))
        elif found := repo.commits(spec):
            commits += found
        else:
            raise TorchpaceError(
                f"The range {spec!r} is empty. Write OLDER..NEWER; OLDER itself is left out."
            )
    return list(dict.fromkeys(commits))


def line_between(repo: GitRepo, good: str, bad: str) -> list[str]:
    """From `good` to `bad` along first parents, so that a merged branch is one step."""
    first, last = repo.resolve(good), repo.resolve(bad)
    later = _rev_list(repo, "--first-parent", "--reverse", revisions=[f"^{first}", last])
    if not later:
        if first == last:
            raise TorchpaceError(f"{good} and {bad} are one commit. Name one from each end.")
        raise TorchpaceError(f"{good} and {bad} are in the wrong order. Name the older one first.")
    if repo.merge_base(first, last) != first:
        raise TorchpaceError(
            f"{good} is no ancestor of {bad}. Start from `git merge-base {good} {bad}`."
        )
    descendants = set(_rev_list(repo, "--ancestry-path", revisions=[f"^{first}", last]))
    return [first, *(commit for commit in later if commit in descendants)]


def oldest_first(repo: GitRepo, commits: Collection[str]) -> list[str]:
    """By date, but never a commit before its parent."""
    wanted = set(commits)
    listed = _rev_list(repo, "--date-order", "--reverse", revisions=sorted(wanted))
    return [commit for commit in listed if commit in wanted]


def steps_to(
    repo: GitRepo, commits: Sequence[str], among: Collection[str]
) -> list[tuple[str, str]]:
    """Each commit after its nearest first-parent ancestor in `among`, if it has one."""
    listing = git(repo.path, "rev-list", "--parents", "--stdin", stdin="\n".join(commits).encode())
    parents = {line[0]: line[1] for line in map(str.split, listing.splitlines()) if line[1:]}
    steps = []
    for commit in commits:
        ancestor = parents.get(commit)
        while ancestor and ancestor not in among:
            ancestor = parents.get(ancestor)
        if ancestor:
            steps.append((ancestor, commit))
    return steps


def _rev_list(repo: GitRepo, *options: str, revisions: Sequence[str]) -> list[str]:
    lines = "".join(f"{revision}\n" for revision in revisions)
    return git(repo.path, "rev-list", *options, "--stdin", stdin=lines.encode()).split()
