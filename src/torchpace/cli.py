"""The `torchpace` command: argument parsing only. Commands are imported late, to start fast."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .errors import TorchpaceError, describe_os_error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

CONFIG = Path("asv.conf.json")
Config = Annotated[Path, typer.Option("--config", metavar="PATH", help="asv's config file.")]
Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench",
        "-b",
        metavar="REGEX",
        help="Cases: a regular expression, a whole name or a preset. May be repeated.",
    ),
]
Preset = Annotated[
    str | None, typer.Option(metavar="NAME", help="A preset's cases; -b then searches within them.")
]
Environment = Annotated[
    str | None,
    typer.Option("--environment", "-E", metavar="NAME", help="One environment of asv's matrix."),
]
Threshold = Annotated[
    str | None, typer.Option(metavar="5%", help="The smallest change that matters. Default: 5%.")
]
Budget = Annotated[
    str | None, typer.Option(metavar="20s", help="The time to spend on a case. Default: 20s.")
]
Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as JSON too.")]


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


@app.command("list")
def _list(
    revision: Annotated[
        str | None, typer.Argument(help="The revision to ask. By default the newest.")
    ] = None,
    bench: Bench = None,
    preset: Preset = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Show cases, presets, and why a case can't run on this machine."""
    from .commands.listing import list_cases
    from .commands.workspace import Choices

    list_cases(Choices(config, bench, preset, environment), revision)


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
    threshold: Threshold = None,
    budget: Budget = None,
    force: Annotated[bool, typer.Option("--force", help="Measure stored cases again.")] = False,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Measure revisions in rotation, into results/."""
    from .commands.run import run
    from .commands.workspace import Choices

    choices = Choices(config, bench, preset, environment, threshold, budget)
    with _resumable():
        raise typer.Exit(run(choices, ranges or [], force))


@app.command("compare")
def _compare(
    a: Annotated[str, typer.Argument(help="The revision before.")],
    b: Annotated[str, typer.Argument(help="The revision after.")],
    bench: Bench = None,
    preset: Preset = None,
    threshold: Threshold = None,
    budget: Budget = None,
    json: Json = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report as Markdown too.")
    ] = None,
    environment: Environment = None,
    config: Config = CONFIG,
) -> None:
    """Say for each case whether B is slower than A.

    Exit code: 0 nothing is slower, 1 something is, 2 wrong usage, 3 a case failed.
    """
    from .commands.compare import Files, compare_revisions
    from .commands.workspace import Choices

    choices = Choices(config, bench, preset, environment, threshold, budget)
    with _resumable():
        raise typer.Exit(compare_revisions(choices, a, b, Files(json, markdown)))


@app.command("releases")
def _releases(
    update: Annotated[
        bool, typer.Option("--update", help="Append the releases that are new on the index.")
    ] = False,
    config: Config = CONFIG,
) -> None:
    """Show or extend the release history."""
    from .commands.releases import releases

    releases(config, update)


@app.command("publish")
def _publish(
    serve: Annotated[bool, typer.Option("--serve", help="Then show it on loopback.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve; 0 picks one.")] = 8765,
    config: Config = CONFIG,
) -> None:
    """Write the dashboard."""
    from .commands.publish import publish

    publish(config, serve, port)


@app.command("doctor")
def _doctor(config: Config = CONFIG) -> None:
    """Show hardware, versions and sources of noise, with remedies."""
    from .commands.doctor import doctor

    doctor(config)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None


def main() -> None:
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
