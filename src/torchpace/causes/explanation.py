"""Why a case changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field, SkipValidation

from ..protocol.frames import Kind, Part
from .operators import Operator, Pairs, change_outside_operators, changed_operators
from .python_functions import Function, Stacks, StackSamples, changed_functions
from .recorded import RecordedFinding

MIN_SHARE = 0.05
MAX_CONTRIBUTORS = 8


class Contributor(BaseModel):
    """Its values are in the unit of its case."""

    kind: Kind
    name: str
    line: str
    before: float
    after: float

    @property
    def text(self) -> str:
        at = {"tensors": "made at", "objects": "made at", "import": "imported at", "function": "at"}
        name = f"tensors of {self.name}" if self.kind == "tensors" else self.name
        return f"{name}, {at[self.kind]} {self.line}" if self.line else name


def changed_contributors(
    before: Sequence[Part], after: Sequence[Part], change: float, counted: bool
) -> list[Contributor]:
    """The largest in the direction of `change` comes first. If `counted`, objects go by number."""
    sums: dict[tuple[Kind, str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    lines = {}
    for side, parts in enumerate((before, after)):
        for part in parts:
            key = part["kind"], part["name"], part["key"]
            if not (counted and part["kind"] == "tensors"):
                sums[key][side] += part["count" if counted else "size"]
                lines[key] = part["line"]
    found = [
        Contributor(kind=key[0], name=key[1], line=lines[key], before=old, after=new)
        for key, (old, new) in sums.items()
        if abs(new - old) >= MIN_SHARE * abs(change)
    ]
    found.sort(key=lambda one: (one.before - one.after) * change)
    return found[:MAX_CONTRIBUTORS]


def cause_among(contributors: Sequence[Contributor], change: float, in_memory: bool) -> str:
    share = (contributors[0].after - contributors[0].before) / change if contributors else 0
    if share >= (0.25 if in_memory else MIN_SHARE):
        size = f"{share:.0%} of the change" if share < 0.95 else "all of the change"
        return f"{contributors[0].text} ({size})"
    if in_memory:
        return "no one line's tensors or Python objects stand out; a C library may hold the memory"
    return "nothing stands out"


DATA_SHARE = 0.5
"""With more than this share of a change, waiting for data is its cause."""
CAUSE_SHARE = 0.2
"""A part that has less than this share of a change is not its cause."""
NO_OPERATOR = "no one operator stands out"
NOTHING_TO_PROFILE = "it spends no time in torch or Python that a profile could show"

Differences = dict[str, tuple[Any, Any]]
"""From what changed to its values before and after."""


class Reproduction(BaseModel):
    """A stand-alone script of one operator, and what it did on the two revisions."""

    operator: str
    reproduces: bool
    ratio: float | None = None
    reason: str | None = None
    script: str


class Explanation(BaseModel):
    """Its fields are part of a comparison, and stay empty where that wasn't explained."""

    cause: str | None = None
    operators: list[Operator] = []
    kernels: list[Operator] = []
    functions: list[Function] = []
    stacks: SkipValidation[tuple[Stacks, Stacks] | None] = Field(
        default=None, exclude=True, repr=False
    )
    """For a flame graph."""
    contributors: list[Contributor] = []
    """For a check."""
    delta_seconds: float | None = None
    """The whole change, from unprofiled calls."""
    outside_operators_seconds: float | None = None
    """The change in the time in which no operator ran."""
    counts: Differences = {}
    environment: Differences = {}
    reproduction: Reproduction | None = None
    recorded: list[RecordedFinding] = []
    """What is known of its slower operators, in these releases of torch."""

    @property
    def is_outside_operators(self) -> bool:
        share = (self.outside_operators_seconds or 0.0) / (self.delta_seconds or 1.0)
        return _is_outside(self.operators, share)


def explain_change(pairs: Pairs, change: float, counts: Differences | None = None) -> Explanation:
    operators = changed_operators(pairs, change)
    outside = change_outside_operators(pairs)
    return Explanation(
        cause=_compiler_cause(counts or {}, change) + _cause(operators, outside / change),
        counts=counts or {},
        operators=operators,
        kernels=changed_operators(pairs, change, "kernel"),
        delta_seconds=change,
        outside_operators_seconds=outside,
    )


