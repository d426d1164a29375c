"""What a commit asks to have installed, read from git without checking it out."""

import posixpath
import re
import tomllib
from dataclasses import dataclass

from .._util.errors import BuildError
from ..vcs.git import GitRepo

REQUIREMENTS = "requirements.txt"


@dataclass(frozen=True)
class Manifest:
    is_package: bool
    has_code: bool
    """False for a commit that only pins other packages, as those of a release history do."""
    requirements: list[str]
    """As far as they are known before the package is built."""
    build_requirements: list[str]


def read_manifest(repo: GitRepo, commit: str, folder: str) -> Manifest:
    folder = "" if folder == "." else folder
    names = repo.files(commit, folder)
    if not names:
        raise BuildError(f'it has no files in {folder or "its root"}. Check "repo_subdir".')
    try:
        toml = tomllib.loads(repo.read(commit, posixpath.join(folder, "pyproject.toml")) or "")
    except tomllib.TOMLDecodeError as error:
        raise BuildError(f"its pyproject.toml is not valid TOML: {error}.") from None
    requirements = toml.get("project", {}).get("dependencies", [])
    if not requirements and REQUIREMENTS in names:
        requirements = _requirement_lines(repo, commit, posixpath.join(folder, REQUIREMENTS))
    builds = "setup.py" in names or "project" in toml or "build-system" in toml
    return Manifest(
        is_package=builds and toml.get("tool", {}).get("uv", {}).get("package", True),
        has_code=names != [REQUIREMENTS],
        requirements=requirements,
        build_requirements=toml.get("build-system", {}).get("requires", []),
    )


def _requirement_lines(repo: GitRepo, commit: str, path: str, depth: int = 0) -> list[str]:
    text = repo.read(commit, posixpath.normpath(path))
    if text is None or depth > 10:
        raise BuildError(f"its requirements include {path}, which is missing or includes itself.")
    lines = []
    for raw in re.sub(r"\\\r?\n", " ", text.removeprefix("\ufeff")).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash=\S+", "", raw).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line):
            other = posixpath.join(posixpath.dirname(path), included[1])
            lines += _requirement_lines(repo, commit, other, depth + 1)
        elif line and not re.fullmatch(r"(-e +)?\.(\[.*\])?", line):  # not the project itself
            lines.append(line)
    return lines
