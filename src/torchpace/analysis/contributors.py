"""Which tensors, Python objects, imports or functions account for the change of a check."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from ..protocol.contributors import Kind, Part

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
