"""`torchpace list`"""

from typing import Annotated

import typer

from ..project.options import CONFIG, CommonOptions
from .options import Bench, Config, Device, Environment, Preset, Python


def command(
    revision: Annotated[
        str | None, typer.Argument(help="The revision to ask. By default the newest.")
    ] = None,
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    python: Python = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Show cases, presets, and why a case can't run on this machine."""
    from ..api.listing import list_cases
    from ..report.listing import print_listing

    options = CommonOptions(
        config=config,
        bench=bench,
        preset=preset,
        device=device,
        python=python,
        environment=environment,
    )
    print_listing(list_cases(options, revision), everything=bool(bench))
