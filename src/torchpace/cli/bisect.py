"""`torchpace bisect`"""

from typing import Annotated

import typer

from ..project.options import CONFIG, CommonOptions
from .interrupts import interruptible
from .options import (
    Bench,
    Budget,
    Build,
    Checks,
    Config,
    Device,
    Environment,
    Json,
    Preset,
    Python,
    ReadOnly,
    Threshold,
)
from .programs import typed_command


def command(
    context: typer.Context,
    good: Annotated[str, typer.Argument(help="A revision from before the change.")],
    bad: Annotated[str, typer.Argument(help="A later revision that has it.")],
    bench: Bench = None,
    preset: Preset = None,
    checks: Checks = None,
    device: Device = None,
    threshold: Threshold = None,
    budget: Budget = None,
    json: Json = None,
    python: Python = None,
    environment: Environment = None,
    build: Build = False,
    read_only: ReadOnly = None,
    config: Config = CONFIG,
) -> None:
    """Find the revisions at which a case changed."""
    from ..analysis.comparison import Report
    from ..api.bisect import bisect
    from ..report.bisect import print_culprits
    from ..report.terminal import print_report
    from .files import output_path, write_report

    json = output_path(json)
    options = CommonOptions(
        config=config,
        bench=bench,
        preset=preset,
        checks=checks,
        device=device,
        python=python,
        environment=environment,
        command=typed_command(context),
        build=build,
        read_only=read_only or (),
        threshold=threshold,
        budget=budget,
    )
    with interruptible():
        found = bisect(options, good, bad)
    ends = Report(before=found.before, after=found.after, cases=found.cases, notes=found.notes)
    print_report(ends)
    print_culprits(found)
    write_report(json, found)
    raise typer.Exit(3 if ends.exit_code() == 3 else 0)
