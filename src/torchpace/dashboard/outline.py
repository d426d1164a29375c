"""What a site says about its revisions: their names, their order, and the branches they lie on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from .._util.text import one_line
from ..vcs.git import GitRepo, git
from ..vcs.release_history import upstream_commit


@dataclass
class Commit:
    label: str
    date: int
    """In milliseconds, as asv has it."""
    subject: str = ""
    upstream: str | None = None
    parent: str | None = None


@dataclass
class Outline:
    commits: dict[str, Commit]
    """Oldest first."""
    lines: dict[str, list[str]]
    """For each configured branch, its share of those."""
    heads: dict[str, str] = field(default_factory=dict)
    """Every branch that ends in one of them."""


def outline_of(
    dates: Mapping[str, int],
    tags: Mapping[str, str],
    branches: Mapping[str, Collection[str]],
    repo: GitRepo | None,
) -> Outline:
    """`dates` and `tags` are by commit, the first in order. `branches` has all their commits."""
    commits = {commit: Commit(tags.get(commit, commit[:8]), date) for commit, date in dates.items()}
    # As in asv, a tag that is on none of the branches stands on all.
    loose = set(tags).difference(*branches.values())
    lines = {
        name: [commit for commit in commits if commit in own or commit in loose]
        for name, own in branches.items()
    }
    outline = Outline(commits, lines)
    if repo and commits:
        _add_from_git(outline, repo)
    return outline


def _add_from_git(outline: Outline, repo: GitRepo) -> None:
    options = ["--no-walk", "--stdin", "--no-show-signature", "-z", "--format=%H %P%n%s%n%b"]
    log = git(repo.path, "log", *options, stdin="\n".join(outline.commits).encode())
    for record in filter(None, log.split("\0")):
        hashes, subject, body = record.split("\n", 2)
        own, *parents = hashes.split()
        if commit := outline.commits.get(own):
            commit.subject, commit.upstream = one_line(subject), upstream_commit(body)
            commit.parent = next(iter(parents), None)
    form = "--format=%(objectname) %(refname:lstrip=2)"
    for line in git(repo.path, "for-each-ref", form, "refs/heads", "refs/remotes").splitlines():
        head, name = line.split(" ", 1)
        if head in outline.commits and not name.endswith("/HEAD"):
            outline.heads.setdefault(name.removeprefix("origin/"), head)
