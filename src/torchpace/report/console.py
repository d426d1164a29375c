"""The terminal: results go to standard output, progress and errors to standard error."""

from functools import partial
from typing import TextIO

from rich.console import Console

# Without markup and highlighting, a user's text is shown as it is.
_console = partial(Console, markup=False, highlight=False, emoji=False, soft_wrap=True)
out, err = _console(), _console(stderr=True)


def plain_console(file: TextIO) -> Console:
    return _console(file=file, color_system=None, force_jupyter=False)
