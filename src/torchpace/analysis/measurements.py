"""What measuring one case on several sides gave, before any verdict."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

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


class Method(BaseModel):
    """How a case was measured. Results that have none are asv's, or from trimmed turns."""

    model_config = ConfigDict(extra="allow")

    statistic: str
    """`mean`, or `value` for a case that measures itself."""
    turns: str | None = None
    """`short`, `sliced`, `long` or `apart`."""
    allocator: str
    """`steadied`, `default`, or `own` if the user has chosen one."""

    @property
    def needs_page_faults(self) -> bool:
        """Whether the change may not show under the steadied allocator."""
        return self.allocator == "default" and self.turns != "long"

    @property
    def raw_scale(self) -> str:
        """Raw values can be compared only where this is the same."""
        shares = ", on a shared core" * ((self.statistic, self.turns) == ("value", "sliced"))
        return f"{self.statistic}, {self.allocator} allocator{shares}"


class SideSamples(BaseModel):
    """One side's part. Its lists have an entry a process, in step with the other sides'."""

    status: Status = "ok"
    reason: str | None = None
    printed: str = ""
    """The end of its last process's output."""
    lacking: list[str] = []
    """The modules in which it has missed a name."""
    values: list[float] = []
    """For a timed case, each process's median."""
    means: list[float] = []
    log_times: list[float] = []
    """Logarithms, comparable only with those of the processes that ran at the same time."""
    log_typical: list[float] = []
    """The same for the typical call."""
    servers: list[int] = []
    """The fork server of each process."""
    timed_calls: list[int] = []
    calls: int = 1
    """In each turn."""
    pages: list[int] = []
    """How many pages of memory a call needs, from the first two processes."""
    faults: list[float] = []
    """Page faults a call."""
    gpu_seconds: list[float] = []
    """How long the GPU itself works in a call."""
    signatures: list[Signature] = []
    signature_servers: list[int] = []
    """The fork servers of the processes whose output was looked at."""
    batch: int | None = None
    command: str | None = None
    steps: int | None = None
    step: str | None = None
    """What a command's steps are."""
    data_share: float | None = None
    notes: list[str] = []
    flags: dict[str, bool] = {}
    facts: dict[str, Any] = {}

    @classmethod
    def stored(cls, median: float, log_times: Sequence[float], processes: int) -> "SideSamples":
        """From what results keep of a rotation."""
        return cls(values=[median] * processes, log_times=list(log_times))

    def drop(self, pairs: Collection[int]) -> None:
        for name in (
            *("values", "means", "log_times", "log_typical"),
            *("servers", "timed_calls", "faults", "gpu_seconds"),
        ):
            setattr(self, name, [v for at, v in enumerate(getattr(self, name)) if at not in pairs])


class Measurement(BaseModel):
    sides: list[SideSamples]
    timed: bool = True
    one_at_a_time: bool = False
    method: Method | None = None
    gpu: GpuRecord | None = None
    seconds: float = 0.0
    timed_seconds: float = 0.0
