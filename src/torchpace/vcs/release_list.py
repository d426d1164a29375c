"""The list of a package's releases, from which a history is generated. It only ever grows."""

import json
from datetime import date
from pathlib import Path
from typing import Literal

from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from .._util.errors import TorchpaceError
from .._util.files import write_atomically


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
