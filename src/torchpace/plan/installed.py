"""What an existing environment holds that may run in place of a revision's own code."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from ..envs.distributions import Distribution, distributions
from ..envs.requirements import requirement_name
from ..processes.target import Target
from ..vcs.diff import Diff
from .change import Change

ALIKE = 0.3
"""Of a file's lines. Another of its name that has so many of them is a copy."""


def has_a_copy(change: Change, target: Target) -> bool:
    """Whether it has a changed module, or an editable install that may lead to one."""
    modules = [PurePath(file).parts for file in change.diff.files if file.endswith(".py")]
    ends = {PurePath(*parts[at:]) for parts in modules for at in range(len(parts))}
    repo = bytes(change.config.repo_path.resolve())
    for site in target.sites if modules and change.entry.interpreter else ():
        links = [*site.glob("*.pth"), *site.glob("*.dist-info/direct_url.json")]
        if any((site / end).exists() for end in ends) or any(repo in f.read_bytes() for f in links):
            return True
    return False


def copy_of(file: str, diff: Diff, paths: Collection[str]) -> str | None:
    """One of these that would be imported by the same name, and is much like it."""
    for path in sorted(path for path in paths if path.endswith(f"/{PurePath(file).name}")):
        installed = path.partition("-packages/")[2]
        if not (f"/{file}".endswith(f"/{installed}") if installed else path.endswith(f"/{file}")):
            continue
        with suppress(OSError):
            theirs = set(Path(path).read_text(errors="replace").splitlines()) - {""}
            for ours in (set(text.splitlines()) - {""} for text in diff.texts(file)):
                if len(ours & theirs) > ALIKE * len(ours | theirs):
                    return path
    return None


def changed_parts(change: Change, target: Target) -> Iterator[tuple[str, Distribution]]:
    """The packages that were installed from a sub-folder or a submodule that has changed."""
    submodules = {canonicalize_name(PurePath(path).name): path for path in change.submodules}
    root = f"{change.config.repo_path.resolve().as_uri()}/"
    for one in distributions(target.sites if change.entry.interpreter else ()).values():
        origin = json.loads(one.read("direct_url.json") or "{}")
        folder = submodules.get(canonicalize_name(one.name))
        if origin.get("url", "").startswith(root):
            folder = unquote(origin["url"].removeprefix(root))
        is_part = folder and PurePath(folder) != PurePath(change.config.repo_subdir)
        if (
            folder
            and is_part
            and any(PurePath(f).is_relative_to(folder) for f in change.diff.files)
        ):
            yield folder, one


def dropped(change: Change, target: Target) -> list[Distribution]:
    """The packages that only the first revision asks for."""
    if not change.needs:
        return []
    old, new = (change.needs[one.code].requirements for one in (change.diff.old, change.diff.new))
    installed = distributions(target.sites)
    required = (line for one in installed.values() for line in one.requires if "extra" not in line)
    names = {*map(requirement_name, old)} - {*map(requirement_name, [*new, *required])}
    return [one for name, one in installed.items() if name in names and not _starts_itself(one)]


def files_of(package: Distribution) -> set[str]:
    """One that lists no files has only the names of its folders."""
    site, folders = package.site.resolve(), filter(str.isidentifier, package.files)
    return {f"{site}/{name}" for name in [*package.files, *(f"{f}/__init__.py" for f in folders)]}


def _starts_itself(package: Distribution) -> bool:
    """With Python or pytest, whether or not anything needs it."""
    is_plugin = "[pytest11]" in package.read("entry_points.txt")
    return is_plugin or any(file.endswith(".pth") for file in package.files)
