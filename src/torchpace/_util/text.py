"""Small pieces of messages."""

import os
import re
from pathlib import Path

from .masking import masked

MAX_LINE = 400


def one_line(text: str) -> str:
    """Without secrets, a terminal's colours or other control characters."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", masked(without_colours(text))).split())
    return line if len(line) <= MAX_LINE else line[:MAX_LINE] + "..."


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(path: Path) -> str:
    """Relative, if it lies in the current folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
