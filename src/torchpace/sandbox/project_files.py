"""The files that one side's program sees: its revision's, over what git doesn't track.

An overlay needs only `EarlyCopies` of some. Without one, each run gets a `ProjectCopy`.
"""

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from .._util.files import remove_tree
from .mounts import SMALL_BYTES
from .watcher import Write

MAX_BYTES = 200 * 10**6
"""Of what is not checked out."""
FILE_BYTES = 10_000
"""Added for each file, as many small ones take long too."""
SPARE_BYTES, MAX_WRITTEN_BYTES = 20 * 10**6, 2 * 10**9
"""Within the folders that are too large: for all small parts, and for a file that is written."""


@dataclass(frozen=True)
class ProjectFiles:
    """All paths are resolved."""

    project: Path
    folder: Path
    """Where the program starts, relative to the project."""
    checkout: Path | None = None
    known: Collection[str] = ()
    """The files that git tracks."""
    hidden: Collection[str] = ()
    """New source files, which only the working tree's side is to have."""
    read_only: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    """What the user lets a command really write, in the project or elsewhere."""
    cache: Path | None = None
    """torchpace's own, which stays as it is."""

    @property
    def layers(self) -> list[Path]:
        """The first that has a file gives it."""
        return [*dict.fromkeys(filter(None, [self.checkout, self.project]))]

    @cached_property
    def tracked(self) -> list[str]:
        """The files of the project for which the checkout has the say."""
        return [*self.known, *self.hidden]

    @cached_property
    def tracked_folders(self) -> set[Path]:
        return {parent for name in self.tracked for parent in Path(name).parents}

    @cached_property
    def linked_folders(self) -> list[Path]:
        """Tracked ones that the user has replaced with a link, as to their data. The link wins."""
        return sorted(name for name in self.tracked_folders if (self.project / name).is_symlink())

    @cached_property
    def absent(self) -> list[Path]:
        """The tracked files that the revision lacks."""
        missing = (name for name in self.tracked if not os.path.lexists(self.layers[0] / name))
        return [self.project / name for name in missing]

    def is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self.project)

    def is_checked_out(self, path: Path) -> bool:
        return bool(self.checkout and path.is_relative_to(self.checkout))

    def target_of(self, link: Path) -> Path:
        """A link of the checkout leads where it would from the project."""
        if self.checkout and self.is_checked_out(link):
            link = self.project / link.parent.relative_to(self.checkout) / link.readlink()
        return Path(os.path.realpath(link))

    def is_left_alone(self, path: Path) -> bool:
        """Whether it needs no copy. An environment is only read, as its bytecode is elsewhere."""
        if path == self.cache or (path.parent.name == ".git" and path.name in ("objects", "lfs")):
            return True
        if any(map(path.is_relative_to, self.read_only)) and not self.is_checked_out(path):
            return True
        marks = () if path in self.layers else ("pyvenv.cfg", "conda-meta")
        return any(os.path.lexists(path / mark) for mark in marks)


class EarlyCopies:
    """Copies of the files that a command changes, which are put into its overlay before it starts.

    An overlay makes such a copy by itself when a file is opened for writing. But that would be
    timed, and in a user namespace it fails for a file or folder of another owner or group.
    Each is at its own absolute path below `folder`. A run gets hard links to them.
    """

    def __init__(self, folder: Path, files: ProjectFiles) -> None:
        self.folder, self._files = folder, files
        self._paths: set[Path] = set()
        self.whole: set[Path] = set()
        """Folders that the command renames or removes, which may work only for a new one."""

    def learn(self, writes: Iterable[Write], failed: bool) -> bool:
        """Whether there is a new one. Costly ones may not be needed, and wait for a failure."""
        known = len(self._paths) + len(self.whole)
        for write in writes:
            path = next(one for one in (write.path, *write.path.parents) if self._sources(one))
            source = self._sources(path)[0]
            if source.is_dir() and os.access(source, os.W_OK):
                self._paths.add(path)
                if failed and write.removes and path == write.path:
                    self.whole.add(path)
            elif source.is_file() and os.access(source, os.R_OK | os.W_OK):
                is_needed = failed or write.keeps_content or source.stat().st_size < SMALL_BYTES
                self._paths.add(path if is_needed else path.parent)
            elif os.access(source.parent, os.W_OK):
                self._paths.add(path.parent)
        return len(self._paths) + len(self.whole) > known

    def renew(self) -> None:
        """A file that the last run left unchanged is not copied again."""
        for path in sorted(self._paths):
            copy, sources = self.folder / path.relative_to("/"), self._sources(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path in self.whole:
                remove_tree(copy)
                for source in reversed(sources):
                    shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True)
                with suppress(OSError):
                    os.setxattr(copy, "user.overlay.opaque", b"y")
            elif sources and sources[0].is_dir():
                copy.mkdir(exist_ok=True)
            elif sources and not (copy.exists() and _state(copy) == _state(sources[0])):
                copy.unlink(missing_ok=True)
                shutil.copy2(sources[0], copy)

    def changed_in(self, root: Path) -> Path | None:
        """One that a process with this root has changed or removed."""
        for path in sorted(self._paths):
            sources, seen = self._sources(path), root / path.relative_to("/")
            if not (sources and (path in self.whole or sources[0].is_file())):
                continue
            if not seen.exists() or seen.stat().st_mtime_ns != sources[0].stat().st_mtime_ns:
                return path
        return None

    def _sources(self, path: Path) -> list[Path]:
        """None for a link, nor for what is behind one."""
        files = self._files
        paths = [path]
        if files.is_inside(path):
            paths = [layer / path.relative_to(files.project) for layer in files.layers]
        paths = [one for one in paths if os.path.lexists(one)]
        return paths if all(os.path.realpath(one) == str(one) for one in paths) else []


