"""From a profile's events to each operator's own time, and to the line that called it."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ...bench.compat.profiles import CALL, Event, outermost_first
from ...protocol.frames import is_users, short_path

PLACE = "torchpace::place#"
BACKWARD = "autograd::engine::evaluate_function: "
_COMPILED = re.compile(r"Torch-Compiled Region|## Call CompiledFxGraph|CompiledFunction")
_NO_OPERATOR = re.compile(
    r"torchpace::|\[memory\]|profiler::|Optimizer\.|ProfilerStep|cu(da)?[A-Z]"
    # CUPTI's own work, which has the correlation of the operator that it happened in.
    r"|Activity Buffer Request|Buffer Flush|Command Buffer Full|Lazy Function Loading"
    r"|Runtime Triggered Module Loading"
)

Place = tuple[str, str]
"""A module's path and a source line. Either may be empty."""

_TORCH = f"{Path(torch.__file__).parent}/"
"""It need not lie in site-packages."""


@dataclass
class OperatorNode:
    event: Event
    outermost: "OperatorNode | None"
    """The operator that the model's code called, if that is another."""
    own_ns: int
    within_itself: bool = False
    """One overload that calls another is still one call."""

    @property
    def name(self) -> str:
        """Without the numbers and hashes that differ from one process to the next."""
        if _COMPILED.match(self.event.name):
            return "compiled code (backward)" if "Backward" in self.event.name else "compiled code"
        return self.event.name.removeprefix(BACKWARD)


def operators(events: Sequence[Event]) -> list[OperatorNode]:
    """In order of start. An operator that launches kernels has their time, in place of its own."""
    nodes: list[OperatorNode] = []
    stacks: dict[int, list[OperatorNode]] = {}
    on_host = (e for e in events if not (e.on_gpu or e.annotation or _NO_OPERATOR.match(e.name)))
    for event in outermost_first(on_host):
        stack = stacks.setdefault(event.thread, [])
        while stack and stack[-1].event.end_ns <= event.start_ns:
            stack.pop()
        length = event.end_ns - event.start_ns
        if stack:
            stack[-1].own_ns -= length
        again = bool(stack) and stack[-1].event.name == event.name
        nodes.append(OperatorNode(event, stack[0] if stack else None, length, again))
        stack.append(nodes[-1])
    if launched := list(kernels(events)):
        by_id = {node.event.correlation: node for node in reversed(nodes)}
        launching = (by_id[k.launched_by] for k in launched if k.launched_by in by_id)
        on_gpu = {id(node.outermost or node) for node in launching}
        for node in nodes:
            if id(node.outermost or node) in on_gpu:
                node.own_ns = 0
        for kernel in launched:
            if kernel.launched_by in by_id:
                by_id[kernel.launched_by].own_ns += kernel.end_ns - kernel.start_ns
    return nodes


def kernels(events: Sequence[Event]) -> Iterator[Event]:
    return (e for e in events if e.on_gpu and not e.annotation and not _NO_OPERATOR.match(e.name))


def within_calls(events: Sequence[Event]) -> tuple[list[Event], int]:
    """The events of the marked calls, without those of `setup`, and the calls' nanoseconds."""
    calls = [(e.start_ns, e.end_ns) for e in events if e.name == CALL and not e.on_gpu]
    inside = [e for e in events if any(start <= e.start_ns <= end for start, end in calls)]
    return inside, sum(end - start for start, end in calls)


def by_call(events: Sequence[Event]) -> list[list[Event]]:
    calls = [e for e in events if e.name == CALL and not e.on_gpu]
    return [[e for e in events if one.start_ns <= e.start_ns <= one.end_ns] for one in calls]


def places_of(events: Sequence[Event]) -> list[tuple[str, int | None]]:
    """For each outermost operator of the marked call, its name and the number of its place.

    A backward operator belongs where the forward operator with its sequence number ran.
    """
    marks = [e for e in events if e.name.startswith(PLACE) and not e.on_gpu]
    start = next(e.start_ns for e in events if e.name == CALL)
    forward: dict[int, int | None] = {}
    found, place = [], None
    for node in operators(events):
        event = node.event
        while marks and marks[0].start_ns <= event.start_ns:
            place = int(marks.pop(0).name.removeprefix(PLACE))
        backward = (node.outermost or node).event.name.startswith(BACKWARD)
        if not backward and event.sequence >= 0:
            forward[event.sequence] = place  # the last to see a number is the one that took it
        if node.outermost is None and event.start_ns >= start:
            found.append((node.name, forward.get(event.sequence) if backward else place))
    return found


@contextmanager
def marking_places() -> Iterator[list[Place]]:
    """Marks, in a profile, which module and which line of the user's code is running.

    Yields the places by their numbers. Tracing is slow, so nothing in here is timed.
    """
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
