"""What one process of each side has said to a probe. Each of the probe's checks uses it once."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ..protocol.cases import Case
from .outcomes import CaseError, CaseSkipped

Reply = dict[str, Any]
Key = tuple[str, Case | None]
"""Which readings belong together: a probe with the case that it ran, or a command."""


@dataclass
class Reading:
    replies: dict[Any, Reply | CaseError]
    """By side."""
    seconds: float
    used_by: set[str] = field(default_factory=set)

    def value(self, side: Hashable, check: str) -> float | CaseError:
        reply = self.replies[side]
        if isinstance(reply, CaseError):
            return reply
        # A leak's peak only says how many calls were made.
        if check == "resident_peak" and any(map(leaks, self.replies.values())):
            return float(reply["early_peak"])
        value = reply["values"][check]
        return CaseSkipped(value) if isinstance(value, str) else float(value)


def leaks(reply: Reply | CaseError) -> bool:
    values = {} if isinstance(reply, CaseError) else reply["values"]
    return any(value for check, value in values.items() if check.startswith("growth"))
