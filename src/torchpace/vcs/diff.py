"""What differs between two revisions."""

import re
from collections.abc import Iterable
from functools import cached_property

from .git import NamedCommit, git_paths

COMPILED = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inl|inc|tpp|hip|mm|S|pyx|pxd|pxi|rs|go|[fF](90)?)(\.in)?$"
)
"""The sources of compiled code."""
RECIPE = re.compile(
    r"(^|/)(setup\.py|pyproject\.toml|CMakeLists\.txt|.*\.cmake|meson\.build|Makefile|Cargo\.(toml|lock))$"
)
"""The files that say how that is built."""


class Diff:
    def __init__(self, old: NamedCommit, new: NamedCommit) -> None:
        self.old, self.new = old, new

    @cached_property
    def files(self) -> list[str]:
        old, new = self.old, self.new
        changed = git_paths(old.repo.path, "diff-tree", "-r", "--name-only", old.commit, new.commit)
        return sorted({*changed, *set(old.repo.edited_files()) ^ set(new.repo.edited_files())})

    @cached_property
    def old_files(self) -> set[str]:
        return self.old.repo.all_files(self.old.commit)

    @cached_property
    def new_files(self) -> set[str]:
        return self.new.repo.all_files(self.new.commit)

    def texts(self, name: str) -> tuple[str, str]:
        """Empty where it is missing."""
        return self.old.read("", name) or "", self.new.read("", name) or ""

    def paths_of(self, names: Iterable[str]) -> dict[str, str]:
        """In the new revision, by name. An installed file lacks a first part, such as src/."""
        by_end: dict[str, str] = {}
        for path in sorted(self.new_files, key=len, reverse=True):
            parts = path.split("/")
            by_end.update(("/".join(parts[at:]), path) for at in range(len(parts)))
        return {name: by_end[name] for name in names if name in by_end}
