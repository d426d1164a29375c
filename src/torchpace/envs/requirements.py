"""What a revision asks to have installed, whichever files it says that in."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pip_requirements_parser import RequirementsFile
from pydantic import BaseModel

from .._util.errors import BuildError
from .._util.files import TemporaryFolder, path_of
from .._util.masking import masked
from .._util.tools import run_tool
from .cache import kept_copies

_FOR_UV = {
    "pre": "--prerelease=allow",
    "no_index": "--no-index",
    "no_binary": "--no-binary={}",
    "only_binary": "--only-binary={}",
    "trusted_hosts": "--allow-insecure-host={}",
}
_AS_UV_DOES = ("prefer_binary", "require_hashes")
MAX_DEPTH = 10


class Requirements(BaseModel):
    """No line of it has a path into a checkout, so equal needs of two commits are equal."""

    requirements: list[str] = []
    locked: list[str] = []
    """A lock file's exact versions and URLs."""
    constraints: list[str] = []
    overrides: list[str] = []
    hashes: dict[str, list[str]] = {}
    """By pin, such as `six==1.17.0`."""
    default_index: str | None = None
    indexes: list[str] = []
    """Those that are searched before the default one."""
    sources: dict[str, str] = {}
    """The only index that a package may come from, by its name."""
    options: list[str] = []
    """For uv, such as `--find-links=FOLDER`."""
    local: dict[Path, list[str]] = {}
    """Folders, wheels and sdists, each with its extras. They go into the commit's virtualenv."""

    def __or__(self, other: "Requirements") -> "Requirements":
        merged: dict[str, Any] = {}
        for name, own in self:
            theirs = getattr(other, name)
            if isinstance(own, list):
                merged[name] = list(dict.fromkeys([*own, *theirs]))
            else:
                merged[name] = theirs | own if isinstance(own, dict) else own or theirs
        return Requirements(**merged)


def requirement_name(line: str) -> str:
    """Empty for a URL without a name."""
    match = re.match(r"[A-Za-z0-9][\w.-]*(?![\w.+-]*://)", line)
    return canonicalize_name(match[0]) if match else ""


def parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def is_met(line: str, packages: Mapping[str, str]) -> bool:
    asked, version = parsed(line), packages.get(requirement_name(line))
    return bool(asked and version and not asked.url and asked.specifier.contains(version, True))


def unpinned(line: str) -> str:
    """Its name, extras and marker."""
    if (requirement := parsed(line)) is None:
        return line
    name = with_extras(requirement.name, requirement.extras)
    return f"{name}; {requirement.marker}" if requirement.marker else name


def with_extras(name: str, extras: Collection[str]) -> str:
    return f"{name}[{','.join(sorted(extras))}]" if extras else name


def unpin(lines: Iterable[str], names: Collection[str]) -> list[str]:
    """The lines of these packages lose their versions."""
    return [unpinned(line) if requirement_name(line) in names else line for line in lines]


def without(lines: Iterable[str], names: Collection[str]) -> list[str]:
    return [line for line in lines if requirement_name(line) not in names]


def versions_of(lines: Iterable[str]) -> dict[str, str]:
    """From package name to version, for the lines that pin exactly."""
    return {
        canonicalize_name(requirement.name): specifier.version
        for requirement in filter(None, map(parsed, lines))
        for specifier in requirement.specifier
        if specifier.operator == "==" and "*" not in specifier.version
    }


@cache
def python_version(python: str) -> str:
    return run_tool([python, "-V"]).stdout.split()[1]


def applies(marker: Marker | str | None, python: str, **more: str | frozenset[str]) -> bool:
    """To this Python on this machine."""
    if not marker:
        return True
    version = python_version(python)
    own = dict.fromkeys(["python_full_version", "implementation_version"], version)
    own["python_version"] = ".".join(version.split(".")[:2])
    return Marker(str(marker)).evaluate({**own, **more})


