"""`torchpace run`"""

from typing import Annotated

import typer

from ..project.options import CONFIG, CommonOptions
from .interrupts import interruptible
from .options import (
    Bench,
    Budget,
    Checks,
    Config,
    Device,
    Environment,
    Preset,
    Python,
    ReadOnly,
    Scheduler,
    Threshold,
    Writable,
)


def command(
    ranges: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RANGE]...",
            help="Revisions, ranges such as A..B, or ALL, NEW or TAGS. By default the newest.",
        ),
    ] = None,
    bench: Bench = None,
    preset: Preset = None,
    checks: Checks = None,
    device: Device = None,
    threshold: Threshold = None,
    budget: Budget = None,
    force: Annotated[bool, typer.Option("--force", help="Measure stored cases again.")] = False,
    scheduler: Scheduler = None,
    python: Python = None,
    environment: Environment = None,
    read_only: ReadOnly = None,
    writable: Writable = None,
    config: Config = CONFIG,
) -> None:
    """Measure revisions in rotation, into results/."""
    from ..api.run import run
    from ..report.run import print_run
    from .progress import progress_bar

    options = CommonOptions(
        config=config,
        bench=bench,
        preset=preset,
        checks=checks,
        device=device,
        python=python,
        environment=environment,
        read_only=read_only or (),
        writable=writable or (),
        threshold=threshold,
        budget=budget,
        scheduler=scheduler,
    )
    with interruptible():
        results = run(options, ranges or [], force, progress_bar)
    for result in results:
        print_run(result)
    raise typer.Exit(max(result.exit_code() for result in results))
