"""Telling the user's code from what runs around it, and the parts of a value that it caused."""

import linecache
import os
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from . import env_vars

OURS = "torchpace/(bench|worker|protocol)/"
_NOT_THE_USERS = re.compile(
    rf"^<|-packages/torch/|/{OURS}|asv_runner/"
    r"|/python3[\d.t]+/(?!site-packages|dist-packages)"
)

Kind = Literal["tensors", "objects", "import", "function"]
Part = dict[str, Any]
"""A part of a check's value, as a worker tells it to the host."""


def is_users(path: str) -> bool:
    """Whether a source file is neither Python's, torch's, asv's nor ours."""
    return not _NOT_THE_USERS.search(path)


def short_path(path: str, checkout: str | None = None) -> str:
    """As in the project, if it is part of its checkout or of an installed package."""
    checkout = checkout or os.environ.get(env_vars.CHECKOUT, f"{sys.prefix}/project")
    for root in ("/site-packages/", f"{checkout}/"):
        if root in path:
            return path.partition(root)[2]
    return "/".join(Path(path).parts[-2:])


def users_line(frame: FrameType | None) -> tuple[str, str]:
    """The innermost line of the user's code on the stack, as `described_line` gives it."""
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return described_line(frame.f_code.co_filename, frame.f_lineno) if frame else ("", "")


def described_line(path: str, number: int) -> tuple[str, str]:
    """Such as `net.py:12`, and the file with the line's text, which stay when the line moves."""
    short = short_path(path)
    return f"{short}:{number}", f"{short} {linecache.getline(path, number).strip()}"


def part(kind: Kind, name: str, line: str, key: str, size: float, count: float = 0) -> Part:
    """`key` tells it from others of its name, also in a revision in which its `line` has moved.

    `size` is in bytes or seconds.
    """
    return {"kind": kind, "name": name, "line": line, "key": key, "size": size, "count": count}
