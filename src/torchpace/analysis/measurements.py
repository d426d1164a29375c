"""What measuring one case on several sides gave, before any verdict."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from .outputs import Signature

Status = Literal["ok", "skipped", "failed"]


class GpuRecord(BaseModel):
    """The card that a case really used. A range is the lowest and the highest reading."""

    name: str
    uuid: str | None = None
    driver: str | None = None
    sm_clock_mhz: tuple[int, int] | None = None
    memory_clock_mhz: tuple[int, int] | None = None
    temperature_c: tuple[int, int] | None = None
    power_w: tuple[float, float] | None = None
    redone_pairs: int = 0
    disturbed_pairs: int = 0
    """Those that count although the card was throttled or shared, as the next two say."""
    throttling: list[str] = []
    other_processes: int = 0

    def warning(self) -> str | None:
        causes = [f"was throttled ({', '.join(self.throttling)})"] if self.throttling else []
        causes += ["was shared with another process"] if self.other_processes else []
        return f"the GPU {' and '.join(causes)}; see `torchpace doctor`" if causes else None


class SideSamples(BaseModel):
    """One side's part. Its lists have an entry a process, in step with the other sides'."""

    status: Status = "ok"
    reason: str | None = None
    printed: str = ""
    """The end of a failed process's output."""
    values: list[float] = []
    log_times: list[float] = []
    """Logarithms, comparable only with those of the processes that ran at the same time."""
    calls: int = 1
    """In each turn."""
    faults: list[float] = []
    """Page faults a call."""
    gpu_seconds: list[float] = []
    """How long the GPU itself works in a call."""
    signatures: list[Signature] = []
    batch: int | None = None
    notes: list[str] = []
    flags: dict[str, bool] = {}
    facts: dict[str, Any] = {}

    @classmethod
    def stored(cls, median: float, log_times: Sequence[float], processes: int) -> "SideSamples":
        """From what results keep of a rotation."""
        return cls(values=[median] * processes, log_times=list(log_times))


class Measurement(BaseModel):
    sides: list[SideSamples]
    timed: bool = True
    one_at_a_time: bool = False
    gpu: GpuRecord | None = None
    seconds: float = 0.0
    timed_seconds: float = 0.0
