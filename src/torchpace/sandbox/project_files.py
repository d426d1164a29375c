"""The files that one side's program sees: its revision's, over what git doesn't track."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class ProjectFiles:
    """All paths are resolved."""

    project: Path
    folder: Path
    """Where the program starts, relative to the project."""
    checkout: Path | None = None
    tracked: Collection[str] = ()
    """The files of the project for which the checkout has the say."""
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
