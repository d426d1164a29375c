"""Small pieces of messages."""

import re

MAX_LINE = 400


def one_line(text: str) -> str:
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    return line if len(line) <= MAX_LINE else line[:MAX_LINE] + "..."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
