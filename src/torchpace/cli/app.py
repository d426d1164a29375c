"""The `torchpace` command: argument parsing only. Commands are imported late, to start fast."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .._util.errors import TorchpaceError, describe_os_error
from .logs import show_log
from .options import (
    CONFIG,
    After,
    Before,
    Bench,
    Budget,
    Config,
    Device,
    Environment,
    Json,
    Markdown,
    Modes,
    Preset,
    Scheduler,
    Threshold,
    Torch,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"torchpace {version('torchpace')}")
        raise typer.Exit


@app.callback()
def _torchpace(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find out whether a commit or a torch upgrade made your PyTorch models slower."""


@app.command("init")
def _init(
    releases: Annotated[
        bool, typer.Option("--releases", help="Track torch's releases with the bundled suite.")
    ] = False,
    github: Annotated[
        bool, typer.Option("--github", help="Also write GitHub Actions workflows.")
    ] = False,
    config: Config = CONFIG,
) -> None:
    """Start tracking the Python project in this folder. Nothing is overwritten."""
    from ..commands.init import init

    init(config, releases, github)


@app.command("list")
def _list(
    revision: Annotated[
        str | None, typer.Argument(help="The revision to ask. By default the newest.")
    ] = None,
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Show cases, presets, and why a case can't run on this machine."""
    from ..commands.listing import list_cases
    from ..commands.workspace import Choices

    list_cases(Choices(config, bench, preset, environment, device=device), revision)


@app.command("run")
def _run(
    ranges: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RANGE]...",
            help="Revisions, ranges such as A..B, or ALL, NEW or TAGS. By default the newest.",
        ),
    ] = None,
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    threshold: Threshold = None,
    budget: Budget = None,
    force: Annotated[bool, typer.Option("--force", help="Measure stored cases again.")] = False,
    scheduler: Scheduler = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Measure revisions in rotation, into results/."""
    from ..commands.run import run
    from ..commands.workspace import Choices

    choices = Choices(config, bench, preset, environment, threshold, budget, device, scheduler)
    with _resumable():
        raise typer.Exit(run(choices, ranges or [], force))


@app.command("compare")
def _compare(
    a: Before = None,
    b: After = None,
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    torch: Torch = None,
    modes: Modes = None,
    threshold: Threshold = None,
    budget: Budget = None,
    json: Json = None,
    markdown: Markdown = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report as JUnit XML too.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Profile each slower case, and name its cause.")
    ] = False,
    scheduler: Scheduler = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Say for each case whether B is slower than A.

    Exit code: 0 nothing is slower, 1 something is, 2 wrong usage, 3 a case failed.
    """
    from ..commands.compare import Files, compare_revisions
    from ..commands.contenders import Request
    from ..commands.workspace import Choices

    choices = Choices(config, bench, preset, environment, threshold, budget, device, scheduler)
    request, files = Request(a, b, torch, modes), Files(json, markdown, junit)
    with _resumable():
        raise typer.Exit(compare_revisions(choices, request, files, explain))


@app.command("explain")
def _explain(
    a: Before = None,
    b: After = None,
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    torch: Torch = None,
    modes: Modes = None,
    threshold: Threshold = None,
    budget: Budget = None,
    json: Json = None,
    traces: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write Chrome traces of both sides.")
    ] = None,
    reproduce: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write and try a script of the top operator, for a bug."),
    ] = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Say which operators account for the change from A to B."""
    from ..commands.contenders import Request
    from ..commands.explain import explain
    from ..commands.workspace import Choices

    choices = Choices(config, bench, preset, environment, threshold, budget, device)
    raise typer.Exit(explain(choices, Request(a, b, torch, modes), json, traces, reproduce))


@app.command("bisect")
def _bisect(
    good: Annotated[str, typer.Argument(help="A revision from before the change.")],
    bad: Annotated[str, typer.Argument(help="A later revision that has it.")],
    bench: Bench = None,
    preset: Preset = None,
    device: Device = None,
    threshold: Threshold = None,
    budget: Budget = None,
    json: Json = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Find the revisions at which a case changed."""
    from ..commands.bisect import bisect
    from ..commands.workspace import Choices

    choices = Choices(config, bench, preset, environment, threshold, budget, device)
    with _resumable():
        raise typer.Exit(bisect(choices, good, bad, json))


@app.command("export")
def _export(
    file: Annotated[
        Path | None, typer.Argument(help="A .csv or .jsonl file. By default standard output.")
    ] = None,
    form: Annotated[
        str | None, typer.Option("--format", metavar="csv|jsonl", help="Default: by FILE, or csv.")
    ] = None,
    bench: Bench = None,
    config: Config = CONFIG,
) -> None:
    """Write the stored results as a table, one row for each case on each revision."""
    from ..commands.export import export
    from ..commands.workspace import Choices

    export(Choices(config, bench), file, form)


@app.command("merge")
def _merge(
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
    from ..commands.merge import merge

    raise typer.Exit(merge(config, folders, rename))


@app.command("releases")
def _releases(
    update: Annotated[
        bool, typer.Option("--update", help="Append the releases that are new on the index.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="VERSION", help="For --update: leave out older ones.")
    ] = None,
    config: Config = CONFIG,
) -> None:
    """Show or extend the release history."""
    from ..commands.releases import releases

    releases(config, update, since)


@app.command("publish")
def _publish(
    serve: Annotated[bool, typer.Option("--serve", help="Then show it on loopback.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve; 0 picks one.")] = 8765,
    config: Config = CONFIG,
) -> None:
    """Write the dashboard."""
    from ..commands.publish import publish

    publish(config, serve, port)


@app.command("doctor")
def _doctor(config: Config = CONFIG) -> None:
    """Show hardware, versions and sources of noise, with remedies."""
    from ..commands.doctor import doctor

    doctor(config)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None


def main() -> None:
    show_log()
    try:
        app(prog_name="torchpace")
    except TorchpaceError as error:
        _fail(str(error), error.exit_code)
    except BrokenPipeError:
        os._exit(141)  # as if by SIGPIPE: the reader, such as `head`, has seen enough
    except OSError as error:
        _fail(describe_os_error(error), 3)
    except Exception as error:
        from asv.util import ProcessError, UserError

        if not isinstance(error, UserError | ProcessError):
            raise
        _fail(str(error), 2)


def _fail(message: str, exit_code: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_code)
