"""What a checkout declares: whether it is a package, and what it needs."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from ..config.settings import Settings
from . import locks
from .installer import Installer
from .locks import as_locked, read_lock, read_toml
from .requirement_files import RequirementsReader
from .requirements import Requirements, requirement_name, versions_of
from .uv_sources import declared_indexes, resolve_sources

logger = logging.getLogger(__name__)

REQUIREMENTS = "requirements.txt"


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


def read_manifest(
    root: Path,
    reader: RequirementsReader,
    installer: Installer,
    settings: Settings,
    more: Requirements,
) -> Manifest:
    """`more` is what a conda environment file asks of pip."""
    project = reader.project
    folders = [folder for folder in (project, *project.parents) if folder.is_relative_to(root)]
    toml = read_toml(project / "pyproject.toml")
    lock = _lock_file(folders, settings)
    is_package = _is_package(project, toml, lock)
    dependencies = toml.get("project", {}).get("dependencies", [])
    needs = more
    if lock:
        needs |= read_lock(lock, reader, installer, settings)
    elif (project / REQUIREMENTS).is_file():
        needs |= _beside(reader.file(project / REQUIREMENTS), dependencies, settings)
    if not (lock and lock.name == "uv.lock"):
        needs |= resolve_sources(folders, reader, installer, settings)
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
        needs |= declared_indexes(own, reader.python, settings)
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
    uv = read_toml(workspace / "pyproject.toml").get("tool", {}).get("uv", {})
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
