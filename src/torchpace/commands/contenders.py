"""The two things that `compare` and `explain` set against each other, from what the user typed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._util.errors import TorchpaceError
from ..analysis.comparison import Revision
from ..measure.sides import RestartPolicy, Side
from ..project.selection import with_value
from ..protocol.cases import Case
from ..vcs import worktree
from ..vcs.git import GitRepo
from .workspace import Workspace


@dataclass(frozen=True)
class Request:
    a: str | None = None
    b: str | None = None
    torch: tuple[str, str] | None = None
    modes: tuple[str, str] | None = None


@dataclass(frozen=True)
class Contender:
    history: GitRepo
    commit: str
    label: str
    torch: str | None = None


@dataclass(frozen=True)
class Contest:
    sides: list[Side]
    cases: list[Case]
    renewal: RestartPolicy
    of_commits: bool
    """Whether the sides are two commits as they are, with nothing edited or overridden."""

    def revisions(self) -> list[Revision]:
        """Each with those of its packages that the other lacks or has in another version."""
        packages = [side.installation.packages.items() for side in self.sides]
        return [
            Revision(
                label=side.label,
                commit=side.installation.commit,
                packages=dict(sorted(own - other)),
            )
            for side, own, other in zip(self.sides, packages, packages[::-1], strict=True)
        ]


@contextmanager
def contest(workspace: Workspace, request: Request) -> Iterator[Contest]:
    contenders = _contenders(workspace, request)
    entry = workspace.entry()
    with ExitStack() as stack:
        sides = [
            stack.enter_context(
                closing(workspace.side(entry, c.commit, c.label, c.history, c.torch))
            )
            for c in contenders
        ]
        workspace.crew.start(sides)
        cases = workspace.select(sides[1].discover())
        if request.modes:
            # Cases go by their name on side B. Side A swaps its own mode in.
            for mode in request.modes:
                cases = with_value(cases, "mode", mode)
            sides[0].case_overrides = {
                case: with_value([case], "mode", request.modes[0])[0] for case in cases
            }
        edited = any(contender.history.state for contender in contenders)
        of_commits = not (edited or request.torch or request.modes)
        yield Contest(sides, cases, workspace.crew.renewal, of_commits)


def _contenders(workspace: Workspace, request: Request) -> list[Contender]:
    revisions = _revisions(workspace, request)
    versions = [_version(text) for text in request.torch] if request.torch else [None, None]
    contenders = []
    for revision, version, mode in zip(revisions, versions, request.modes or ("", ""), strict=True):
        words = [revision.label if revisions[0] != revisions[1] else ""]
        words += [f"torch {version}" if version else "", mode.lower()]
        label = ", ".join(filter(None, words)) or revision.label
        contenders.append(replace(revision, label=label, torch=version))
    return contenders


def _revisions(workspace: Workspace, request: Request) -> Sequence[Contender]:
    history = workspace.history

    def named(name: str) -> Contender:
        commit = history.resolve(name)
        return Contender(history, commit, workspace.label(name, commit))

    a, b = request.a, request.b
    if a and not b and (match := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", a)):
        left, right = named(match[1] or "HEAD"), named(match[3] or "HEAD")
        if match[2] == "...":
            base = history.merge_base(left.commit, right.commit)
            if base != left.commit:
                left = Contender(history, base, f"{left.label} at {base[:8]}")
        return left, right
    if a and b:
        return named(a), named(b)
    if request.torch or request.modes:
        return [named(a) if a else newest(workspace)] * 2
    if a is None and not workspace.has_working_tree:
        raise TorchpaceError("Name the revisions to compare, such as `compare main~1 main`.")
    return named(a or workspace.branches()[0]), newest(workspace)


def newest(workspace: Workspace) -> Contender:
    """The working tree, or for a history that has none the head of its first branch."""
    history = workspace.history
    if not workspace.has_working_tree:
        commit = workspace.heads()[0]
        return Contender(history, commit, history.label(commit))
    conf = workspace.conf
    outputs = [Path(folder) for folder in (conf.results_dir, conf.html_dir, conf.env_dir)]
    commit = history.resolve("HEAD")
    return Contender(worktree.snapshot(history.path, outputs), commit, worktree.LABEL)


def _version(text: str) -> str:
    try:
        return str(Version(text.removeprefix("torch").lstrip("=")))
    except InvalidVersion:
        raise TorchpaceError(
            f"--torch: {text!r} is no version. Write one such as 2.14.1."
        ) from None
