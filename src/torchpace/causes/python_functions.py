"""Which Python functions account for a change, from stacks that a profiler has sampled."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from .operators import MIN_SHARE

SIGMAS = 3
"""A function's change has to be this many times the error of sampling."""
MAX_FUNCTIONS = 12


class Frame(NamedTuple):
    name: str
    file: str
    line: int = 0
    text: str = ""
    """Of its line, which finds it again where it has moved."""
    is_users: bool = False

    @property
    def waits(self) -> bool:
        """Whether a thread that is here waits for another, or for a socket."""
        return self.file.endswith(("/threading.py", "/selectors.py"))


LOADER = Frame("DataLoader workers", "")
THREAD = Frame("other threads", "")
WAITING = Frame("waiting for the workers", "")
Stack = tuple[Frame, ...]
"""Outermost first. A worker's starts with LOADER, and one that waits for it ends with WAITING.
That of a further thread starts with THREAD."""
Stacks = dict[Stack, float]
"""In seconds."""


@dataclass
class StackSamples:
    counts: Counter[Stack] = field(default_factory=Counter)
    total: int = 0
    """Those of the main thread, which stand for the whole time."""
    problem: str | None = None

    def add(self, other: "StackSamples") -> None:
        self.counts += other.counts
        self.total, self.problem = self.total + other.total, other.problem or self.problem

    def in_seconds(self, whole: float) -> Stacks:
        return {stack: count * whole / self.total for stack, count in self.counts.items()}


class Function(BaseModel):
    """The innermost function of the user's own, with the time of what it calls in torch."""

    name: str
    file: str
    line: int
    """Where most of its change is."""
    delta_seconds: float
    inside: str | None = None
    """The function of torch's or Python's in which most of that is spent."""
    in_loader: bool = False
    in_thread: bool = False
    waits: bool = False
    """Whether most of its change is spent waiting for another thread."""

    @property
    def text(self) -> str:
        text = f"{self.name} at {self.file}:{self.line}"
        text += f", inside {self.inside}" if self.inside else ""
        text += ", in another thread" if self.in_thread else ""
        return f"{text}, in the loader's workers" if self.in_loader else text


def changed_functions(
    stacks: tuple[Stacks, Stacks], sample_seconds: tuple[float, float], change: float
) -> list[Function]:
    """Largest change first. `sample_seconds` is what one sample stands for, on each side."""
    grouped: dict[Hashable, tuple[Stacks, Stacks]] = defaultdict(lambda: ({}, {}))
    for side, own in enumerate(stacks):
        for stack, seconds in own.items():
            if stack[-1] != WAITING:
                grouped[stack[0] == LOADER, stack[0] == THREAD, *_owner(stack)[:2]][side][stack] = (
                    seconds
                )
    found = []
    wholes = [
        sum(s for stack, s in own.items() if stack[0] not in (LOADER, THREAD)) for own in stacks
    ]
    for before, after in grouped.values():
        sums = sum(before.values()), sum(after.values())
        error = math.sqrt(sum(map(_variance, sums, wholes, sample_seconds)))
        if abs(delta := sums[1] - sums[0]) > max(MIN_SHARE * abs(change), SIGMAS * error):
            found.append(_described(*((after, before) if delta > 0 else (before, after)), delta))
    return sorted(found, key=lambda function: -abs(function.delta_seconds))[:MAX_FUNCTIONS]


def _variance(seconds: float, whole: float, sample_seconds: float) -> float:
    """Binomial, so less for a function that has most samples. Workers may exceed the whole."""
    return seconds * sample_seconds * max(1 - seconds / max(whole, sample_seconds), 1 / 3)


def _owner(stack: Stack) -> Frame:
    return next((frame for frame in reversed(stack) if frame.is_users), stack[-1])


def _described(larger: Stacks, smaller: Stacks, delta: float) -> Function:
    def most_grown(key: Callable[[Stack], Hashable], among: Iterable[Stack]) -> tuple[Stack, float]:
        growth: dict[Hashable, float] = defaultdict(float)
        for sign, own in ((1, larger), (-1, smaller)):
            for stack, seconds in own.items():
                growth[key(stack)] += sign * seconds
        stack = max(among, key=lambda stack: (growth[key(stack)], larger[stack]))
        return stack, growth[key(stack)]

    def line_of(stack: Stack) -> Hashable:
        return _owner(stack).text or _owner(stack).line

    stack, on_line = most_grown(line_of, larger)
    from_line = (one for one in larger if line_of(one) == line_of(stack))
    innermost, in_leaf = most_grown(lambda one: (line_of(one), one[-1][:2]), from_line)
    owner, leaf = _owner(stack), innermost[-1]
    is_inside = leaf[:2] != owner[:2] and in_leaf > on_line / 2
    return Function(
        name=owner.name,
        file=owner.file,
        line=owner.line,
        delta_seconds=delta,
        inside=f"{leaf.name} ({leaf.file})" if is_inside else None,
        in_loader=stack[0] == LOADER,
        in_thread=stack[0] == THREAD,
        waits=is_inside and leaf.waits,
    )
