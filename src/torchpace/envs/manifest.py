"""What a checkout declares: whether it is a package, what it needs, and where that comes from.

A wheel's metadata has only the names of its dependencies, and on an index such a name may be a
stranger's package. So their sources are read from pyproject.toml.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.tools import PYPI, is_same_index
from ..config.settings import Settings
from . import locks
from .locks import as_locked, read_toml
from .requirements import Requirements, applies, requirement_name, versions_of

logger = logging.getLogger(__name__)


REQUIREMENTS = "requirements.txt"


_ONLY_FOR_LOCKING = ("resolution", "prerelease", "exclude-newer", "index-strategy")


@dataclass(frozen=True)
class Manifest:
    is_package: bool
    needs: Requirements
    dependencies: list[str]
    """Those of the package, as far as they are known before it is built."""
    extras: list[str]
    build_requirements: list[str]
    folders: list[Path]
    """The project's, and those above it in the checkout."""


def read_manifest(root: Path, lock_reader: locks.LockReader, more: Requirements) -> Manifest:
    """`more` is what a conda environment file asks of pip."""
    reader, settings = lock_reader.reader, lock_reader.settings
    project = reader.project
    folders = [folder for folder in (project, *project.parents) if folder.is_relative_to(root)]
    toml = read_toml(project / "pyproject.toml")
    lock = _lock_file(folders, settings)
    is_package = _is_package(project, toml, lock)
    dependencies = toml.get("project", {}).get("dependencies", [])
    needs = more
    if lock:
        needs |= lock_reader.read(lock)
    elif (project / REQUIREMENTS).is_file():
        needs |= _beside(reader.file(project / REQUIREMENTS), dependencies, settings)
    if not (lock and lock.name == "uv.lock") and direct_names(folders) and "project" in toml:
        needs |= lock_reader.direct_sources()
    if not lock or lock.name not in locks.OF_TOOLS:
        needs |= reader.lines(_of_groups(toml, settings.groups), "pyproject.toml")
    extras = [*settings.extras, *needs.local.pop(project, [])]
    optional = toml.get("project", {}).get("optional-dependencies", {})
    chosen = set(map(canonicalize_name, extras))
    dependencies += [
        r for e, own in optional.items() if canonicalize_name(e) in chosen for r in own
    ]
    for folder in (project, *needs.local):
        own = folders if folder == project else [folder, *folders]
        needs |= _declared_indexes(own, reader.python, settings)
    build_requirements = toml.get("build-system", {}).get("requires", [])
    return Manifest(is_package, needs, dependencies, extras, build_requirements, folders)


def _lock_file(folders: Sequence[Path], settings: Settings) -> Path | None:
    project = folders[0]
    if settings.lock_file is False or str(settings.lock_file).endswith("pixi.lock"):
        return None
    if isinstance(settings.lock_file, str):
        if (named := project / settings.lock_file).is_file():
            return named
        logger.warning(f"A revision has no {settings.lock_file}, which `lock_file` names.")
    found = [project / name for name in locks.NAMES if (project / name).is_file()]
    found += [above / "uv.lock" for above in folders[1:] if _has_member(above, project)]
    others = [*found[1:], *project.glob(REQUIREMENTS)]
    if found and others and settings.lock_file is True:
        logger.info(f"Using {found[0].name}, not {others[0].name}. `lock_file` chooses another")
    unread = (path.name for pattern in locks.OTHERS for path in sorted(project.glob(pattern)))
    if not found and (name := next(unread, None)):
        logger.warning(
            f"{name} is not read, so a change to it is not measured. `lock_file` can name a "
            "requirements file or a pylock file."
        )
    return next(iter(found), None)


def _has_member(workspace: Path, project: Path) -> bool:
    sources = [one.get("source", {}) for one in read_toml(workspace / "uv.lock").get("package", [])]
    uv = _tools(workspace).get("uv", {})
    path = os.path.relpath(project, workspace)
    return "workspace" in uv and any(path in (s.get("editable"), s.get("virtual")) for s in sources)


def _is_package(project: Path, toml: dict[str, Any], lock: Path | None) -> bool:
    tools = toml.get("tool", {})
    switches = {"uv": "package", "poetry": "package-mode", "pdm": "distribution"}
    said = [tools[tool][key] for tool, key in switches.items() if key in tools.get(tool, {})]
    builds = (project / "setup.py").exists() or "build-system" in toml
    is_uvs_application = lock is not None and lock.name == "uv.lock"
    return bool(
        all(said) and (builds or any(said) or ("project" in toml and not is_uvs_application))
    )


