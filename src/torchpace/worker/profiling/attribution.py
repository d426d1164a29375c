"""From a profile's events to the time that each operator took itself, without what it called."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...bench.compat import Event

CALL = "torchpace::call"
PLACE = "torchpace::place#"
BACKWARD = "autograd::engine::evaluate_function: "
_COMPILED = re.compile(r"Torch-Compiled Region|## Call CompiledFxGraph|CompiledFunction")
_NO_OPERATOR = re.compile(
    r"torchpace::|\[memory\]|profiler::|Optimizer\.|ProfilerStep|cu(da)?[A-Z]"
    # CUPTI's own work, which has the correlation of the operator that it happened in.
    r"|Activity Buffer Request|Buffer Flush|Command Buffer Full|Lazy Function Loading"
    r"|Runtime Triggered Module Loading"
)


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
    """In order of start. On a GPU, an operator's time is that of the kernels that it launched."""
    nodes: list[OperatorNode] = []
    stacks: dict[int, list[OperatorNode]] = {}
    on_host = (e for e in events if not (e.on_gpu or e.annotation or _NO_OPERATOR.match(e.name)))
    for event in sorted(on_host, key=lambda e: (e.start_ns, -e.end_ns)):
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
        for node in nodes:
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
