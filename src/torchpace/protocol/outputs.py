"""What a process tells the host of what it has computed."""

from dataclasses import dataclass, field
from typing import Any, Literal

SEED = 0x5EED
"""For the runs whose outputs are compared, unless the program sets its own."""

Look = Literal["first", "second", "jittered"]
"""The later two are taken only if the first ones disagree. `jittered` moves each weight and input
by about a rounding error, and so shows how far rounding can move the outputs."""
OBSERVED_STEPS = 3
"""Of an optimizer. Rounding errors grow with each."""
KEYED = "@"
"""In the name of a value, before a checksum of what it was computed from. The other side need not
have such a value."""

Leaf = dict[str, Any]
"""A `text` that must be equal, or an array: its `shape`, `type`, some sums as `numbers`, the
`floor` of its tolerance, and whether it `is_finite`."""

SAMPLES, VALUES, TOKENS = "samples a step", "input values a step", "tokens a step"
PARAMETERS, TRAINED = "parameters", "parameters with a gradient"
MODEL_OUTPUT, GENERATED_TOKEN = "the model's output", "generated token"
STEPS, ALL_SAMPLES, ALL_VALUES = "steps", "samples in all", "input values in all"
EVALUATED, GENERATED = "samples evaluated", "tokens generated"


@dataclass
class Output:
    values: dict[str, Leaf] = field(default_factory=dict)
    """By what they are, such as `the loss of step 1`."""
    fallback: dict[str, Leaf] = field(default_factory=dict)
    """Compared only where the sides have no other value in common."""
    amounts: dict[str, float] = field(default_factory=dict)
    weights: Leaf | None = None
    """Before the first call."""
    draws: str = ""
    """A checksum of the random generators, once they have given what `values` depend on."""
    last_draws: list[str] = field(default_factory=list)
    """The same at the end of each of a command's processes."""
    is_random: bool = False
    """Whether the model draws random numbers, as for dropout."""
    repeats_first: bool = False
    """Whether this second look was taken just as the first."""
    trains: bool = False
    updates_by_hand: bool = False
    """Whether it trains without an optimizer."""
    not_finite: str | None = None
    """The first value that held NaN or infinity."""
    finite_calls: int = 0
    """How many calls of a script's model had come by then, or when it was ended early."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The name of each array that the call can reach, by a checksum of its values."""
    changed: list[str] = field(default_factory=list)
    """Those that the call has changed."""
    replays: bool | None = None
    leaves_work: bool | None = None
    printed: list[str] | None = None
    """A command's lines, with a mark for each number that is no result."""
    prints_at_random: bool = False
    """Whether some lines are left out, as they came in only one of two runs."""

    def update(self, **parts: Any) -> None:
        for name, part in parts.items():
            old = getattr(self, name)
            setattr(self, name, old | part if isinstance(old, dict) else part)


Outputs = dict[Look, Output]
