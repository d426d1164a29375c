"""The `torchpace` command: argument parsing only. Commands are imported late, to start fast."""

import os
import sys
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
    config: Config = CONFIG,
) -> None:
    """Show cases, presets, and why a case can't run on this machine."""
    from .commands.listing import list_cases

    list_cases(config, revision, bench or [], preset)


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
