"""`torchpace releases`"""

from typing import Annotated

import typer

from .._util.errors import TorchpaceError
from .._util.text import plural, shown
from ..project.options import CONFIG
from .options import Config


def command(
    update: Annotated[
        bool, typer.Option("--update", help="Append the releases that are new on the index.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="VERSION", help="For --update: leave out older ones.")
    ] = None,
    config: Config = CONFIG,
) -> None:
    """Show or extend the release history."""
    from ..api.releases import listed_releases, release_list, update_releases
    from ..config.load import load_config
    from ..report.console import out

    if since is not None and not update:
        raise TorchpaceError("--since goes with --update.")
    loaded = load_config(config)
    releases = update_releases(loaded, since) if update else listed_releases(loaded)
    for release in releases:
        out.print(f"v{release.version:<9} {release.date}  {release.commit or ''}".rstrip())
    if update:
        path, count = shown(release_list(loaded)), plural(len(releases), "release")
        out.print(f"Added {count} to {path}." if releases else f"{path} is up to date.")
