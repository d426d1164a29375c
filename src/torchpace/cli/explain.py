"""`torchpace explain`"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
    Modes,
    Package,
    Precision,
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

if TYPE_CHECKING:
    from ..api.explain import ExplainResult

logger = logging.getLogger(__name__)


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
    json: Json = None,
    html: Html = None,
    traces: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write Chrome traces of both sides.")
    ] = None,
    reproduce: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write and try a script of the top operator, for a bug."),
    ] = None,
    flame_graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write differential flame graphs as HTML.")
    ] = None,
    python: Python = None,
    environment: Environment = None,
    build: Build = False,
    read_only: ReadOnly = None,
    writable: Writable = None,
    config: Config = CONFIG,
) -> None:
    """Say which operators and functions account for the change from A to B."""
    from ..api.explain import explain
    from ..report.console import out
    from ..report.explain import print_explanation
    from ..report.flame_graph import to_flame_graphs
    from ..report.page import report_page
    from ..report.terminal import print_report
    from .files import output_folder, output_path, write_report

    json, flame_graph, html = map(output_path, (json, flame_graph, html))
    traces = output_folder(traces, "*.before.json", "*.after.json")
    reproduce = output_folder(reproduce, "*.*/reproduce.py", "*.*/report.md")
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
    )
    args = CompareArgs(
        a=a, b=b, torch=torch, package=package, modes=modes, pythons=pythons, commands=commands
    )
    with interruptible(resumes=False):
        result = explain(options, args, traces, reproduce is not None, bool(flame_graph or html))
    written = [*result.traces, *(_write_scripts(result, reproduce) if reproduce else [])]
    if flame_graph and any(case.stacks for case in result.report.cases):
        write_report(flame_graph, to_flame_graphs(result.report))
        written.append(flame_graph)
    elif flame_graph:
        logger.warning("No flame graph: no time has changed in Python code that was sampled.")
    print_report(result.report)
    for case in result.report.cases:
        if case.cause:
            print_explanation(case)
    if written:
        out.print("\n" + "\n".join(f"Wrote {path}" for path in written))
    if html:
        write_report(html, report_page(result.report))
    write_report(json, result.report)
    raise typer.Exit(3 if result.report.exit_code() == 3 else 0)


def _write_scripts(result: "ExplainResult", folder: Path) -> Iterator[Path]:
    from ..api.explain import file_stem
    from ..report.bug_report import bug_report
    from .files import write_report

    for case in result.report.cases:
        if case.reproduction:
            text = bug_report(result.report, case, result.machine, result.versions, result.upstream)
            for name, content in (("reproduce.py", case.reproduction.script), ("report.md", text)):
                write_report(path := folder / file_stem(case.name) / name, content)
                yield path
        elif case.pairs and not case.check:
            logger.warning(
                f"No script for {case.name}: its cause is no operator that can be called by itself."
            )
