"""The list of a package's releases, and the git repository generated from it.

That has one commit a release, which pins it. Results are stored under these commits' hashes, so
nothing that enters a commit may ever change.
"""

import json
import re
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Literal

from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from .._util.errors import TorchpaceError
from .._util.files import write_atomically
from .._util.text import digest
from ..config import Config
from .git import GitRepo, git


class Release(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    version: str
    date: date
    commit: str | None = Field(None, pattern="^[0-9a-f]{40}$")
    """The upstream commit that the wheels were built from."""

    @field_validator("version")
    @classmethod
    def _is_normal(cls, version: str) -> str:
        if str(Version(version)) != version:
            raise ValueError(f"write {version!r} as {str(Version(version))!r}")
        return version


class ReleaseList(BaseModel):
    """It only ever grows."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1]
    package: str = Field(pattern=r"^[A-Za-z0-9][\w.-]*$")
    upstream: str | None = None
    """The URL of the package's own repository."""
    nightly: bool | None = None
    """Whether development versions such as 2.17.0.dev20261201 are listed, in place of releases."""
    releases: list[Release]

    @field_validator("releases")
    @classmethod
    def _no_repeats(cls, releases: list[Release]) -> list[Release]:
        seen: set[Version] = set()
        for release in releases:
            if Version(release.version) in seen:
                raise ValueError(f"{release.version} is listed twice")
            seen.add(Version(release.version))
        return releases


def read_releases(path: Path) -> ReleaseList:
    try:
        return ReleaseList.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise TorchpaceError(f'There is no release list {path}. Correct "repo".') from None
    except UnicodeDecodeError:
        raise TorchpaceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        if problem["loc"] == ("format",) and type(problem["input"]) is int and problem["input"] > 1:
            raise TorchpaceError(f"{path} is in a newer format. Upgrade torchpace.") from None
        where = ".".join(map(str, problem["loc"]))
        raise TorchpaceError(
            f"{path} is not a release list: {where + ': ' if where else ''}{problem['msg']}. "
            "Correct it, or restore it from version control."
        ) from None


def write_releases(path: Path, listed: ReleaseList) -> None:
    """One release a line, so that appending one is a small diff."""
    data = listed.model_dump(mode="json", exclude_none=True)
    rows = ",\n".join(f"    {json.dumps(release)}" for release in data.pop("releases"))
    head = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in data.items())
    write_atomically(path.resolve(), f'{{\n{head}  "releases": [\n{rows}\n  ]\n}}\n')


def generated_repo(list_path: Path, cache: Path) -> Path:
    listed = read_releases(list_path)
    if not listed.releases:
        raise TorchpaceError(f"{list_path} lists no release. Run `torchpace releases --update`.")
    stream = _import_stream(listed)
    path = cache / "histories" / f"{listed.package}-{digest(stream, length=12)}.git"
    if not path.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as scratch:
            options = ["--bare", "--template=", "--object-format=sha1", "--initial-branch=main"]
            git(Path(scratch), "init", *options, "new")
            git(new := Path(scratch, "new"), "fast-import", "--quiet", stdin=stream)
            with suppress(OSError):  # another process has made the same one meanwhile
                new.rename(path)
    return path


def _import_stream(listed: ReleaseList) -> bytes:
    marks: dict[Version, int] = {}
    parts = []
    for release in listed.releases:
        version = Version(release.version)
        # A patch that appears after a newer series branches off its own series.
        parent = max((earlier for earlier in marks if earlier < version), default=None)
        marks[version] = len(marks) + 1
        base = marks[parent] if parent else None
        parts.append(_commit(listed.package, release, marks[version], base))
    heads = {f"release/{v.major}.{v.minor}": marks[v] for v in sorted(marks)}
    heads["main"] = marks[max(marks)]
    parts += [f"reset refs/heads/{name}\nfrom :{mark}\n\n" for name, mark in heads.items()]
    return "".join(parts).encode()


def _commit(package: str, release: Release, mark: int, parent: int | None) -> str:
    noon = int(datetime.combine(release.date, time(12), UTC).timestamp())
    message = f"{package} {release.version}\n"
    if release.commit:
        message += f"\nUpstream-Commit: {release.commit}\n"
    return (
        f"commit refs/tags/v{release.version}\nmark :{mark}\n"
        f"committer torchpace <> {noon} +0000\n{_data(message)}"
        + (f"from :{parent}\n" if parent else "")
        + "M 100644 inline requirements.txt\n"
        + _data(f"{package}=={release.version}\n")
    )


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}\n"


def upstream_of(config: Config) -> str | None:
    """The address of the repository whose releases are tracked."""
    upstream = read_releases(config.release_list).upstream if config.release_list else None
    return upstream.rstrip("/") if upstream else None


def upstream_commit(message: str) -> str | None:
    found = re.search(r"^Upstream-Commit: (\w+)", message, re.MULTILINE)
    return found[1] if found else None


def upstream_link(config: Config, repo: GitRepo, before: str, after: str) -> str | None:
    """For two commits of a release history, the comparison of their upstream commits."""
    if before == after or not (upstream := upstream_of(config)):
        return None
    older, newer = (
        upstream_commit(git(repo.path, "show", "--no-patch", "--format=%B", commit))
        or repo.label(commit)
        for commit in (before, after)
    )
    return f"{upstream}/compare/{older}...{newer}"