def with_functions(
    found: Explanation,
    samples: Sequence[StackSamples],
    before: float,
    after: float,
    waited: float = 0.0,
) -> Explanation:
    """`before` and `after` are unprofiled times, and `waited` the change in waiting for data."""
    change, found = after - before, found.model_copy()
    if not all(side.total for side in samples):
        problem = next((side.problem for side in samples if side.problem), None)
        why = f"py-spy could not name functions: {problem}" if problem else ""
        found.cause = "; ".join(filter(None, [found.cause, why])) or NOTHING_TO_PROFILE
        return found
    found.stacks = samples[0].in_seconds(before), samples[1].in_seconds(after)
    each = before / samples[0].total, after / samples[1].total
    found.functions = changed_functions(found.stacks, each, change)
    is_data = waited / change > DATA_SHARE
    alike = [one for one in found.functions if one.delta_seconds / change > 0]
    in_loader = is_data and any(one.in_loader for one in alike)
    first = next((one for one in alike if one.in_loader == in_loader and not one.in_thread), None)
    if first is None or first.waits:  # a thread that nothing waits for grows with any change
        first = next((one for one in alike if one.in_thread), first)
    if is_data:
        found.cause = f"waiting for data ({_of_the_change(waited / change)})"
        found.cause += f"; {first.text}" if first else ""
    elif found.delta_seconds is None:
        share = _of_the_change(first.delta_seconds / change) if first else ""
        found.cause = f"{first.text} ({share})" if first else "no one function stands out"
    elif first and (found.is_outside_operators or not leading(found.operators)):
        found.cause = f"{found.cause}; {first.text}".removeprefix(f"{NO_OPERATOR}; ")
    return found


def leading(operators: list[Operator]) -> Operator | None:
    """The largest that pulls in the direction of the whole change."""
    return next((operator for operator in operators if operator.share > 0), None)


def _compiler_cause(counts: Differences, change: float) -> str:
    """Where a compiler gave up on some code, the operators that took over are only the symptom."""
    before, after = counts.get("graph breaks", (0, 0))
    if change > 0 and after > before:
        return f"a new graph break ({before} to {after}); "
    if change < 0 and after < before:
        return f"fewer graph breaks ({before} to {after}); "
    before, after = counts.get("fusion groups", (0, 0))
    return "nothing is fused any more; " if change > 0 and before and not after else ""


def _cause(operators: list[Operator], outside_share: float) -> str:
    first = leading(operators)
    largest = _largest_part(operators, outside_share)
    if first and max(first.share, outside_share) < CAUSE_SHARE:
        return f"{NO_OPERATOR}; the largest clear part is {largest}"
    return largest


def _largest_part(operators: list[Operator], outside_share: float) -> str:
    first = leading(operators)
    if _is_outside(operators, outside_share):
        return f"time outside operators, such as Python's own ({_of_the_change(outside_share)})"
    if first is None:
        return NO_OPERATOR
    places = ((s.module and f" in {s.module}") + (s.line and f" at {s.line}") for s in first.sites)
    text = f"{first.name}{next(places, '')}: {first.change}"
    text += f" ({_of_the_change(first.share)})"
    gone = [o.name for o in operators if o.change == "gone" and o.share < -0.2]
    return f"{text}; {gone[0]} is gone" if gone else text


def _is_outside(operators: list[Operator], outside_share: float) -> bool:
    first = leading(operators)
    return outside_share >= (first.share if first else 0.5)


def _of_the_change(share: float) -> str:
    return f"{share:.0%} of the change" if share < 1 else "all of the change"


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Differences:
    """Of long lists of flags, only the words that came or went."""
    changes: Differences = {}
    for name in dict.fromkeys([*before, *after]):
        old, new = before.get(name), after.get(name)
        if name.endswith("_FLAGS") and old and new:
            words = old.split(), new.split()
            old, new = (
                " ".join(dict.fromkeys(word for word in own if word not in other)) or None
                for own, other in (words, words[::-1])
            )
        if old != new:
            changes[name] = old, new
    return changes
