"""What a revision asks to have installed, whichever files it says that in."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel

from .._util.tools import run_tool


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
