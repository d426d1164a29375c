"""Errors that are shown to the user as one message, with no traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

from .masking import masked


class TorchpaceError(Exception):
    """Wrong usage or configuration. The message names the cause and the remedy."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(masked(message))


class BuildError(TorchpaceError):
    """A revision could not be installed. Other revisions may still be."""

    exit_code = 3


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The remedy for a misspelling: the nearest valid word, or else a few of them."""
    choices = list(valid)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word.lower(), by_lower_case, 1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    more = ", ..." if len(choices) > 12 else ""
    return f"Choose from: {', '.join(choices[:12])}{more}." if choices else "There are none."


def describe_os_error(error: OSError) -> str:
    where = f" while writing {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full{where}. Stored results are intact; free some space and run again."
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
