"""Copies of the files that a command changes, which are put into its overlay before it starts.

An overlay makes such a copy by itself when a file is opened for writing. But that would be timed
in every run, and in a user namespace it fails for a file or folder of another owner or group.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .._util.files import remove_tree
from .accesses import Write
from .mounts import SMALL_BYTES
from .project_files import ProjectFiles


class EarlyCopies:
    """Each is at its own absolute path below `folder`. A run gets hard links to them."""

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
