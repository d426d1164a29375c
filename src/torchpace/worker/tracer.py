"""Recording which lines of the project's code a process runs. No traced call is ever timed."""

import inspect
import json
import os
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

from ..protocol import env_vars

_unseen: dict[int, tuple[CodeType, set[int]]] = {}
"""By the id of a code object, which is kept alive with the lines that have not run yet."""


def start() -> None:
    """In this thread, in later ones, and in forks."""
    _order()
    threading.settrace(_on_call)
    sys.settrace(_on_call)


def note_the_stack() -> None:
    for frame, line in traceback.walk_stack(sys._getframe()):
        _write("stack", frame.f_code, line)


@cache
def _order() -> tuple[int, tuple[str, ...]]:
    log, *roots = json.loads(os.environ[env_vars.TRACED])
    return os.open(log, os.O_WRONLY | os.O_APPEND), tuple(f"{root}/" for root in roots)


@cache
def _own_path(name: str) -> str | None:
    path = os.path.realpath(name)
    inner = (path.removeprefix(root) for root in _order()[1] if path.startswith(root))
    return path if any("-packages/" not in one for one in inner) and name[0] != "<" else None


def _write(kind: str, code: CodeType, *lines: int) -> None:
    if path := _own_path(code.co_filename):
        os.write(_order()[0], f"{json.dumps([kind, path, lines])}\n".encode())


def _lines_of(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line}


def _on_call(frame: FrameType, event: str, value: Any) -> Any:
    code = frame.f_code
    if code is inspect.getsourcelines.__code__:  # TorchScript and Triton run it from its text
        with suppress(AttributeError, ValueError):
            read = inspect.unwrap(frame.f_locals["object"]).__code__
            _write("line", read, *_lines_of(read))
    if not _own_path(code.co_filename):
        return None
    if id(code) not in _unseen:
        _unseen[id(code)] = code, _lines_of(code)
    return _on_line(frame, event, value)


def _on_line(frame: FrameType, event: str, value: Any) -> Any:
    unseen = _unseen[id(frame.f_code)][1]
    if frame.f_lineno in unseen:
        unseen.discard(frame.f_lineno)
        _write("line", frame.f_code, frame.f_lineno)
    frame.f_trace_lines = bool(unseen)
    return _on_line if unseen else None
