"""Marking, in a profile, which module and which line of the user's code is running."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ...protocol.frames import is_users, short_path
from .attribution import PLACE

Place = tuple[str, str]
"""A module's path and a source line. Either may be empty."""

_TORCH = f"{Path(torch.__file__).parent}/"
"""It need not lie in site-packages."""


@contextmanager
def marked() -> Iterator[list[Place]]:
    """Yields the places by their numbers. Tracing is slow, so nothing in here is timed."""
    places: list[Place] = []
    numbers: dict[Place, int] = {}
    names: dict[int, str] = {}

    def mark(frame: FrameType | None) -> None:
        place = _place_of(frame, names)
        if place not in numbers:
            numbers[place] = len(places)
            places.append(place)
        with torch.autograd.profiler.record_function(f"{PLACE}{numbers[place]}"):
            pass

    def in_frame(frame: FrameType, event: str, _: Any) -> Any:
        mark(frame.f_back if event == "return" else frame)
        return in_frame

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        return in_frame if frame.f_code.co_name == "forward" or _is_users(frame) else None

    frame: FrameType | None = sys._getframe()
    while frame:  # a script's loop is already running
        frame.f_trace = in_frame if _is_users(frame) else frame.f_trace
        frame = frame.f_back
    sys.settrace(on_call)
    try:
        yield places
    finally:
        sys.settrace(None)


def _is_users(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return is_users(path) and not path.startswith(_TORCH)


def _place_of(frame: FrameType | None, names: dict[int, str]) -> Place:
    modules, line = [], ""
    while frame is not None:
        if not line and _is_users(frame):
            line = f"{short_path(frame.f_code.co_filename)}:{frame.f_lineno}"
        if frame.f_code.co_name == "forward" or _is_users(frame):
            owner = frame.f_locals.get("self")
            if isinstance(owner, torch.nn.Module) and type(owner).__name__ != "_Function":
                modules.append(owner)
        frame = frame.f_back
    if not modules:
        return "", line
    if id(modules[0]) not in names:
        names.update({id(module): name for name, module in modules[-1].named_modules()})
    name, kind = names.get(id(modules[0])), type(modules[0]).__name__
    return f"{name} ({kind})" if name else kind, line
