"""A copy of the project for each run, where no overlay can be mounted."""

import os
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

from .._util.files import remove_tree
from .project_files import ProjectFiles

MAX_BYTES = 200 * 10**6
"""Of what is not checked out."""
FILE_BYTES = 10_000
"""Added for each file, as many small ones take long too."""


class _TooLarge(Exception):
    pass


class ProjectCopy:
    """What is too large to copy gets links, through which it can only be read."""

    def __init__(self, files: ProjectFiles, root: Path, writable: Collection[Path]) -> None:
        self.files, self.root, self._writable = files, root, writable
        self._entries: dict[Path, tuple[Literal["link", "folder", "file"], Path]] = {}
        self._sizes: Counter[str] = Counter()
        self._tracked = set(map(Path, files.tracked))
        self._too_large: set[str] = set()
        """Names at the top of the project."""
        while True:
            try:
                for name in files.linked_folders:
                    self._add(name, files.project / name, ())
                for layer in files.layers:
                    self._add_all(Path(), layer, ())
                return
            except _TooLarge:
                self._too_large.add(self._sizes.most_common(1)[0][0])
                self._entries, self._sizes = {}, Counter()

    def renew(self) -> None:
        remove_tree(self.root)
        self.root.mkdir(parents=True)
        for name, (kind, source) in self._entries.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            if kind == "link":
                path.symlink_to(source)
            elif kind == "folder":
                path.mkdir(exist_ok=True)
            else:
                with suppress(FileNotFoundError):  # such as an editor's, which has gone since
                    shutil.copy2(source, path)

    def _add_all(self, parent: Path, folder: Path, through: tuple[Path, ...]) -> None:
        """`through` are the targets of the links that have led here."""
        files = self.files
        for source in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else ():
            name, is_users = parent / source.name, not (through or files.is_checked_out(source))
            known = self._entries.get(name, (None,))[0]
            if source.name == "__pycache__" or name in files.linked_folders:
                continue
            if is_users and (name in self._tracked or (known and source.name == ".git")):
                continue
            is_folder = source.is_dir() and not source.is_symlink()
            if is_folder and (known == "folder" or (not known and self._is_code(name, is_users))):
                self._add_all(name, source, through)
            elif not known:
                self._add(name, source, through)

    def _is_code(self, name: Path, is_users: bool) -> bool:
        """Such a folder is in a revision that lacks it only if something untracked is in it."""
        return is_users and name in self.files.tracked_folders

    def _add(self, name: Path, source: Path, through: tuple[Path, ...]) -> None:
        files, is_link = self.files, source.is_symlink()
        target = files.target_of(source) if is_link else source
        is_too_large = name.parts[0] in self._too_large and not files.is_checked_out(target)
        if not is_link and files.project / name in self._writable:
            self._entries[name] = "link", files.project / name
        elif is_link and files.is_inside(target):
            self._entries[name] = "link", self.root / target.relative_to(files.project)
        elif any(map(target.is_relative_to, self._writable)) and not files.is_checked_out(target):
            self._entries[name] = "link", target
        elif not os.path.lexists(target):  # so that a new file can take the link's place
            return
        elif (
            is_too_large or target in through or files.is_left_alone(target) or not _is_data(target)
        ):
            self._entries[name] = "link", target
        elif target.is_dir():
            self._entries[name] = "folder", target
            self._add_all(name, target, (*through, target) if is_link else through)
        else:
            self._entries[name] = "file", target
            if not files.is_checked_out(target):
                self._count(name, target.stat().st_size + FILE_BYTES)

    def _count(self, name: Path, size: int) -> None:
        self._sizes[name.parts[0]] += size
        if self._sizes.total() > MAX_BYTES:
            raise _TooLarge


def _is_data(path: Path) -> bool:
    return os.access(path, os.R_OK) and (path.is_dir() or path.is_file())
