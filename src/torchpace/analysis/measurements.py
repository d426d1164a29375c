"""What measuring one case on several revisions gave, before any verdict."""

from typing import Any, Literal

from pydantic import BaseModel

from .outputs import Signature


class SideSamples(BaseModel):
    """One revision's part. Its lists have an entry a process, in step with the other revisions'."""

    status: Literal["ok", "skipped", "failed"] = "ok"
    reason: str | None = None
    printed: str = ""
    """The end of a failed process's output."""
    values: list[float] = []
    levels: list[float] = []
    """Logarithms, comparable only with those of the processes that ran at the same time."""
    calls: int = 1
    """In each turn."""
    faults: list[float] = []
    """Page faults a call."""
    signatures: list[Signature] = []
    batch: int | None = None
    notes: list[str] = []
    flags: dict[str, bool] = {}
    facts: dict[str, Any] = {}


class Measurement(BaseModel):
    series: list[SideSamples]
    timed: bool = True
    one_at_a_time: bool = False
    seconds: float = 0.0
    timed_seconds: float = 0.0
