"""`torchpace merge`"""

from pathlib import Path
from typing import Annotated

import typer

from .._util.text import plural, shown
from ..project.options import CONFIG
from .options import Config


def command(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="FOLDER...", help="Results folders, which stay as they are."),
    ],
    rename: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Give their machine this name.")
    ] = None,
    config: Config = CONFIG,
) -> None:
    """Add the results of other machines or runs to results/."""
    from ..config.load import load_config
    from ..report.console import err, out
    from ..store.merging import Merger

    merger = Merger(load_config(config).results_dir, rename)
    merger.check(folders)
    for folder in folders:
        merger.add(folder)
    for reason in merger.left:
        err.print(f"Left in {reason}", style="yellow")
    out.print(f"Added {plural(merger.added, 'result')} to {shown(merger.results_dir)}/.")
    if merger.left:
        out.print(f"{len(merger.left):,} could not be added, so keep the folders that hold them.")
        raise typer.Exit(3)
