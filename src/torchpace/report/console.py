"""The terminal: results go to standard output, progress and errors to standard error."""

from functools import partial
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from .._util.masking import masked


class _MaskingConsole(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        for text in (one for one in objects if isinstance(one, Text)):
            text.plain = masked(text.plain)
        super().print(*(masked(one) if isinstance(one, str) else one for one in objects), **options)


# Without markup and highlighting, a user's text is shown as it is.
_console = partial(_MaskingConsole, markup=False, highlight=False, emoji=False, soft_wrap=True)
out, err = _console(), _console(stderr=True)


def plain_console(file: TextIO) -> Console:
    return _console(file=file, color_system=None, force_jupyter=False)
