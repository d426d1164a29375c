"""Recording which lines of the project's code a process runs. No traced call is ever timed."""

import inspect
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FrameType
from typing import Any

from ..protocol import env_vars
from .program import hurry_through_torch

_GETS_SOURCE = inspect.getsourcelines.__code__
_ONLY_READ_SOURCE = ("asv_runner", "torchpace", "_pytest")

_unseen: dict[tuple[int, str], tuple[CodeType, set[int]]] = {}
"""By the id of a code object and by phase. It is kept alive, with the lines that have not run."""


class _Thread(threading.local):
    imports = 0
    """How many of the project's modules it is in the midst of importing."""

    @property
    def phase(self) -> str:
        return "import" if self.imports else "call"


_thread = _Thread()


def start() -> None:
    """In this thread, in later ones, and in forks."""
    _write("start", str(os.getpid()))
    threading.settrace(_on_call)
    sys.settrace(_on_call)
    hurry_through_torch()
    for module in (sys, threading):
        vars(module)["settrace"] = partial(_replace, module.settrace)


def note_the_stack() -> None:
    for frame, line in traceback.walk_stack(sys._getframe()):
        _write("stack", _own_path(frame.f_code.co_filename), line)


@cache
def _order() -> tuple[int, tuple[str, ...]]:
    log, *roots = json.loads(os.environ[env_vars.TRACED])
    return os.open(log, os.O_WRONLY | os.O_APPEND), tuple(f"{root}/" for root in roots)


@cache
def _own_path(name: str) -> str | None:
    path = os.path.realpath(name)
    inner = (path.removeprefix(root) for root in _order()[1] if path.startswith(root))
    return path if any("-packages/" not in one for one in inner) and name[0] != "<" else None


def _write(kind: str, path: str | None, *lines: int) -> None:
    if path:
        os.write(_order()[0], f"{json.dumps([kind, path, lines])}\n".encode())


def _lines_of(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line}


def _replace(settrace: Callable[[Any], None], function: Any) -> None:
    """A debugger or a tool for coverage takes this tracer's place."""
    if function is not _on_call:
        _write("replaced", str(os.getpid()))
    settrace(function)


def _on_call(frame: FrameType, event: str, value: Any) -> Any:
    code = frame.f_code
    if code is _GETS_SOURCE:
        _note_compiled(frame)
    if not (path := _own_path(code.co_filename)):
        return None
    if code.co_name != "<module>":
        return _on_line(frame, event, value)
    if frame.f_globals.get("__name__") in ("__main__", "<run_path>"):
        _write("script", path)
        return _on_line
    _thread.imports += 1
    _write("import", path)
    return _in_module


def _in_module(frame: FrameType, event: str, value: Any) -> Any:
    _on_line(frame, event, value)
    _thread.imports -= event == "return"
    return _in_module


def _on_line(frame: FrameType, event: str, value: Any) -> Any:
    code, phase = frame.f_code, _thread.phase
    if (key := (id(code), phase)) not in _unseen:
        _unseen[key] = code, _lines_of(code)
    unseen = _unseen[key][1]
    if frame.f_lineno in unseen:
        unseen.discard(frame.f_lineno)
        _write(phase, _own_path(code.co_filename), frame.f_lineno)
    frame.f_trace_lines = bool(unseen)
    return _on_line if unseen else None


def _note_compiled(frame: FrameType) -> None:
    """TorchScript and Triton run a function from its text."""
    modules = (str(one.f_globals.get("__name__")) for one, _ in traceback.walk_stack(frame))
    if not next((name for name in modules if name != "inspect"), "").startswith(_ONLY_READ_SOURCE):
        with suppress(AttributeError, ValueError):
            code = inspect.unwrap(frame.f_locals["object"]).__code__
            _write(_thread.phase, _own_path(code.co_filename), *_lines_of(code))