def _beside(file: Requirements, dependencies: Sequence[str], settings: Settings) -> Requirements:
    """A requirements.txt beside declared dependencies locks them, or else constrains them."""
    pinned = versions_of(file.requirements)
    is_lock = all(requirement_name(line) in pinned or "://" in line for line in file.requirements)
    if dependencies and settings.lock_file is False:
        return Requirements()
    if is_lock and pinned:
        return as_locked(file)
    if not dependencies:
        return file
    declared = set(map(requirement_name, dependencies))
    if left := [name for name in map(requirement_name, file.requirements) if name not in declared]:
        logger.info(
            f"{REQUIREMENTS} only limits the versions of pyproject.toml's dependencies. "
            f'`"lock_file": "{REQUIREMENTS}"` also installs {left[0] or "its URLs"}'
        )
    named = list(filter(requirement_name, file.requirements))
    return file.model_copy(update={"requirements": [], "constraints": [*file.constraints, *named]})


def _of_groups(toml: dict[str, Any], groups: Sequence[str]) -> list[str]:
    try:
        return list(resolve_dependency_groups(toml.get("dependency-groups", {}), *groups))
    except ExceptionGroup as errors:
        reason = errors.exceptions[0]
        raise BuildError(f"{reason} in its pyproject.toml. Check the `groups` setting.") from None


def _declared_indexes(folders: Sequence[Path], python: str, settings: Settings) -> Requirements:
    """`folders` are a project's and those above it, as a workspace's members inherit its root's."""
    tools = [_tools(folder) for folder in folders]
    tables = [
        table
        for folder, tool in zip(folders, tools, strict=True)
        for table in (read_toml(folder / "uv.toml"), tool.get("uv", {}))
    ]
    own = [index for table in tables for index in _indexes_of(table)]
    unused = [key for table in tables for key in _ONLY_FOR_LOCKING if key in table]
    if unused and not any((folder / "uv.lock").exists() for folder in folders):
        logger.warning(f"uv's setting `{unused[0]}` takes effect only through a uv.lock.")
    others = [
        one
        for tool in tools
        for t in ("poetry", "pdm")
        for one in tool.get(t, {}).get("source", [])
    ]
    needs = Requirements()
    for index in [*own, *others]:
        if is_same_index(url := index.get("url", PYPI), PYPI):
            continue
        if "://" not in url:
            raise BuildError(f"its index {url} is a path. Write a file:// URL, or use --python.")
        if index.get("format") == "flat" or index.get("type") == "find_links":
            needs.options.append(f"--find-links={url}")
        elif index.get("default"):
            needs.default_index = needs.default_index or url
        elif not index.get("explicit"):
            needs.indexes.append(url)
    urls = {index.get("name"): index.get("url") for index in reversed(own)}
    for name, source in _sources(folders):
        chosen = source.get("extra") in (None, *settings.extras)
        chosen &= source.get("group") in (None, *settings.groups)
        if "index" in source and chosen and applies(source.get("marker"), python):
            if not (url := urls.get(source["index"])):
                raise BuildError(
                    f"it takes {name} from the index {source['index']}, which has no URL."
                )
            if not is_same_index(url, PYPI):
                needs.sources.setdefault(name, url)
    for uv in tables:
        needs.constraints += uv.get("constraint-dependencies", [])
        needs.overrides += uv.get("override-dependencies", [])
    return needs


def _indexes_of(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from table.get("index", [])
    for own in (table, table.get("pip", {})):
        yield from ({"url": url} for url in own.get("extra-index-url", []))
        yield from ({"url": url, "format": "flat"} for url in own.get("find-links", []))
        if "index-url" in own:
            yield {"url": own["index-url"], "default": True}


def direct_names(folders: Sequence[Path]) -> set[str]:
    return {name for name, source in _sources(folders) if "index" not in source}


def refuse_namesakes(folders: Sequence[Path], needs: Requirements, local: Sequence[str]) -> None:
    """`local` has the names of the packages that were built from the checkout."""
    found = {*local, *(requirement_name(line) for line in needs.locked if " @ " in line)}
    asked = set(map(requirement_name, needs.requirements))
    if unresolved := sorted(direct_names(folders) & asked - found):
        raise BuildError(
            f"[tool.uv.sources] says where {unresolved[0]} comes from, but it is not among the "
            "[project] dependencies, so uv won't look there. Add it to them, or use --python."
        )


def _sources(folders: Sequence[Path]) -> Iterator[tuple[str, dict[str, Any]]]:
    for folder in folders:
        for name, value in _tools(folder).get("uv", {}).get("sources", {}).items():
            for source in value if isinstance(value, list) else [value]:
                yield canonicalize_name(name), source


def _tools(folder: Path) -> dict[str, Any]:
    return dict(read_toml(folder / "pyproject.toml").get("tool", {}))
