"""The command table, and how the log and errors are shown."""

import gc
import logging
import os
import sys
from typing import Annotated

import typer

from .._util.crashes import crash_message
from .._util.errors import TorchpaceError, describe_os_error
from .._util.files import cleaning_up
from .._util.limits import RARE_GC
from .._util.masking import masked, remember
from . import measure_commands as measuring
from . import other_commands as other
from .parsing import add_command

SIGPIPE_CODE = 141
"""The reader of the output, such as `head`, has seen enough."""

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


add_command(app, "init", other.init)
add_command(app, "list", other.list_cases)
add_command(app, "run", measuring.run, without=["precision", "added", "build", "command"])
add_command(app, "compare", measuring.compare)
add_command(app, "explain", measuring.explain, without=["force", "junit"])
add_command(
    app,
    "bisect",
    measuring.bisect,
    without=["modes", "commands", "precision", "junit"],
)
add_command(app, "rank", measuring.rank, without=["checks", "force", "junit"])
add_command(app, "export", other.export)
add_command(app, "merge", other.merge)
add_command(app, "releases", other.releases)
add_command(app, "publish", other.publish)
add_command(app, "doctor", other.doctor)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from ..report.terminal import err  # rich takes a while to import

        err.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "dim")


def show_log() -> None:
    logger = logging.getLogger("torchpace")
    logger.addHandler(_LogHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False  # asv has a handler on the root


def main() -> None:
    """Exit code 1 is for a verdict. Python and libraries would give it for any trouble."""
    try:
        gc.set_threshold(RARE_GC)
        remember(sys.argv)
        show_log()
        with cleaning_up():
            app(prog_name="torchpace")
    except measuring.SomethingIsSlower:
        sys.exit(1)
    except TorchpaceError as error:
        _fail(str(error), error.exit_code)
    except BrokenPipeError:
        os._exit(SIGPIPE_CODE)
    except OSError as error:
        _fail(describe_os_error(error), 3)
    except SystemExit as ending:
        if ending.code != 1 and not isinstance(ending.code, str):
            raise
        if isinstance(ending.__context__, BrokenPipeError):
            os._exit(SIGPIPE_CODE)
        _fail(ending.code if isinstance(ending.code, str) else "The command was aborted.", 3)
    except BaseException as error:
        util = sys.modules.get("asv.util")
        if util and isinstance(error, util.UserError | util.ProcessError):
            _fail(str(error), 2)
        _fail(crash_message(error), 3)


def _fail(message: str, exit_code: int) -> None:
    print(f"error: {masked(message)}", file=sys.stderr)
    sys.exit(exit_code)
