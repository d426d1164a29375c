"""`torchpace compare`"""

from pathlib import Path
from typing import Annotated

import typer

from .._util.errors import BuildError
from ..project.options import CONFIG, CommonOptions, CompareArgs
from .interrupts import interruptible
from .options import (
    After,
    Before,
    Bench,
    Budget,
    Build,
    Checks,
    Commands,
    Config,
    Device,
    Environment,
    Html,
    Json,
    Markdown,
    Modes,
    Package,
    Precision,
    Preset,
    Python,
    Pythons,
    ReadOnly,
    Scheduler,
    Threshold,
    Torch,
    With,
    Writable,
)
from .programs import typed_command


class SomethingIsSlower(Exception):
    """The only way to exit code 1."""


def command(
    context: typer.Context,
    a: Before = None,
    b: After = None,
    bench: Bench = None,
    preset: Preset = None,
    checks: Checks = None,
    device: Device = None,
    torch: Torch = None,
    package: Package = None,
    added: With = None,
    modes: Modes = None,
    pythons: Pythons = None,
    commands: Commands = None,
    threshold: Threshold = None,
    budget: Budget = None,
    precision: Precision = None,
    total: Annotated[
        str | None,
        typer.Option(
            metavar="10m", help="The most time for the whole report. Cases left out fail."
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 3 if a case is unsure and none is slower.")
    ] = False,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report as JUnit XML too.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Profile each slower case, and name its cause.")
    ] = False,
    scheduler: Scheduler = None,
    python: Python = None,
    environment: Environment = None,
    build: Build = False,
    read_only: ReadOnly = None,
    writable: Writable = None,
    config: Config = CONFIG,
) -> None:
    """Say for each case whether B is slower than A.

    Exit code: 0 nothing is slower, 1 something is, 2 wrong usage, 3 a case failed.
    """
    from ..api.compare import compare
    from ..report.junit import to_junit
    from ..report.markdown import escape, to_markdown
    from ..report.page import report_page
    from ..report.terminal import print_report
    from .files import output_path, write_report
    from .progress import progress_bar

    json, html, markdown, junit = map(output_path, (json, html, markdown, junit))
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
        added=added or (),
        read_only=read_only or (),
        writable=writable or (),
        threshold=threshold,
        budget=budget,
        precision=precision,
        total=total,
        scheduler=scheduler,
    )
    args = CompareArgs(
        a=a, b=b, torch=torch, package=package, modes=modes, pythons=pythons, commands=commands
    )
    try:
        with interruptible(resumes=bool(a or not pythons) and not (options.command or commands)):
            report = compare(options, args, explain, progress_bar, stacks=html is not None)
    except BuildError as error:  # a pull request's summary should say why there is no comparison
        write_report(markdown, f"### Nothing was compared\n\n{escape(str(error))}\n")
        raise
    print_report(report)
    write_report(json, report)
    write_report(markdown, to_markdown(report))
    if html:
        write_report(html, report_page(report))
    write_report(junit, to_junit(report))
    code = report.exit_code(strict)
    raise SomethingIsSlower if code == 1 else typer.Exit(code)
