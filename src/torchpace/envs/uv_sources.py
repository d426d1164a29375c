"""Dependencies that `[tool.uv.sources]` takes from elsewhere than the default index.

A wheel's metadata has only their names, and on an index such a name may be a stranger's package.
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.indexes import without_credentials
from .installer import Installer
from .overrides import TIED_TO_TORCH, requirement_name

ON_PYPI_TOO = re.compile("|".join(["torch", "triton", *TIED_TO_TORCH]))
"""Projects take these from PyTorch's index to choose a build. PyPI's are the same publisher's."""


@dataclass(frozen=True)
class Sources:
    local: dict[str, Path] = field(default_factory=dict)
    """By name: a folder, a wheel or an sdist."""
    remote: list[str] = field(default_factory=list)
    """Requirements such as `name @ git+https://...@COMMIT`."""
    warnings: list[str] = field(default_factory=list)


def read_sources(
    project: Path, root: Path, python: str, installer: Installer, added: Sequence[str]
) -> Sources:
    """`project` is in the checkout `root`. `added` is installed beside its own dependencies."""
    # A member of a workspace inherits the sources of the workspace's root.
    folders = [folder for folder in (project, *project.parents) if folder.is_relative_to(root)]
    declared = [entry for folder in folders for entry in _declared(folder)]
    direct = {name for name, source in declared if "index" not in source}
    sources = Sources()
    if direct and "project" in _toml(project):
        for package in installer.resolve_project(python, project):
            _add(sources, package, installer.folder)
    own = _dependencies(project)
    found = {*map(requirement_name, sources.remote), *sources.local}
    if unresolved := sorted(direct & set(map(requirement_name, added)) - own - found):
        raise BuildError(
            f"[tool.uv.sources] says where {unresolved[0]} comes from, but it is not among the "
            "[project] dependencies, so uv won't look there. Add it to them, or use --python."
        )
    _check_indexes(folders, own | set(map(requirement_name, added)), installer, sources)
    for folder in sources.local.values():
        _check_indexes([folder, *folders], _dependencies(folder), installer, sources)
    return sources


def _add(sources: Sources, package: dict[str, Any], base: Path) -> None:
    """`package` is an entry of a pylock.toml, whose paths start from `base`."""
    name = canonicalize_name(package["name"])
    place = package.get("vcs") or package.get("directory") or package.get("archive")
    if place is None:
        return
    if "path" in place:
        sources.local[name] = (base / place["path"]).resolve()
        return
    url = f"git+{place['url']}@{place['commit-id']}" if "vcs" in package else place["url"]
    inside = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
    sources.remote.append(f"{name} @ {url}{inside}")


def _check_indexes(
    folders: Sequence[Path], needed: Collection[str], installer: Installer, sources: Sources
) -> None:
    tables = [_toml(folder).get("tool", {}).get("uv", {}) for folder in reversed(folders)]
    urls = {one.get("name"): one.get("url", "") for uv in tables for one in uv.get("index", [])}
    for name, source in (entry for folder in folders for entry in _declared(folder)):
        if name not in needed or "index" not in source:
            continue
        url = without_credentials(urls.get(source["index"], source["index"])).rstrip("/")
        if url == without_credentials(installer.index or "").rstrip("/"):
            continue
        fact = f"[tool.uv.sources] takes {name} from {url}, which torchpace doesn't use by itself."
        if not ON_PYPI_TOO.fullmatch(name):
            raise BuildError(f"{fact} Make it the `index` setting, or use --python.")
        if not sources.warnings:
            sources.warnings.append(f"{fact} The `index` setting chooses the build of torch.")


def _declared(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, value in _toml(folder).get("tool", {}).get("uv", {}).get("sources", {}).items():
        for source in value if isinstance(value, list) else [value]:
            yield canonicalize_name(name), source


def _dependencies(folder: Path) -> set[str]:
    return set(map(requirement_name, _toml(folder).get("project", {}).get("dependencies", [])))


def _toml(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text()) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise BuildError(f"{folder.name}/pyproject.toml is not valid TOML: {error}.") from None
