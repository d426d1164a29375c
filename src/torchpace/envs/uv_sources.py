"""Where a pyproject.toml takes its dependencies from, if not from the default index.

A wheel's metadata has only their names, and on an index such a name may be a stranger's package.
"""

import logging
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.tools import PYPI, is_same_index
from ..config.settings import Settings
from .installer import Installer
from .locks import from_pylock, read_toml, selection
from .requirement_files import RequirementsReader
from .requirements import Requirements, applies, requirement_name

logger = logging.getLogger(__name__)

_ONLY_FOR_LOCKING = ("resolution", "prerelease", "exclude-newer", "index-strategy")


def declared_indexes(folders: Sequence[Path], python: str, settings: Settings) -> Requirements:
    """`folders` are a project's and those above it, as a workspace's members inherit its root's."""
    tools = [read_toml(folder / "pyproject.toml").get("tool", {}) for folder in folders]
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


def resolve_sources(
    folders: Sequence[Path], reader: RequirementsReader, installer: Installer, settings: Settings
) -> Requirements:
    """Those of `[tool.uv.sources]` that are paths, members of a workspace, git commits or URLs."""
    if not (direct_names(folders) and "project" in read_toml(folders[0] / "pyproject.toml")):
        return Requirements()
    text = installer.resolve_project(reader.python, folders[0], selection(settings))
    lock = tomllib.loads(text)
    kinds = {"vcs", "directory", "archive"}
    direct = [package for package in lock.get("packages", []) if kinds & package.keys()]
    return from_pylock({"packages": direct}, folders[0], reader, settings)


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
        uv = read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {})
        for name, value in uv.get("sources", {}).items():
            for source in value if isinstance(value, list) else [value]:
                yield canonicalize_name(name), source
