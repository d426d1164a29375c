"""The order in which an existing environment finds modules, as TORCHPACE_IMPORTS describes it.

A revision's code comes before any copy that is installed there. A few packages of torchpace's come
after everything, for an environment that lacks them.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from typing import Any


def arrange() -> None:
    order = json.loads(os.environ.get("TORCHPACE_IMPORTS", "{}"))
    if "checkout" in order:
        revision = _Revision(order["first"], Path(order["repo"]), Path(order["checkout"]))
        sys.path[:] = dict.fromkeys([*order["first"], *map(revision.twin, sys.path)])
        standard = (BuiltinImporter, FrozenImporter, PathFinder)
        sys.meta_path[:] = [f if f in standard else _Behind(f, revision) for f in sys.meta_path]
    if "last" in order:
        sys.meta_path.append(_Last(order["last"]))


class _Revision:
    def __init__(self, folders: list[str], repo: Path, checkout: Path) -> None:
        self.folders, self.repo, self.checkout = folders, repo, checkout

    def has(self, module: str) -> bool:
        spec = PathFinder.find_spec(module.partition(".")[0], self.folders)
        return spec is not None and spec.has_location  # a bare folder may be anything

    def twin(self, location: str) -> str:
        """An editable install leads into the user's repository. This is that place here."""
        path = Path(location).resolve()
        others = [self.checkout, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()]
        nested = [folder for folder in others if folder.is_relative_to(self.repo)]
        if not path.is_relative_to(self.repo) or any(map(path.is_relative_to, nested)):
            return location
        twin = self.checkout / path.relative_to(self.repo)
        # What git doesn't track, such as a cache of packages, is no part of any revision.
        tracked = (self.checkout.joinpath(*path.relative_to(self.repo).parts[:1])).exists()
        return str(twin) if tracked else location


class _Behind:
    """Keeps the finder of an editable install from mixing the working tree into a revision."""

    def __init__(self, finder: Any, revision: _Revision) -> None:
        self._finder, self._revision = finder, revision

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if not hasattr(self._finder, "find_spec") or self._revision.has(name):
            return None
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        if spec is None or not spec.has_location:
            return spec
        file = Path(str(spec.origin))
        folder = str(file.parents[1] if file.stem == "__init__" else file.parent)
        twin = self._revision.twin(folder)
        return spec if twin == folder else PathFinder.find_spec(name, [twin], target)


class _Last:
    """On sys.path these folders would come before an editable install that has a finder."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._folders, target) if path is None else None
