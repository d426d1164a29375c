"""`torchpace init`"""

import json
import os
import shlex
from typing import Annotated

import typer

from ..project.options import CONFIG
from .options import (
    Config,
)


def command(
    releases: Annotated[
        bool, typer.Option("--releases", help="Track torch's releases with the bundled suite.")
    ] = False,
    github: Annotated[
        bool, typer.Option("--github", help="Also write GitHub Actions workflows.")
    ] = False,
    source: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the workflows get torchpace, for pip.")
    ] = None,
    config: Config = CONFIG,
) -> None:
    """Start tracking the Python project in this folder. Nothing is overwritten."""
    from ..api.init import init
    from ..report.console import out

    result = init(config, releases, github, source)
    if result.existed:
        out.print(f"{os.path.relpath(result.config)} is already there, and works as it is.")
        advice = "`torchpace list` shows its cases, and `torchpace compare A B` compares them."
    elif result.branch:
        next_step = f"torchpace compare {shlex.quote(result.branch)}"
        advice = f"Next: put your model in models.py, then run `{next_step}`."
    else:
        advice = (
            "Next: `torchpace run main~1 main --preset quick`. Add your own files to benchmarks/."
        )
    for path, written in result.files.items():
        name = os.path.relpath(path)
        out.print(f"Wrote {name}" if written else f"Kept {name}, which was already there")
    if result.config != CONFIG.absolute():
        advice += f" Give each command `--config {shlex.quote(os.path.relpath(result.config))}`."
    out.print(advice)
    if result.tests:
        out.print(
            f"There are pytest benchmarks in {', '.join(result.tests)}. `torchpace compare "
            f"{shlex.quote(result.branch or 'HEAD')} -- pytest {shlex.join(result.tests)}` "
            f'compares them. To track them, add "pytest": {json.dumps(result.tests)} '
            'under "torchpace".'
        )
