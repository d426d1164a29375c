"""The dependencies in which revisions differ, for an environment that was made without them."""

import ast
import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from .._util.errors import BuildError
from ..config import Config
from ..vcs.git import NamedCommit
from . import locks
from .checkouts import check_out
from .interpreters import Interpreter
from .manifest import read_manifest
from .requirements import (
    Requirements,
    RequirementsReader,
    applies,
    is_met,
    parsed,
    requirement_name,
    versions_of,
    without,
)
from .virtualenvs import Environments

_LISTS = r"(requirements/[^/]+|[^/]*(requirements|constraints)[^/]*)\.(txt|in)"
_DECLARING = rf"{_LISTS}|pyproject\.toml|setup\.py|setup\.cfg"


def declaring_files(files: Collection[str], folders: Collection[PurePath]) -> list[str]:
    """Those that list requirements, in one of these folders."""
    starts = "|".join(re.escape(f"{folder}/".removeprefix("./")) for folder in folders)
    return sorted(filter(re.compile(f"({starts})({_DECLARING})").fullmatch, files))


def listed(revision: NamedCommit, files: Collection[str]) -> set[str]:
    """The requirements in these files, and the other lines of requirements files."""
    return {line for file in files for line in _listed(file, revision.read("", file) or "")}


def differing_needs(
    config: Config, base: Interpreter, revisions: Sequence[NamedCommit], files: Collection[str]
) -> list[Requirements]:
    """For each revision. Of what is only optional or for development, those that `base` has."""
    environments = Environments(config, str(base.python))
    whole = [_needs(config, environments, revision, files) for revision in revisions]
    lines = [{*needs.requirements, *needs.locked} for needs in whole]
    for optional in (
        [set(n.constraints) for n in whole],
        [listed(one, files) for one in revisions],
    ):
        for own, more in zip(lines, optional, strict=True):
            own |= {
                line for line in more - set.intersection(*optional) if _is_installed(line, base)
            }
    names = {requirement_name(line) for own in lines for line in own - set.intersection(*lines)}
    found = []
    for own, needs in zip(lines, whole, strict=True):
        chosen = sorted(line for line in own if requirement_name(line) in names)
        installer = environments.installer.for_requirements(needs)
        for line in [line for line in chosen if _lifts_a_cap(line, lines[0])]:
            chosen.append(installer.newest(str(base.python), line))
        unmet = {requirement_name(line) for line in chosen if not is_met(line, base.packages)}
        # What differs in neither revision stays as the environment has it.
        limits = without([*needs.constraints, *needs.locked], base.packages.keys() - unmet)
        lists = {"requirements": chosen, "locked": [], "constraints": limits, "local": {}}
        found.append(needs.model_copy(update=lists))
    return found


def _lifts_a_cap(line: str, earlier: Collection[str]) -> bool:
    """Then the environment's version will do for both, but is not what the later one gets."""

    def cap(text: str) -> str:
        return str(sorted(re.findall(r"(?:<=?|~=) *[\d.]+|== *[\d.]+\*", text.partition(";")[0])))

    same = [one for one in earlier if requirement_name(one) == requirement_name(line)]
    is_capped = any(cap(one) != "[]" for one in same)
    return is_capped and cap(line) not in map(cap, same) and not versions_of([line])


def _is_installed(line: str, base: Interpreter) -> bool:
    asked = parsed(line)
    is_there = requirement_name(line) in base.packages
    return bool(asked and is_there and applies(asked.marker, str(base.python), extra=""))


def _needs(
    config: Config, environments: Environments, revision: NamedCommit, files: Collection[str]
) -> Requirements:
    with closing(check_out(environments, revision)) as lease:
        root = lease.path / "project"
        reader = RequirementsReader(
            root / config.repo_subdir, environments.python, config.cache_dir
        )
        lock_reader = locks.LockReader(reader, environments.installer, config.settings)
        try:
            manifest = read_manifest(root, lock_reader, Requirements())
            needs = manifest.needs | reader.lines(manifest.dependencies, "pyproject.toml")
            for path in (root / file for file in files if file.endswith(".txt")):
                if path.is_file():  # its packages come from where it says
                    other = replace(reader, project=path.parent).file(path)
                    needs |= other.model_copy(update={"requirements": [], "local": {}})
            return needs
        except BuildError as error:
            raise BuildError(
                f"The dependencies differ, and those of {revision.label} can't be read: "
                f"{str(error).replace('--python.', '--pythons.')}"
            ) from None


def _listed(file: str, text: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # installing says more
        if file.endswith(".toml"):
            yield from _of_pyproject(tomllib.loads(text.removeprefix("\ufeff")))
        elif file.endswith(".py"):
            values = (getattr(node, "value", None) for node in ast.walk(ast.parse(text)))
            yield from (one for one in values if isinstance(one, str) and _has_version(one))
        else:
            lines = re.sub(r"(?m)(^|\s)(#|--hash).*|\\$", "", text).splitlines()
            yield from filter(
                _has_version if file.endswith(".cfg") else None, map(str.strip, lines)
            )


def _of_pyproject(toml: dict[str, Any]) -> Iterator[str]:
    project, tools = toml.get("project", {}), toml.get("tool", {})
    lists = [project.get("dependencies", []), *toml.get("dependency-groups", {}).values()]
    lists += project.get("optional-dependencies", {}).values()
    yield from (line for own in lists for line in own if isinstance(line, str))
    yield from (f"-{source}" for source in tools.get("uv", {}).get("sources", {}).items())
    for name, value in tools.get("poetry", {}).get("dependencies", {}).items():
        version = str(value.get("version", "") if isinstance(value, dict) else value)
        if name != "python":
            yield name + re.sub(r"^(?=\d)", "==", re.sub(r"^[~^](?=\d)", ">=", version))


def _has_version(line: str) -> bool:
    return bool((asked := parsed(line)) and (asked.specifier or asked.url))
