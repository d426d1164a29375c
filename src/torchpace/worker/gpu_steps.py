"""A program's steps on a GPU: when to wait for its queue, and what to tell the host of the card."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..protocol import env_vars
from ..protocol.commands import OPTIMIZER, SYNC_STEPS, GpuUse
from ..protocol.harness import describe_gpu
from . import accelerators

T = TypeVar("T")

SYNC_SECONDS = 0.25
"""Waiting for a GPU more often would hide a wait that the program has gained, such as `.item()`."""
BUSY_STEPS = (4, 6, 8)
"""In a warm-up run, these give the GPU's own time. That holds them up."""


class GpuSteps:
    def __init__(self, write: Callable[..., None]) -> None:
        self.is_used, self._write = False, write
        self._is_warm_up = env_vars.WARM_UP in os.environ
        self._synced: dict[str, tuple[int, float, int]] = {}
        """By kind, the count and the time of the last wait, and the next count."""
        self._evaluations = [0, 0]
        """The calls without gradients in the optimizer's last step, and in this one."""
        self._began: dict[str, float] = {}
        """By kind, when the last step began."""
        self._busy: tuple[str, Callable[[], float | None]] | None = None

    @property
    def is_timing(self) -> bool:
        return self._busy is not None

    def look(self, always: bool = False) -> None:
        """Asking takes milliseconds on many cards, so a timed run seldom does."""
        was_used, self.is_used = self.is_used, self.is_used or accelerators.holds_memory()
        if self.is_used and (always or self._is_warm_up or not was_used):
            card = _ask(lambda: describe_gpu(next(iter(accelerators.started().values()))))
            share = _ask(accelerators.share_in_use) if self._is_warm_up else None
            peak, retries = _ask(accelerators.peak_bytes), _ask(accelerators.retries)
            self._write(
                "gpu", *GpuUse(card or {"name": "GPU"}, peak or 0, share or 0.0, retries or 0)
            )

    def wait_if_due(self, kind: str, count: int, may_count: bool, holds: bool) -> bool:
        """Returns whether earlier steps may still be queued."""
        is_due = may_count and count >= self._synced.get(kind, (0, 0, 0))[2]
        if holds or (self.is_used and is_due):
            self._synchronize(kind, count)
        return self.is_used and not (holds or is_due)

    def set_evaluation_apart(self, kind: str, evaluates: bool) -> None:
        """Wait when an evaluation begins, and at the next step."""
        if not (self.is_used and OPTIMIZER in self._synced):
            return
        if kind == OPTIMIZER:
            self._evaluations = [self._evaluations[1], 0]
        self._evaluations[1] += evaluates
        if evaluates and self._evaluations[1] == self._evaluations[0] + 1:
            accelerators.synchronize()
            self._write("waited", OPTIMIZER)
            self._synced[OPTIMIZER] = *self._synced[OPTIMIZER][:2], 0

    def time_kernels(self, kind: str, count: int) -> None:
        """From this step to the next of its kind."""
        if not (self.is_used and self._is_warm_up):
            return
        seconds = time.monotonic() - self._began.get(kind, 0.0)
        if self._busy and self._busy[0] == kind:
            self._write("busy", kind, _ask(self._busy[1]))
            self._busy = None
        elif count in BUSY_STEPS and (kind == OPTIMIZER or not self._busy):
            stop = _ask(lambda: accelerators.start_busy_timer(seconds))
            self._busy = (kind, stop) if stop else None
        self._began[kind] = time.monotonic()

    def _synchronize(self, kind: str, count: int) -> None:
        """A launch returns before its kernel, so only the time after this is a step's own."""
        accelerators.synchronize()
        now = time.monotonic()
        earlier, then, _ = self._synced.get(kind, (0, now - SYNC_SECONDS, 0))
        steps = max(SYNC_STEPS, round(SYNC_SECONDS * (count - earlier) / max(now - then, 1e-6)))
        self._synced[kind] = count, now, count + min(steps, 1 + count // 4)


def _ask(question: Callable[[], T]) -> T | None:
    """A backend that can't answer must not break the program."""
    with suppress(Exception):
        return question()
    return None
