"""The user's working tree as a revision. It is only ever read: not even git's index is touched."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.text import digest
from .diff import COMPILED
from .git import GitRepo, git_paths

logger = logging.getLogger(__name__)

LABEL = "working tree"
MAX_UNTRACKED_BYTES = 50 * 10**6
"""Larger untracked files are checkpoints or data, which have no place in a build."""
MAX_BYTES, MAX_FILES = 500 * 10**6, 20_000


@dataclass(frozen=True)
class File:
    content: bytes
    kind: str
    """`file`, `program` or `link`."""


@dataclass(frozen=True)
class WorkingTree(GitRepo):
    """HEAD, with the edits that were there when `snapshot` looked."""

    edits: dict[str, File | None] = field(default_factory=dict)
    """None for what was deleted."""
    new_sources: tuple[str, ...] = ()
    """Those of the edits that are code, and that git doesn't track."""

    @property
    def state(self) -> str:
        parts: list[str | bytes] = []
        for name, file in sorted(self.edits.items()):
            parts.append(ascii((name, file and (file.kind, len(file.content)))))
            parts.append(file.content if file else b"")
        return digest(*parts, length=64) if parts else ""

    def label(self, commit: str) -> str:
        return LABEL

    def edited_files(self) -> list[str]:
        return list(self.edits)

    def read(self, commit: str, file: str) -> str | None:
        if file not in self.edits:
            return super().read(commit, file)
        edit = self.edits[file]
        return edit.content.decode(errors="surrogateescape") if edit else None

    def files(self, commit: str, folder: str) -> list[str]:
        names = set(super().files(commit, folder))
        for path, edit in self.edits.items():
            first, *rest = os.path.relpath(path, folder or ".").split("/")
            if edit and first != "..":
                names.add(first)
            elif not edit and not rest:
                names.discard(first)
        return sorted(names)

    def all_files(self, commit: str) -> set[str]:
        kept = super().all_files(commit) - self.edits.keys()
        return kept | {name for name, edit in self.edits.items() if edit}

    def check_out(self, commit: str, folder: Path) -> None:
        super().check_out(commit, folder)
        for name in self.edits:
            path = folder / name
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif os.path.lexists(path):
                path.unlink()
        for name, edit in self.edits.items():
            if edit:
                _write(folder / name, edit)


def snapshot(root: Path, outputs: Sequence[Path], data: bool = True) -> WorkingTree:
    """`outputs` are folders that measuring writes to. They are no part of the project.

    Without `data`, it has no untracked files but source files.
    """
    root = root.resolve()
    skipped = [path.resolve() for path in outputs]
    edits: dict[str, File | None] = {}
    size, new_sources = 0, []
    for path, tracked in _changed(root):
        name = path.relative_to(root).as_posix()
        if any(map(path.is_relative_to, skipped)):
            continue
        if not tracked and (name.endswith(".py") or COMPILED.search(name)):
            new_sources.append(name)
        elif not (tracked or data):
            continue
        if path.is_symlink():
            edits[name] = File(os.fsencode(path.readlink()), "link")
        elif not path.is_file():
            edits[name] = None
        elif not tracked and path.stat().st_size > MAX_UNTRACKED_BYTES:
            logger.warning(
                f"{name} is large and untracked, so it is left out. `git add` brings it in."
            )
        else:
            edits[name] = File(path.read_bytes(), "program" if os.access(path, os.X_OK) else "file")
            size += path.stat().st_size
        if size > MAX_BYTES or len(edits) > MAX_FILES:
            raise TorchpaceError(
                f"The uncommitted files come to over {MAX_BYTES // 10**6} MB or {MAX_FILES:,} "
                f"files, among them {name}. Add what is no code to .gitignore."
            )
    return WorkingTree(root, edits, tuple(new_sources))


def tracked_files(root: Path) -> list[str]:
    """With those of its submodules."""
    return git_paths(root, "ls-files", "--recurse-submodules")


def _changed(root: Path, everything: bool = False) -> Iterator[tuple[Path, bool]]:
    """Each path that differs from HEAD, and whether git tracks it."""
    if everything:
        tracked = git_paths(root, "ls-files")
    else:
        options = ["--no-renames", "--untracked-files=no", "--ignore-submodules=none"]
        tracked = [line[3:] for line in git_paths(root, "status", "--porcelain", *options)]
    others = git_paths(root, "ls-files", "--others", "--exclude-standard")
    virtualenvs = tuple(
        name.removesuffix(mark)
        for mark in ("pyvenv.cfg", "conda-meta/history")
        for name in others
        if name.endswith(f"/{mark}")
    )
    untracked = [n for n in others if not n.startswith(virtualenvs) and "__pycache__/" not in n]
    for names in (tracked, untracked):
        for name in names:
            path = root / name
            yield path, names is tracked
            if not path.is_symlink() and (path / ".git").exists():  # a submodule: take all of it
                inner = _changed(path, everything=True)
                yield from ((file, own and names is tracked) for file, own in inner)


def _write(path: Path, file: File) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.kind == "link":
        path.symlink_to(os.fsdecode(file.content))
    else:
        path.write_bytes(file.content)
        path.chmod(0o755 if file.kind == "program" else 0o644)
