"""What to say of an error that nobody expected."""

import os
import tempfile
import traceback
from contextlib import suppress

from .masking import masked
from .text import one_line


def crash_message(error: BaseException) -> str:
    text = f"torchpace crashed, with {type(error).__name__}: {one_line(str(error)).rstrip('.')}."
    with suppress(OSError):
        descriptor, path = tempfile.mkstemp(".log", "torchpace-crash-")
        with os.fdopen(descriptor, "w", errors="backslashreplace") as file:
            file.write(masked("".join(traceback.format_exception(error))))
        text += f" That is a bug. Please report it, with {path}."
    return text
