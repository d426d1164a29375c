"""What measuring one case on several sides gave, before any verdict."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ..protocol.outputs import Outputs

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
    """`mean`, `value` for a case that measures itself, or `anonymous` for resident memory."""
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
        scale = f"{self.statistic}, {self.allocator} allocator"
        shares_core = (self.statistic, self.turns) == ("value", "sliced")
        return f"{scale}, on a shared core" if shares_core else scale


class SideSamples(BaseModel):
    """One side's part. Its lists have an entry a process, in step with the other sides'."""

    status: Status = "ok"
    reason: str | None = None
    printed: str = ""
    """The end of its last process's output."""
    lacking: list[str] = Field(default_factory=list)
    """The modules in which it has missed a name."""
    values: list[float] = Field(default_factory=list)
    """For a timed case, each process's median."""
    means: list[float] = Field(default_factory=list)
    log_times: list[float] = Field(default_factory=list)
    """Logarithms, comparable only with those of the processes that ran at the same time."""
    log_typical: list[float] = Field(default_factory=list)
    """The same for the typical call."""
    servers: list[int] = Field(default_factory=list)
    """The fork server of each process."""
    timed_calls: list[int] = Field(default_factory=list)
    calls: int = 1
    """In each turn."""
    pages: list[int] = Field(default_factory=list)
    """How many pages of memory a call needs at its peak, from the first two processes."""
    faults: list[float] = Field(default_factory=list)
    """Page faults a call."""
    gpu_seconds: list[float] = Field(default_factory=list)
    """How long the GPU itself works in a call."""
    outputs: Outputs = Field(default_factory=dict)
    is_variant: bool = False
    """Whether the user has chosen its mode or precision."""
    is_per_sample: bool = False
    """Whether `log_times` are those of one sample of a step."""
    generates: bool = False
    floor: float | None = None
    """In place of its metric's, where that depends on the case."""
    batch: int | None = None
    command: str | None = None
    steps: int | None = None
    step: str | None = None
    """What a command's steps are."""
    is_partial: bool = False
    """Whether the command's runs leave work undone."""
    data_share: float | None = None
    costs: dict[str, float] = Field(default_factory=dict)
    """`first_call` and `peak_memory`, as far as they are known."""
    notes: list[str] = Field(default_factory=list)
    flags: dict[str, bool] = Field(default_factory=dict)
    facts: dict[str, Any] = Field(default_factory=dict)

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

    @property
    def is_whole(self) -> bool:
        """Whether no side was skipped or has failed."""
        return all(side.status == "ok" for side in self.sides)


TURNS_TRIM = 1 / 3
"""The share of windows dropped at each end, for the typical call. It is more than a profile's, as
one slow turn is in the windows on both its sides."""
SHORTEST = 1e-12
"""Stands in for a time of zero, which a coarse timer can give."""


def log_means(turns: Sequence[Sequence[float]]) -> list[float]:
    """`turns[side][round]` is seconds a call. The difference of two levels is their log ratio.

    Every call counts in full. The sides had the same rounds, so the machine's speed cancels.
    """
    return [math.log(max(sum(side) / len(side), SHORTEST)) for side in turns]


def log_typical(turns: Sequence[Sequence[float]]) -> list[float]:
    """The same without the slow calls. The sides are in the order in which they ran."""
    if len(set(map(len, turns))) > 1:  # they took no turns
        return [float(np.log(max(np.median(side), SHORTEST))) for side in turns]
    windows = _windows(turns)
    levels, count = np.sort(windows - np.median(windows, axis=0)), windows.shape[1]
    cut = int(TURNS_TRIM * count)
    return [float(side[cut : count - cut].mean()) for side in levels]


def _windows(turns: Sequence[Sequence[float]]) -> np.ndarray:
    """Log times by side and window. A window is any run of turns that has each side once.

    So a turn is compared with the one before it and with the one after it, which cancels more of
    the drift than rounds alone do.
    """
    sides = len(turns)
    in_time = np.log(np.maximum(np.array(turns), SHORTEST)).T.ravel()
    return np.take(in_time, _window_indices(sides, len(in_time)))


@lru_cache(maxsize=512)
def _window_indices(sides: int, turns: int) -> np.ndarray:
    starts = np.arange(turns - sides + 1)
    return starts + (np.arange(sides)[:, None] - starts) % sides
