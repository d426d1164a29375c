"""The release list of a config."""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._util.errors import TorchpaceError
from ..config import Config
from ..vcs.index import new_releases
from ..vcs.release_history import Release, read_releases, write_releases


def release_list(config: Config) -> Path:
    if config.release_list is None:
        raise TorchpaceError(
            f'"repo" is {config.repo!r}, which is no release list. `git log` shows that history.'
        )
    return config.release_list


def listed_releases(config: Config) -> list[Release]:
    return read_releases(release_list(config)).releases


def update_releases(config: Config, since: str | None = None) -> list[Release]:
    """Append those that are new on the index, and return them."""
    try:
        oldest = None if since is None else Version(since)
    except InvalidVersion:
        raise TorchpaceError(f"--since: {since!r} is no version. Write one such as 2.14.") from None
    listed = read_releases(path := release_list(config))
    if added := list(new_releases(listed, config.settings.index, oldest)):
        listed.releases += added
        write_releases(path, listed)
    return added
