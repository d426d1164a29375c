"""Running git, and turning what users type into commits, in their order."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._util.errors import TorchpaceError, suggestion
from .._util.text import one_line
from .._util.tools import run_tool


class GitError(TorchpaceError):
    pass


def git(folder: Path, *args: str, stdin: bytes = b"") -> str:
    # Inside a git hook these would point every command at the hook's repository.
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in local}
    command = ["git", "-C", str(folder), *args]
    try:
        done = run_tool(command, stdin=stdin, env=env, errors="surrogateescape")
    except FileNotFoundError:
        raise TorchpaceError("git was not found. Install it and put it on PATH.") from None
    if done.returncode:
        action = next(arg for arg in args if re.fullmatch("[a-z][a-z-]*", arg))
        raise GitError(f"git {action} failed: {done.stderr.strip()}")
    return done.stdout


def checkout_root(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n"))


def git_paths(folder: Path, *args: str) -> list[str]:
    """Those that a command lists. It doesn't refresh the user's index."""
    return git(folder, "--no-optional-locks", args[0], "-z", *args[1:]).split("\0")[:-1]


@dataclass(frozen=True)
class GitRepo:
    path: Path

    @property
    def state(self) -> str:
        """What sets this repository's commits apart from git's own. See WorkingTree."""
        return ""

    def find(self, name: str) -> str | None:
        # A fresh clone, as in CI, has most branches only as the remote's.
        for candidate in (name, f"v{name}", f"refs/remotes/origin/{name}"):
            try:
                wanted = f"{candidate}^{{commit}}"
                return git(self.path, "rev-parse", "--verify", "--end-of-options", wanted).strip()
            except GitError:
                continue
        return None

    def resolve(self, name: str) -> str:
        """The commit that `name` means. `2.14.1` also means `v2.14.1`."""
        if commit := self.find(name):
            return commit
        refs = git(self.path, "for-each-ref", "--sort=-creatordate", "--format=%(refname:short)")
        remedy = suggestion(name, refs.split()) if refs else "The repository has no commit yet."
        raise TorchpaceError(f"Unknown revision {name!r}. {remedy}{self.shallow_advice()}")

    def merge_base(self, one: str, other: str) -> str:
        try:
            return git(self.path, "merge-base", one, other).strip()
        except GitError:
            advice = self.shallow_advice() or " Name the two revisions in place of A...B."
            raise TorchpaceError(
                f"The two revisions have no common ancestor here.{advice}"
            ) from None

    def shallow_advice(self) -> str:
        if git(self.path, "rev-parse", "--is-shallow-repository").strip() != "true":
            return ""
        return (
            " This clone is shallow. `git fetch --unshallow origin '+refs/heads/*:refs/remotes/"
            "origin/*'` deepens it; in GitHub Actions, give the checkout `fetch-depth: 0`."
        )

    def existing(self, names: Sequence[str]) -> set[str]:
        """The full hashes of those that are commits here."""
        asked = "".join(f"{name}^{{commit}}\n" for name in names).encode()
        lines = git(self.path, "cat-file", "--batch-check", stdin=asked).splitlines()
        return {line.split()[0] for line in lines if line.split()[1] == "commit"}

    def commits(self, spec: str) -> list[str]:
        """The first-parent commits of a `git rev-list` range, newest first."""
        try:
            words = [self._with_hashes(word) for word in shlex.split(spec)]
        except ValueError as error:
            raise TorchpaceError(f"Can't read the range {spec!r}: {error}.") from None
        return git(self.path, "rev-list", "--first-parent", *words, "--").split()

    def read(self, commit: str, file: str) -> str | None:
        try:
            return git(self.path, "show", f"{commit}:{file}")
        except GitError:
            return None

    def files(self, commit: str, folder: str) -> list[str]:
        try:
            return git_paths(self.path, "ls-tree", "--name-only", f"{commit}:{folder}")
        except GitError:
            return []

    def all_files(self, commit: str) -> set[str]:
        return set(git_paths(self.path, "ls-tree", "-r", "--name-only", commit))

    def check_out(self, commit: str, folder: Path) -> None:
        """Into a clone that borrows this repository's objects, and changes nothing in it."""
        git(self.path, "clone", "--quiet", "--shared", "--no-checkout", ".", str(folder))
        if GitRepo(folder).find(commit) is None:  # a shallow repository lends nothing
            git(folder, "fetch", "--quiet", "--update-shallow", "origin", commit)
        git(folder, "checkout", "--quiet", "--detach", commit)
        if (folder / ".gitmodules").exists():
            for entry in git_paths(folder, "ls-files", "--stage"):
                if entry.startswith("160000 "):
                    self._check_out_submodule(entry.partition("\t")[2], entry.split()[1], folder)

    def _check_out_submodule(self, name: str, commit: str, folder: Path) -> None:
        """From the user's own copy if that has the commit, which may never have been pushed."""
        own = GitRepo(self.path / name)
        if (own.path / ".git").exists() and own.find(commit):
            return own.check_out(commit, folder / name)
        with suppress(GitError):  # a relative URL starts from the real origin
            origin = git(self.path, "remote", "get-url", "origin").strip()
            git(folder, "remote", "set-url", "origin", origin)
        update = ["submodule", "update", "--quiet", "--init", "--recursive", "--", name]
        git(folder, "-c", "protocol.file.allow=always", *update)

    def label(self, commit: str) -> str:
        """A tag of the commit, or else its short hash."""
        tags = git(self.path, "tag", "--points-at", commit).split()
        return tags[-1] if tags else commit[:8]

    def date(self, commit: str) -> int:
        """In milliseconds, as asv stores it."""
        return 1000 * int(git(self.path, "rev-list", "-n1", "--format=%at", commit).split()[-1])

    def edited_files(self) -> list[str]:
        """Those that `state` stands for."""
        return []

    def subject(self, commit: str) -> str:
        return one_line(git(self.path, "show", "--no-patch", "--format=%s", commit))

    def _with_hashes(self, word: str) -> str:
        match = re.fullmatch(r"(\^?)([^-].*?)?(?:(\.\.\.?)(.*?))?(\^[!@]|\^-\d*)?", word)
        if not match or word.isdigit():  # an option of rev-list, or its value
            return word
        negation, left, dots, right, suffix = (part or "" for part in match.groups())
        left, right = (self.resolve(name) if name else "" for name in (left, right))
        return f"{negation}{left}{dots}{right}{suffix}"


@dataclass(frozen=True)
class NamedCommit:
    repo: GitRepo
    commit: str
    label: str
    lacks: tuple[str, ...] = ()
    """The untracked source files of the working tree that it is compared with."""

    @property
    def code(self) -> str:
        """Changes whenever its files do."""
        return self.commit + self.repo.state

    def read(self, folder: str | Path, name: str) -> str | None:
        """None if it lacks the file. `folder` is in the working tree, or starts at its root."""
        if Path(folder).is_absolute():
            folder = Path(folder).resolve().relative_to(self.repo.path.resolve())
        return self.repo.read(self.commit, str(Path(folder, name)))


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
