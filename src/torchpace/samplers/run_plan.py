"""What follows from the warm-up runs of a command for the runs that count."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from ..machine.hardware import system_memory
from ..processes.sandboxed import WarmUpRun
from ..protocol.commands import NEVER, SYNC_STEPS
from . import warm_up_runs

SLICE_SECONDS, LONG_SLICE_SECONDS, GPU_TURN_SECONDS = 0.02, 0.25, 0.25
MEMORY_SHARE = 0.8
NO_ROOM_ON_THE_GPU = "can't share the GPU"
OWN_CLOCK = "time themselves"


@dataclass(frozen=True)
class RunPlan:
    limit: int
    """The number of steps at which a run is ended."""
    slice_seconds: float
    steps_a_turn: int
    """0 if a turn ends by the clock alone."""
    on_gpu: bool
    """Then no turn ends by the clock, as a GPU works on while a process is stopped."""
    why_apart: str | None

    @property
    def turns(self) -> str:
        return "apart" if self.why_apart else "long" if self.slice_seconds > 0.1 else "sliced"


def plan_runs(warm_ups: Collection[WarmUpRun], window: float) -> RunPlan:
    seconds = LONG_SLICE_SECONDS if any(one.waits for one in warm_ups) else SLICE_SECONDS
    on_gpu, step = any(one.on_gpu for one in warm_ups), max(one.step_seconds for one in warm_ups)
    seconds, fewest = (GPU_TURN_SECONDS, SYNC_STEPS) if on_gpu else (seconds, 1)
    alike = len({one.kind for one in warm_ups}) == 1 and all(one.step_seconds for one in warm_ups)
    steps_a_turn = max(fewest, round(seconds / step)) if alike else 0
    why_apart = _why_apart(warm_ups, on_gpu and not alike)
    return RunPlan(_limit(warm_ups, window), seconds, steps_a_turn, on_gpu, why_apart)


def _limit(warm_ups: Collection[WarmUpRun], window: float) -> int:
    if not (ended := [one for one in warm_ups if not one.finished]):
        return NEVER
    fewest = min(one.steps for one in ended)
    whole = max((one.steps for one in warm_ups if one.finished), default=NEVER)
    if fewest > whole or any(one.evaluates for one in warm_ups):
        return fewest  # which shows that some do more steps than others, or reaches an evaluation
    seconds = max(warm_up_runs.WHOLE_SECONDS, window / 4)
    steps = math.ceil(seconds / max(one.step_seconds for one in ended))
    return min(fewest, max(warm_up_runs.STEPS_BEFORE_AN_END, steps))


def _why_apart(warm_ups: Collection[WarmUpRun], cannot_be_stopped: bool) -> str | None:
    ports = [port for one in warm_ups for port in one.ports]
    if shared := [port for port in ports if ports.count(port) > 1]:
        return f"both listen on port {shared[0]}"
    if sum(one.peak for one in warm_ups) > MEMORY_SHARE * system_memory().available:
        return "don't fit in memory together"
    if cannot_be_stopped:
        return "use a GPU, and have no steps of one kind between which to stop them"
    if sum(one.gpu.share for one in warm_ups if one.gpu) > MEMORY_SHARE:
        return NO_ROOM_ON_THE_GPU
    return None
