"""The change between revisions, as far as checking them out doesn't bring it to the sides."""

import fnmatch
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePath

from .._util.errors import TorchpaceError
from ..config import Config
from ..envs import locks
from ..envs.declared import declaring_files, differing_needs, listed
from ..envs.matrix import MatrixEntry
from ..envs.requirements import Requirements, is_met
from ..vcs.diff import COMPILED, RECIPE, Diff
from ..vcs.git import NamedCommit

_OF_CONDA = ("environment.y*ml", "pixi.lock")


class Change:
    def __init__(
        self, config: Config, entry: MatrixEntry, revisions: Sequence[NamedCommit], command: str
    ) -> None:
        """`revisions` are two or more, oldest first. `command` is empty unless one was typed."""
        self.syncs_itself = bool(re.search(r"\b(uv|pixi) run\b", command))
        """Whether the command installs its revision's dependencies."""
        self.config, self.entry, self.revisions = config, entry, revisions
        self.diff = Diff(revisions[0], revisions[-1])
        """From the first to the last."""
        self._folder = PurePath(config.repo_subdir)

    @cached_property
    def files(self) -> list[str]:
        """Those that differ between any two."""
        return sorted({file for two in pairwise(self.revisions) for file in Diff(*two).files})

    @cached_property
    def compiled(self) -> list[str]:
        """The changed sources of compiled code, and the files and submodules that may shape it."""
        inside = [file for file in self.files if PurePath(file).is_relative_to(self._folder)]
        modules = re.findall(r"path *= *(.+)", self.diff.new.read("", ".gitmodules") or "")
        has_sources = bool(modules) or any(map(COMPILED.search, self.diff.new_files))
        shaping = [file for file in inside if RECIPE.search(file) or file in modules]
        return [*filter(COMPILED.search, self.files), *(shaping if has_sources else ())]

    @cached_property
    def declaring(self) -> list[str]:
        """The changed files whose requirements differ. The current folder may have its own."""
        folders, root = {str(self._folder)}, self.config.repo_path.resolve()
        if Path.cwd().is_relative_to(root):
            folders.add(str(Path.cwd().relative_to(root)))
        return [
            file
            for file in declaring_files(self.files, folders)
            if len({frozenset(listed(one, [file])) for one in self.revisions}) > 1
        ]

    @property
    def dependency_files(self) -> list[str]:
        return self._changed_locks or self.declaring

    @cached_property
    def needs(self) -> dict[str, Requirements]:
        """By a revision's code: its dependencies that differ, in an existing environment."""
        if self.syncs_itself or not ((base := self.entry.interpreter) and self.dependency_files):
            return {}
        found = differing_needs(self.config, base, self.revisions, self.declaring)
        return {one.code: needs for one, needs in zip(self.revisions, found, strict=True)}

    @cached_property
    def installs(self) -> bool:
        """Whether the existing environment lacks one of those."""
        packages = self.entry.interpreter.packages if self.entry.interpreter else {}
        lines = (line for needs in self.needs.values() for line in needs.requirements)
        return not all(is_met(line, packages) for line in lines)

    def refuse_unread_lock(self) -> None:
        """Unless another file says how the dependencies differ, both sides would get the same."""
        if self.config.settings.lock_file is not True or self.dependency_files or self.syncs_itself:
            return
        patterns = [*locks.OTHERS, *(_OF_CONDA if self.entry.interpreter else ())]
        for name in (name for one in patterns for name in fnmatch.filter(self._names, one)):
            old, new = map(_without_comments, self.diff.texts(str(self._folder / name)))
            if old != new:
                raise TorchpaceError(
                    f"{name} differs between {self.diff.old.label} and {self.diff.new.label}, and "
                    "is not read, so its change would not be measured. Make an environment from "
                    'each and use --pythons, or export it and name that file in "lock_file". '
                    '`"lock_file": false` ignores it.'
                )

    @cached_property
    def _names(self) -> list[str]:
        """Of the changed files in the project's own folder."""
        return [PurePath(file).name for file in self.files if PurePath(file).parent == self._folder]

    @property
    def _changed_locks(self) -> list[str]:
        """A workspace has its lock file in a folder above."""
        named = self.config.settings.lock_file
        names = [named] if isinstance(named, str) else locks.NAMES if named else ()
        paths = {
            folder / name for folder in (self._folder, *self._folder.parents) for name in names
        }
        return [file for file in self.files if PurePath(file) in paths]


def _without_comments(text: str) -> list[str]:
    return re.sub(r"(?m)(^|\s)#.*|^name:.*", "", text).split()