def _state(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_mode


class _TooLarge(Exception):
    pass


class ProjectCopy:
    """Large files, and folders with many, get links, through which they can only be read."""

    def __init__(self, files: ProjectFiles, root: Path, writable: Collection[Path]) -> None:
        self.files, self.root, self._writable = files, root, writable
        self._entries: dict[Path, tuple[Literal["link", "folder", "file"], Path]] = {}
        self._tracked = set(map(Path, files.tracked))
        self._too_large: set[str] = set()
        """Names at the top of the project."""
        self._written: set[Path] = set()
        self._plan()

    def link_above(self, path: Path) -> Path | None:
        """The linked file or folder that is or holds a real path."""
        targets = (target for kind, target in self._entries.values() if kind == "link")
        return next(filter(path.is_relative_to, targets), None)

    def learn(self, refused: Collection[Path]) -> bool:
        """Copy the linked files that were to be written. Returns whether the copy has changed."""
        if not any(self.link_above(path) for path in refused if path not in self._written):
            return False
        earlier = self._entries
        self._written.update(refused)
        self._plan()
        if has_changed := self._entries != earlier:
            self.renew()
        return has_changed

    def _plan(self) -> None:
        while True:
            self._entries, self._sizes, self._spare = {}, Counter[str](), SPARE_BYTES
            try:
                for name in self.files.linked_folders:
                    self._add(name, self.files.project / name, ())
                for layer in self.files.layers:
                    self._add_all(Path(), layer, ())
                return
            except _TooLarge:
                self._too_large.add(self._sizes.most_common(1)[0][0])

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
        is_in_large = name.parts[0] in self._too_large and not files.is_checked_out(target)
        if not is_link and files.project / name in self._writable:
            self._entries[name] = "link", files.project / name
        elif is_link and files.is_inside(target):
            self._entries[name] = "link", self.root / target.relative_to(files.project)
        elif any(map(target.is_relative_to, self._writable)) and not files.is_checked_out(target):
            self._entries[name] = "link", target
        elif not os.path.lexists(target):  # so that a new file can take the link's place
            return
        elif target in through or not self._is_copied(target, is_in_large):
            self._entries[name] = "link", target
        elif target.is_dir():
            self._entries[name] = "folder", target
            self._add_all(name, target, (*through, target) if is_link else through)
        else:
            self._entries[name] = "file", target
            if not (is_in_large or files.is_checked_out(target)):
                self._count(name, target.stat().st_size + FILE_BYTES)

    def _is_copied(self, path: Path, is_in_large: bool) -> bool:
        """A folder's own entries are asked in turn."""
        is_data = os.access(path, os.R_OK) and (path.is_dir() or path.is_file())
        if not is_data or self.files.is_left_alone(path):
            return False
        if not is_in_large:
            return True
        size, limit = path.stat().st_size, min(SMALL_BYTES, self._spare)
        if any(written.is_relative_to(path) for written in self._written):
            limit = MAX_BYTES if path.is_dir() else MAX_WRITTEN_BYTES
        if path.is_dir():
            with os.scandir(path) as entries:
                size = FILE_BYTES * len([*islice(entries, limit // FILE_BYTES + 1)])
        if size <= limit:
            self._spare = max(0, self._spare - size)
        return size <= limit

    def _count(self, name: Path, size: int) -> None:
        self._sizes[name.parts[0]] += size
        if self._sizes.total() > MAX_BYTES:
            raise _TooLarge
