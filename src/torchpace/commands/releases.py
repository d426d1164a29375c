"""`torchpace releases`"""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._util.errors import TorchpaceError
from .._util.text import plural
from ..config.load import load_config
from ..config.settings import settings_of
from ..plugin.repo import is_release_list
from ..report.console import out
from ..vcs.index import new_releases
from ..vcs.releases import Release, read_releases, write_releases


def releases(config: Path, update: bool, since: str | None) -> None:
    if since is not None and not update:
        raise TorchpaceError("--since goes with --update.")
    try:
        oldest = None if since is None else Version(since)
    except InvalidVersion:
        raise TorchpaceError(f"--since: {since!r} is no version. Write one such as 2.14.") from None
    conf = load_config(config)
    if not is_release_list(conf.repo):
        raise TorchpaceError(
            f'"repo" is {conf.repo!r}, which is no release list. `git log` shows that history.'
        )
    path = Path(conf.repo)
    listed = read_releases(path)
    if not update:
        for release in listed.releases:
            out.print(_line(release))
        return
    added = list(new_releases(listed, settings_of(conf).index, oldest))
    if added:
        listed.releases += added
        write_releases(path, listed)
    for release in added:
        out.print(_line(release))
    out.print(
        f"Added {plural(len(added), 'release')} to {path}." if added else f"{path} is up to date."
    )


def _line(release: Release) -> str:
    return f"v{release.version:<9} {release.date}  {release.commit or ''}".rstrip()
