"""The Python files of a revision as one program: which file an import means, and which name."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .definitions import Definition, Import, Module, module_of
from .tree import Tree

USUAL_ROOTS = ("", "src")


class Binding(NamedTuple):
    """What a name stands for in the end."""

    path: str
    """Empty if that is outside the project, or missing."""
    definition: Definition | None
    """None for the module itself."""
    key: str
    """Tells it from what else the name could stand for."""


class Program:
    """A path is in the revision, or else absolute and in the suite, which all revisions share."""

    def __init__(self, tree: Tree, suite: str, roots: Collection[str] = ()) -> None:
        """`roots` are the folders in which Python finds modules."""
        self.tree, self._suite, self._roots = tree, f"{suite}/", sorted({*USUAL_ROOTS, *roots})
        self.module, self.files_of = cache(self._module), cache(self._files_of)
        self.bindings, self.imports_of = cache(self._bindings), cache(self._imports_of)
        self.has, self.names = cache(self._has), cache(self._names)

    def imported_by(self, paths: Iterable[str], known: dict[str, None]) -> list[str]:
        """Add to `known` what importing these files is sure to import. Returns the new ones."""
        count, waiting = len(known), list(paths)[::-1]
        while waiting:
            if (path := waiting.pop()) not in known and self.has(path):
                known[path] = None
                waiting += self.imports_of(path)[0][::-1]
        return list(known)[count:]

    def is_foreign(self, path: str, name: str) -> bool:
        """Whether the file imports that name from outside the project."""
        bindings = self.bindings(path, name)
        is_its_own = name in self.module(path).bindings
        return is_its_own and bool(bindings) and not any(one.path for one in bindings)

    def _has(self, path: str) -> bool:
        return Path(path).is_file() if path.startswith(self._suite) else path in self.tree.blobs

    def _module(self, path: str) -> Module:
        if path.startswith("/") and self.has(path):
            return module_of(Path(path).read_bytes().decode(errors="surrogateescape"))
        return module_of(self.tree.text(path))

    def _files_of(self, folder: str, name: str) -> list[str]:
        """Of the module with this name, as a file in `folder` imports it."""
        level, inner = len(name) - len(name.lstrip(".")), name.lstrip(".").replace(".", "/")
        if level:
            roots = [posixpath.normpath(posixpath.join(folder, *[".."] * (level - 1)))]
        else:
            is_package = self.has(posixpath.join(folder, "__init__.py"))
            roots = self._roots if is_package else [*self._roots, folder]
        stems = (posixpath.join(root, inner).rstrip("/") for root in dict.fromkeys(roots))
        paths = (
            posixpath.normpath(stem + end) for stem in stems for end in ("/__init__.py", ".py")
        )
        return list(filter(self.has, paths))

    def resolve(self, path: str, parts: Iterable[str]) -> list[Binding]:
        """What a dotted name of that file may stand for."""
        found = [Binding(path, None, path)]
        for name in parts:
            modules = (one.path for one in found if one.path and not one.definition)
            found = [binding for module in modules for binding in self.bindings(module, name)]
        return found

    def files_imported(self, path: str, one: Import) -> list[str]:
        folder = posixpath.dirname(path)
        inner = self.files_of(folder, _submodule(one)) if one.name else []
        return [*self.files_of(folder, one.module), *inner]

    def _imports_of(self, path: str) -> tuple[list[str], list[Import]]:
        """The files that it always imports, and its imports of what the project lacks."""
        folder, others = posixpath.dirname(path), []
        above = posixpath.dirname(folder) if path.endswith("/__init__.py") else folder
        files = [posixpath.join(above, "__init__.py")]
        for one in self.module(path).imports:
            files += (own := self.files_imported(path, one))
            is_module = one.name in (None, "*") or self.files_of(folder, _submodule(one))
            if not (own and (is_module or self._offers(own, str(one.name)))):
                others.append(one)
        return files, others

    def _offers(self, paths: list[str], name: str) -> bool:
        return any(name in names or "__getattr__" in names for names in map(self.names, paths))

    def _names(self, path: str) -> set[str]:
        """Those that its module may have: its own, what it imports with a star, and submodules."""
        files = [path]
        for file in files:
            files += [one for one in self.starred(file) if one not in files]
        names = {name for file in files for name in self.module(file).bindings}
        if path.endswith("/__init__.py"):
            names |= set(self._modules_in(posixpath.dirname(path)))
        return names

    def _modules_in(self, folder: str) -> Iterator[str]:
        names = os.listdir(folder) if folder.startswith("/") else self.tree.folders.get(folder, ())  # noqa: PTH208
        return (name.removesuffix(".py") for name in names)

    def starred(self, path: str) -> list[str]:
        """The files of which it imports all names."""
        stars = (one for one in self.module(path).bindings.get("*", ()) if isinstance(one, Import))
        return [f for one in stars for f in self.files_of(posixpath.dirname(path), one.module)]

    def _bindings(self, path: str, name: str) -> list[Binding]:
        """All that a name of this file may stand for, in the order in which it is bound."""
        return list(dict.fromkeys(self._follow(path, name, set())))

    def _follow(self, path: str, name: str, seen: set[tuple[str, str]]) -> Iterator[Binding]:
        if (path, name) in seen or name not in self.names(path):
            return
        seen.add((path, name))
        folder, own = posixpath.dirname(path), self.module(path).bindings
        for one in sorted([*own.get(name, ()), *own.get("*", ())], key=lambda one: one.line):
            if isinstance(one, Definition):
                yield Binding(path, one, f"{path} {one.name}")
                continue
            files = self.files_of(folder, one.module)
            for file in files:
                if one.name is None:
                    yield Binding(file, None, file)
                elif found := list(self._follow(file, name if one.name == "*" else one.name, seen)):
                    yield from found
                    if one.name == "*":
                        yield Binding("", None, f"{file} {self._exports(file, name)}")
            if one.name and one.name != "*":
                files = [*files, *(inner := self.files_of(folder, _submodule(one)))]
                yield from (Binding(file, None, file) for file in inner)
            if not files:
                yield Binding("", None, f"{one.module} {one.name}")
        if path.endswith("/__init__.py") and name.isidentifier():
            yield from (Binding(file, None, file) for file in self.files_of(folder, f".{name}"))

    def _exports(self, path: str, name: str) -> bool:
        lists = self.module(path).by_name.get(str(["__all__"]), ())
        return not lists or any(f"'{name}" in one.head_words for one in lists)


def _submodule(one: Import) -> str:
    return f"{one.module}{'' if one.module.endswith('.') else '.'}{one.name}"