@dataclass(frozen=True)
class RequirementsReader:
    """Reads requirements files with pip's own parser."""

    project: Path
    """Where the paths of packages start."""
    python: str
    cache: Path

    def file(self, path: Path, as_constraints: bool = False, depth: int = 0) -> Requirements:
        if not path.is_file() or depth > MAX_DEPTH:
            name = os.path.relpath(path, self.project)
            raise BuildError(
                f"its requirements include {name}, which is missing or includes itself."
            )
        return self._read(path, path.parent, path.name, as_constraints, depth)

    def lines(self, lines: Sequence[str], origin: str) -> Requirements:
        """As if they were a file in the project's folder."""
        with TemporaryFolder() as folder:
            (path := Path(folder, "lines.txt")).write_text("\n".join(lines))
            return self._read(path, self.project, origin, False, 0)

    def _read(
        self, path: Path, folder: Path, name: str, as_constraints: bool, depth: int
    ) -> Requirements:
        try:
            file = RequirementsFile.from_file(str(path))
        except UnicodeDecodeError:
            raise BuildError(f"its {name} is not UTF-8 text. Save it as UTF-8.") from None
        for invalid in file.invalid_lines:
            line = masked(invalid.line)[:200]
            raise BuildError(f"its {name} has a line that is no requirement: {line!r}. Correct it.")
        needs = Requirements()
        for requirement in file.requirements:
            self._add(needs, requirement, as_constraints)
        for option, given in (item for line in file.options for item in line.options.items()):
            for value in given if isinstance(given, list) else [given]:
                if option in ("requirements", "constraints"):
                    is_constraint = as_constraints or option == "constraints"
                    needs |= self._included(value, folder, is_constraint, depth + 1)
                elif option not in _AS_UV_DOES:
                    needs |= self._option(option, value, folder, name)
        return needs

    def _included(self, name: str, folder: Path, as_constraints: bool, depth: int) -> Requirements:
        if "://" in name:
            return Requirements(requirements=[f"{'-c' if as_constraints else '-r'} {name}"])
        return self.file(folder / name, as_constraints, depth)

    def _add(self, needs: Requirements, given: Any, as_constraint: bool) -> None:
        if not applies(given.marker, self.python):
            return
        url = given.link.url.replace("${PROJECT_ROOT}", str(self.project)) if given.link else ""
        if url.startswith("file:") or (url and "://" not in url):
            path = str(path_of(url)) if url.startswith("file:") else url.partition("#")[0]
            local = Path(os.path.normpath(self.project / path.replace("//", "/")))
            needs.local[local] = sorted(given.extras)
            return
        version = f" @ {url}" if url else given.specifier or ""
        line = f"{with_extras(given.name, given.extras)}{version}" if given.name else url
        (needs.constraints if as_constraint else needs.requirements).append(line)
        for name, version in versions_of([line]).items() if given.hash_options else ():
            needs.hashes[f"{name}=={version}"] = given.hash_options

    def _option(self, option: str, value: str, folder: Path, file: str) -> Requirements:
        if option == "index_url":
            return Requirements(default_index=value)
        if option == "extra_index_urls":
            return Requirements(indexes=[value])
        if option == "find_links":
            if "://" in value:
                return Requirements(options=[f"--find-links={value}"])
            places = [place for base in (folder, self.project) if (place := base / value).is_dir()]
            if not places:
                raise BuildError(f"its {file} looks for wheels in {value}, which is no folder.")
            return find_links(sorted(p for p in places[0].iterdir() if p.is_file()), self.cache)
        if option not in _FOR_UV:
            flag = option.replace("_", "-")
            raise BuildError(f"its {file} has --{flag}, which uv lacks. Drop it, or use --python.")
        return Requirements(options=[_FOR_UV[option].format(value)])


def find_links(files: Sequence[Path], cache: Path) -> Requirements:
    """A namesake on an index gets no chance by having a later version."""
    wheels = [file.name.split("-") for file in files if file.suffix == ".whl"]
    versions: dict[str, list[str]] = {}
    for name, version, *_ in (parts for parts in wheels if len(parts) > 4):
        versions.setdefault(canonicalize_name(name), []).append(version)
    only = [f"{name}=={own[0]}" for name, own in versions.items() if len(set(own)) == 1]
    return Requirements(options=[f"--find-links={kept_copies(files, cache)}"], constraints=only)
