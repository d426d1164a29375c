"""The order in which a target finds modules, as TORCHPACE_IMPORTS describes it.

A revision's code comes before any other copy, installed or in the working tree. A few packages
of torchpace's come after everything, for an environment that lacks them.
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

SAME_PACKAGE = 0.5
"""Two folders of one name hold the same package if they share this much of their modules."""


def arrange() -> None:
    order = json.loads(os.environ.get("TORCHPACE_IMPORTS", "{}"))
    revision = None
    if "checkout" in order:
        first = [*order["first"], *_with_a_copy_elsewhere(order["packages"])]
        revision = _Revision(first, Path(order["repo"]), Path(order["checkout"]))
        twins = [twin for twin in map(revision.twin, sys.path) if twin not in sys.path]
        sys.path[:] = dict.fromkeys([*first, *map(revision.twin, sys.path)])
        standard = (BuiltinImporter, FrozenImporter, PathFinder)
        sys.meta_path[:] = [f if f in standard else _Behind(f, revision) for f in sys.meta_path]
        # For a Python that the case starts, as a timeraw_ does. The harness stays ahead.
        harness, *rest = os.environ["PYTHONPATH"].split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([harness, *first, *twins, *rest]))
    if "suite" in order:
        sys.meta_path.insert(0, _PathWatch(Path(order["repo"]), Path(order["suite"]), revision))
    if "last" in order:
        sys.meta_path.append(_Last(order["last"]))


def checkout_is_unused() -> bool:
    if (checkout := os.environ.get("TORCHPACE_CHECKOUT")) is None:
        return False
    modules = (module for module in list(sys.modules.values()) if type(module) is ModuleType)
    return not any(str(vars(module).get("__file__")).startswith(checkout) for module in modules)


def _with_a_copy_elsewhere(packages: list[str]) -> Iterator[str]:
    """The folders of those packages of the checkout that the environment has a copy of."""
    for package in map(Path, packages):
        taken = package.name in sys.modules or package.name in sys.stdlib_module_names
        spec = None if taken else find_spec(package.name)
        if spec and spec.submodule_search_locations:
            ours = _modules_in(package)
            theirs = _modules_in(Path(next(iter(spec.submodule_search_locations))))
            if len(ours & theirs) >= SAME_PACKAGE * len(ours | theirs):
                yield str(package.parent)


def _modules_in(package: Path) -> set[str]:
    return {"__init__", *(module.name for module in iter_modules([str(package)]))}


class _PathWatch:
    """Finds nothing. A folder of the working tree that the suite puts on sys.path goes last."""

    def __init__(self, repo: Path, suite: Path, revision: "_Revision | None") -> None:
        self._repo, self._suite, self._revision = repo, suite, revision
        self._seen = list(sys.path)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        if path is not None or sys.path == self._seen:
            return
        before, self._seen = self._seen, list(sys.path)  # resolving a path may import something
        kept, last = [], []
        for entry in sys.path:
            is_new = sys.path.count(entry) > before.count(entry)
            if is_new and self._is_code(Path(entry).resolve()):
                last.append(entry)
                if self._revision and (twin := self._revision.twin(entry)) != entry:
                    kept.append(twin)
            else:
                kept.append(entry)
        sys.path[:] = self._seen = [*kept, *dict.fromkeys(last)]

    def _is_code(self, path: Path) -> bool:
        """Not in an environment that lies in the repository: OpenCV adds a folder of its own."""
        if not path.is_relative_to(self._repo) or "site-packages" in path.parts:
            return False
        others = [self._suite, Path(sys.prefix).resolve()]
        others += [self._revision.checkout] if self._revision else []
        return not any(self._repo in one.parents and path.is_relative_to(one) for one in others)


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
