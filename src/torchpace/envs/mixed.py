"""Environments between two others: links to one's packages, and to some of the other's."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from ..config import Config
from ..processes.target import Target
from .distributions import (
    LINKS,
    Distribution,
    copy_scripts,
    distributions,
    installed_versions,
    site_of,
)
from .requirements import applies, parsed, python_version
from .virtualenvs import Environments, in_virtualenv

_Owners = dict[str, set[str]]
"""From a path in a site, of a file or a folder, to the packages that have files there."""


class Difference:
    def __init__(self, old: Target, new: Target) -> None:
        self.old, self.new = old, new
        self.before, self.after = distributions(old.sites), distributions(new.sites)

    @cached_property
    def names(self) -> set[str]:
        """Of the packages that differ, if only in their build."""
        before, after = self.before, self.after
        return (before.keys() ^ after.keys()) | {
            name for name in before.keys() & after.keys() if before[name].differs_from(after[name])
        }

    @property
    def has_other_python(self) -> bool:
        return self.old.python.resolve() != self.new.python.resolve()

    def needs(self) -> dict[str, set[str]]:
        """For each, those that must move with it or before it, so that all requirements are met."""
        needs: dict[str, set[str]] = {name: set() for name in self.names}
        for name in self.names:
            for other in self._unmet(self.after.get(name), self.before):
                needs[name].add(other)
            for other in self._unmet(self.before.get(name), self.after):
                needs[other].add(name)
        return needs

    def _unmet(self, one: Distribution | None, by: Mapping[str, Distribution]) -> Iterator[str]:
        for needed in filter(None, map(parsed, one.requires if one else [])):
            name = canonicalize_name(needed.name)
            if name not in self.names or not applies(needed.marker, str(self.new.python), extra=""):
                continue
            if name not in by or not needed.specifier.contains(by[name].version, True):
                yield name

    @cached_property
    def owners(self) -> _Owners:
        owners: _Owners = {}
        for one in (*self.before.values(), *self.after.values()):
            for file in (one.info.name, *one.files):
                while file and one.name not in owners.setdefault(file, set()):
                    owners[file].add(one.name)
                    file = file.rpartition("/")[0]
        return owners

    def stray_files(self) -> list[str]:
        """Those that Python runs as it starts, that belong to no package, and that differ."""
        old, new = (
            {
                (path.name, path.read_bytes())
                for site in target.sites
                for path in (*site.glob("*.pth"), *site.glob("*customize.py"))
                if path.name not in self.owners and "torchpace" not in path.name
            }
            for target in (self.old, self.new)
        )
        return sorted({name for name, _ in old ^ new})

    def imported(self) -> set[str]:
        """By the bytecode that the new side has left, where that is kept apart."""
        folder = self.new.bytecode
        return {
            name
            for site in self.new.sites
            for path in (folder / site.relative_to("/")).glob("*")
            for top in (path.name, f"{path.name.partition('.')[0]}.py")
            for name in self.owners.get(top, ())
            if path.is_file() or any(path.rglob("*.pyc"))
        }


@dataclass(frozen=True)
class MixedSpec:
    """The old side's code and variables. It borrows the leases of both sides."""

    config: Config
    difference: Difference
    moved: frozenset[str]
    label: str
    with_new_python: bool = False

    def build(self) -> Target:
        old, new = self.difference.old, self.difference.new
        python = (new if self.with_new_python else old).python
        environments = Environments(self.config, str(python.resolve()))
        both = (self.difference.before, self.difference.after)
        identity = [
            [(str(d.info), d.info.stat().st_mtime_ns) for d in own.values()] for own in both
        ]
        key = environments.key("mixed", identity, sorted(self.moved), list(map(str, old.sites)))
        lease = environments.entry(key, lambda path: self._build(path, environments))
        self._share_bytecode(site := site_of(lease.path))
        variables = {"PYTHONPYCACHEPREFIX": str(old.bytecode), "PYTHONDONTWRITEBYTECODE": ""}
        target = replace(old, label=self.label, variables={**old.variables, **variables})
        target = in_virtualenv(target, lease.path)
        return replace(target, packages=installed_versions([site]), leases=[lease], sites=[site])

    def _build(self, path: Path, environments: Environments) -> None:
        difference, installer = self.difference, environments.installer
        installer.create_virtualenv(environments.python, path)
        unfit = self._unfit(environments.python)
        self._link(site_of(path), "", self.moved | unfit, unfit)
        copy_scripts(path, [side.python.parent for side in (difference.old, difference.new)])
        if pins := [f"{name}=={difference.before[name].version}" for name in sorted(unfit)]:
            try:
                installer.install(path / "bin" / "python", pins, compiled=False)
            except BuildError as error:
                raise BuildError(
                    f"its old packages can't be had for the new Python: {error}"
                ) from None

    def _unfit(self, python: str) -> set[str]:
        """The old packages that stay, but were compiled for another Python."""
        difference = self.difference
        minors = {python_version(one).split(".")[1] for one in (python, str(difference.old.python))}
        compiled = {name for name, one in difference.before.items() if one.is_compiled}
        return compiled - self.moved if len(minors) > 1 else set()

    def _link(self, site: Path, folder: str, moved: Collection[str], left_out: set[str]) -> None:
        """Each file or folder as a whole, unless packages of both sides share it."""
        difference = self.difference
        old, new = (_entries(t.sites, folder) for t in (difference.old, difference.new))
        for name in (old.keys() | new.keys()) - {"__pycache__", LINKS}:
            inside = f"{folder}{name}"
            owners = difference.owners.get(inside, set())
            sources = [*old.get(name, []), *new.get(name, [])]
            going = owners.intersection(moved)
            is_namespace = len(old.get(name, [])) > 1 or len(new.get(name, [])) > 1
            is_namespace &= not (sources[0] / "__init__.py").exists() and bool(owners)
            is_shared = bool(going) and (
                owners != going or (len(owners) > 1 and bool(owners & left_out))
            )
            if (is_shared or is_namespace) and all(map(Path.is_dir, sources)):
                (site / inside).mkdir()
                self._link(site, f"{inside}/", moved, left_out)
            elif not (owners & left_out or os.path.lexists(site / inside)):
                found = new.get(name) if going else old.get(name)
                if found := found or (old.get(name) if owners - going else None):
                    (site / inside).symlink_to(found[0])

    def _share_bytecode(self, site: Path) -> None:
        """It goes by a file's path, and compiling torch anew for each takes many seconds."""
        folder = self.difference.old.bytecode
        for path in site.iterdir():
            own = folder / path.relative_to("/")
            if path.is_symlink() and path.name.isidentifier() and not os.path.lexists(own):
                shared = folder / path.readlink().relative_to("/")
                shared.mkdir(parents=True, exist_ok=True)
                own.parent.mkdir(parents=True, exist_ok=True)
                own.symlink_to(shared)


def _entries(sites: Sequence[Path], folder: str) -> dict[str, list[Path]]:
    """Without the metadata of a package that an earlier site hides."""
    seen = {one.info for one in distributions(sites).values()} if not folder else set()
    entries: dict[str, list[Path]] = {}
    for place in (site / folder for site in sites if (site / folder).is_dir()):
        for path in place.iterdir():
            if folder or not path.name.endswith("-info") or path in seen:
                entries.setdefault(path.name, []).append(path)
    return entries
