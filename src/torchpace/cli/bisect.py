"""`torchpace bisect`"""

from typing import Annotated

import typer

from ..project.options import CONFIG, CommonOptions, CompareArgs
from .interrupts import interruptible
from .options import (
    Bench,
    Budget,
    Build,
    Checks,
    Config,
    Device,
    Environment,
    Html,
    Json,
    Markdown,
    Package,
    Preset,
    Python,
    Pythons,
    ReadOnly,
    Threshold,
    Torch,
    With,
    Writable,
)
from .programs import typed_command


def command(
    context: typer.Context,
    good: Annotated[str | None, typer.Argument(help="A revision from before the change.")] = None,
    bad: Annotated[str | None, typer.Argument(help="A later revision that has it.")] = None,
    bench: Bench = None,
    preset: Preset = None,
    checks: Checks = None,
    device: Device = None,
    torch: Torch = None,
    package: Package = None,
    added: With = None,
    pythons: Pythons = None,
    threshold: Threshold = None,
    budget: Budget = None,
    json: Json = None,
    html: Html = None,
    markdown: Markdown = None,
    python: Python = None,
    environment: Environment = None,
    build: Build = False,
    read_only: ReadOnly = None,
    writable: Writable = None,
    config: Config = CONFIG,
) -> None:
    """Find the revisions, releases or packages with which a case changed."""
    from ..analysis.comparison import Report
    from ..api.bisect import bisect
    from ..report.bisect import culprits_as_markdown, print_culprits
    from ..report.markdown import to_markdown
    from ..report.page import report_page
    from ..report.terminal import print_report
    from .files import output_path, write_report

    json, html, markdown = map(output_path, (json, html, markdown))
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
    )
    args = CompareArgs(a=good, b=bad, torch=torch, package=package, pythons=pythons)
    with interruptible(resumes=bool(bad)):
        found = bisect(options, args)
    ends = Report(before=found.before, after=found.after, cases=found.cases, notes=found.notes)
    print_report(ends)
    print_culprits(found)
    if html:
        write_report(html, report_page(ends, found))
    write_report(json, found)
    write_report(markdown, to_markdown(ends) + culprits_as_markdown(found))
    raise typer.Exit(3 if ends.exit_code() == 3 else 0)
