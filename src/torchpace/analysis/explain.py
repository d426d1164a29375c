"""Why a case changed."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from .contributors import Contributor
from .operators import Operator, Pairs, change_outside_operators, changed_operators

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
    contributors: list[Contributor] = []
    """For a check."""
    delta_seconds: float | None = None
    """The whole change, from unprofiled calls."""
    outside_operators_seconds: float | None = None
    """The change in the time in which no operator ran."""
    counts: Differences = {}
    environment: Differences = {}
    reproduction: Reproduction | None = None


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
    if outside_share >= (first.share if first else 0.5):
        return f"time outside operators, such as Python's own ({_of_the_change(outside_share)})"
    if first is None:
        return "no one operator stands out"
    places = ((s.module and f" in {s.module}") + (s.line and f" at {s.line}") for s in first.sites)
    text = f"{first.name}{next(places, '')}: {first.change}"
    text += f" ({_of_the_change(first.share)})"
    gone = [o.name for o in operators if o.change == "gone" and o.share < -0.2]
    return f"{text}; {gone[0]} is gone" if gone else text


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
