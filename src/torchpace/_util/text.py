"""Small functions on text: pieces of messages, quantities as people type them, and digests."""

import hashlib
import os
import re
from pathlib import Path

from .masking import masked

MAX_LINE = 400

_NUMBER = r"\s*\+?(\d+\.?\d*|\.\d+)\s*"
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def one_line(text: str) -> str:
    """Without secrets, a terminal's colours or other control characters."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", masked(without_colours(text))).split())
    return line if len(line) <= MAX_LINE else line[:MAX_LINE] + "..."


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", text)


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shown(path: Path) -> str:
    """Relative, if it lies in the current folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def parse_share(text: object) -> float:
    """`5%` or `0.05`. A bare 5 could mean either 5% or 500%, so it is refused."""
    match = re.fullmatch(rf"{_NUMBER}(%?)\s*", str(text))
    if match and (share := float(match[1]) / (100 if match[2] else 1)) > 0:
        if match[2] or share < 1:
            return share
        raise ValueError(f"{text!r} is ambiguous; write {match[1]}% if that is what you mean")
    raise ValueError(f"{text!r} is no percentage; write one above zero, such as 5% or 0.05")


def parse_seconds(text: object) -> float:
    match = re.fullmatch(rf"{_NUMBER}([a-z]*)\s*", str(text).lower())
    if match and match[2] in _SECONDS and float(match[1]) > 0:
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError(f"{text!r} is no duration; write one above zero, such as 20s, 2m or 1h")


def digest(*parts: str | bytes, length: int = 16) -> str:
    """The first of the 64 hex digits of the parts' SHA-256. Stored keys and versions rely on it."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(part.encode() if isinstance(part, str) else part)
    return whole.hexdigest()[:length]


def first_of(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
