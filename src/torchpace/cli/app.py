"""The command table, and errors as messages. A command imports late, so that --help is quick."""

import os
import sys
from typing import Annotated

import typer

from .._util.errors import TorchpaceError, describe_os_error
from . import bisect, compare, doctor, explain, export, init, listing, merge, publish, releases, run
from .logs import show_log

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


app.command("init")(init.command)
app.command("list")(listing.command)
app.command("run")(run.command)
app.command("compare")(compare.command)
app.command("explain")(explain.command)
app.command("bisect")(bisect.command)
app.command("export")(export.command)
app.command("merge")(merge.command)
app.command("releases")(releases.command)
app.command("publish")(publish.command)
app.command("doctor")(doctor.command)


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
