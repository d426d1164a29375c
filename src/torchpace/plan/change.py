"""The change between revisions, as far as checking them out doesn't bring it to the sides."""

import fnmatch
import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePath

from .._util.errors import TorchpaceError
from .._util.text import digest
from ..config import Config
from ..envs import locks
from ..envs.declared import declaring_files, differing_needs, listed
from ..envs.manifest import REQUIREMENTS
from ..envs.matrix import MatrixEntry
from ..envs.requirements import Requirements, is_met
from ..vcs.diff import COMPILED, RECIPE, Diff
from ..vcs.git import NamedCommit

NOT_SHIPPED = re.compile(
    r"(^|/)(tests?|docs?|examples?|samples?|demos?|tools|scripts|deploy\w*|android|ios)/"
)
_OF_CONDA = ("env*.y*ml", "conda*.y*ml", "pixi.lock")
_BUILD_TOOLS = ("setuptools", "hatch", "scikit-build", "meson-python", "maturin")


class Change:
    def __init__(
        self, config: Config, entry: MatrixEntry, revisions: Sequence[NamedCommit], command: str
    ) -> None:
        """`revisions` are two or more, oldest first. `command` is empty unless one was typed."""
        self._command = command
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
        inside = (file for file in self.files if PurePath(file).is_relative_to(self._folder))
        has_sources = bool(self.submodules) or any(map(COMPILED.search, self.diff.new_files))
        shaping = (f for f in inside if f in self.submodules or self._shapes_the_build(f))
        return [*filter(COMPILED.search, self.files), *(shaping if has_sources else ())]

    @cached_property
    def builds(self) -> bool:
        """Whether the project's own wheel may differ in its compiled code."""
        is_declined = self.config.build_command == ()
        shipped = (file for file in self.compiled if not NOT_SHIPPED.search(file))
        return not is_declined and any(not file.endswith("Makefile") for file in shipped)

    @cached_property
    def submodules(self) -> list[str]:
        return re.findall(r"path *= *(.+)", self.diff.new.read("", ".gitmodules") or "")

    @cached_property
    def declaring(self) -> list[str]:
        """The changed files whose requirements differ. A command's folders may have their own."""
        root, places = self.config.repo_path.resolve(), [".", *self._command.split()]
        places += [name.replace(".", "/") for name in re.findall(r"-m +([\w.]+)", self._command)]
        paths = (Path(os.path.normpath(Path.cwd() / place)) for place in places)
        inner = [path.relative_to(root) for path in paths if path.is_relative_to(root)]
        folders = {self._folder, *(folder for path in inner for folder in (path, *path.parents))}
        lists = declaring_files(self.diff.new_files, folders)
        included = " ".join(listed(self.diff.new, [f for f in lists if f.endswith(".txt")]))
        files = declaring_files(self.files, folders)
        files += [f for f in self.files if f.endswith(".txt") and PurePath(f).name in included]
        return [
            file
            for file in dict.fromkeys(files)
            if len({frozenset(listed(one, [file])) for one in self.revisions}) > 1
        ]

    @property
    def dependency_files(self) -> list[str]:
        return self._changed_locks or self.declaring

    @cached_property
    def needs(self) -> dict[str, Requirements]:
        """By a revision's code: its dependencies that differ, in an existing environment."""
        is_left = self.syncs_itself or self.config.settings.lock_file is False
        if is_left or not ((base := self.entry.interpreter) and self.dependency_files):
            return {}
        files = [*self._changed_locks, *self.declaring]
        keys = {one.code: digest(ascii([one.read("", f) for f in files])) for one in self.revisions}
        distinct = {keys[one.code]: one for one in self.revisions}
        found = differing_needs(self.config, base, list(distinct.values()), self.declaring)
        return {code: found[list(distinct).index(key)] for code, key in keys.items()}

    @cached_property
    def installs(self) -> bool:
        """Whether the existing environment lacks one of those."""
        packages = self.entry.interpreter.packages if self.entry.interpreter else {}
        lines = (line for needs in self.needs.values() for line in needs.requirements)
        return not all(is_met(line, packages) for line in lines)

    def refuse_unread_lock(self) -> None:
        """Unless another file says how the dependencies differ, both sides would get the same."""
        is_exported = self._changed_locks or str(self._folder / REQUIREMENTS) in self.declaring
        if self.config.settings.lock_file is not True or is_exported or self.syncs_itself:
            return
        patterns = [*locks.OTHERS, *(_OF_CONDA if self.entry.interpreter else ())]
        for name in (name for one in patterns for name in fnmatch.filter(self._names, one)):
            old, new = map(_without_comments, self.diff.texts(str(self._folder / name)))
            is_other_yaml = name.startswith("env") and "dependencies:" not in [*old, *new]
            if old != new and not is_other_yaml:
                raise TorchpaceError(
                    f"{name} differs between {self.diff.old.label} and {self.diff.new.label}, and "
                    "is not read, so its change would not be measured. Make an environment from "
                    'each and use --pythons, or export it and name that file in "lock_file". '
                    '`"lock_file": false` ignores it.'
                )

    def _shapes_the_build(self, file: str) -> bool:
        if not file.endswith("pyproject.toml"):
            return bool(RECIPE.search(file))
        old, new = map(build_settings, self.diff.texts(file))
        return old != new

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


def build_settings(pyproject: str) -> object:
    """What that file says of how its wheel is built."""
    with suppress(ValueError):
        toml = tomllib.loads(pyproject)
        return [toml.get("build-system"), *map(toml.get("tool", {}).get, _BUILD_TOOLS)]
    return pyproject


def _without_comments(text: str) -> list[str]:
    return re.sub(r"(?m)(^|\s)#.*|^name:.*", "", text).split()
