"""Whether a case keeps memory, and which lines made the tensors and objects that it keeps."""

import gc
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..protocol.checks import CHECKS
from ..protocol.frames import Part, described_line, is_users, part
from ..protocol.metrics import HELD
from . import accelerators, layout, memory
from .adapters import OpenCase

QUIET = {name: check.metric.floor / 4 for name, check in CHECKS.items() if check.group == "growth"}
"""Growth under this, in any one window, has ended, and reads 0."""
MAX_CALLS = 3000
"""Enough for a cache of 2,048 entries to fill, with a whole window after it."""
PATIENCE = 5
"""What has grown by little gets this many times as long, as a slow model's cache fills slowly."""
WINDOW_SHARE = 0.2
"""Of the calls so far."""
SHORT_WINDOW_SECONDS, SHORT_WINDOW_CALLS = 0.03, 128

FRAMES, FRAMES_OF_IMPORTS = 16, 2
"""With 16, a large import takes minutes."""
TRACED_CALLS, TRACED_SECONDS = 64, 1.0
SMALL = 2**16
"""In bytes. A whole import leaves thousands of lines with less."""


class Repeater:
    """Calls a case without its `setup`, which may build anew the very object that leaks."""

    def __init__(self, case: OpenCase, reset: Callable[[], None]) -> None:
        self._case, self._reset, self._resets = case, reset, case.needs_reset

    def __call__(self) -> None:
        if self._resets:
            self._reset()
        try:
            self._case.function(*self._case.arguments)
        except Exception:
            if self._resets:
                raise
            self._resets = True
            self()


class GrowthWatch:
    """Whether the calls of a case keep memory for good. It is made before the timed calls.

    Those raise a suspicion at no cost. Further calls then follow it up, window after window, until
    the growth ends as a cache's does, or has lasted for so long that it counts as a leak.
    """

    def __init__(self, call: Callable[[], None]) -> None:
        self.calls = 0
        """How many have been timed since."""
        self._call = call
        gc.collect(1)
        self._start, self._early_peak = memory.usage(), memory.peak_bytes()

    def read(self, force: bool, seconds: float | None, room: int) -> dict[str, Any]:
        """Following up may take about `seconds`, and `room` bytes. `force` does so in any case."""
        gc.collect(1)
        rates, windows = dict.fromkeys(QUIET, 0.0), 0
        if seconds is not None and (force or self._is_suspect()):
            layout.release_free_memory()
            gc.freeze()  # so that collecting and searching take no time
            rates, windows = self._follow_up(self.calls, seconds, room)
            gc.unfreeze()
        values = rates | {"resident_peak": memory.peak_bytes()}
        return {"values": values, "early_peak": self._early_peak, "windows": windows}

    def _is_suspect(self) -> bool:
        rate = memory.usage().rate_since(self._start, max(1, self.calls))
        return (
            rate.objects > QUIET["growth_objects"]
            or rate.malloc + rate.gpu > QUIET["growth_tensors"]
            or rate.resident - max(0, rate.heap) > QUIET["growth_resident"]
        )

    def _follow_up(self, least: int, seconds: float, room: int) -> tuple[dict[str, float], int]:
        """A window has the `least` calls that were timed: a leak may have a period."""
        start = time.perf_counter()
        self._call()
        cost = time.perf_counter() - start
        least = max(
            2,
            min(least, MAX_CALLS // 10),
            int(SHORT_WINDOW_SECONDS / max(cost, SHORT_WINDOW_SECONDS / SHORT_WINDOW_CALLS)),
        )
        self._settle()
        self._tensors, resident = memory.new_tensor_bytes(), memory.resident_bytes()
        self._limit = resident + room
        rates, made, windows = dict.fromkeys(QUIET, 1.0), 0, 0
        while any(rates.values()):
            is_small = memory.resident_bytes() - resident < HELD.floor
            is_late = time.perf_counter() - start > seconds * (PATIENCE if is_small else 1)
            if windows >= 2 and (made >= MAX_CALLS or is_late):
                break
            fresh, calls = self._window(max(least, int(WINDOW_SHARE * made)))
            rates = {n: fresh[n] if rates[n] and fresh[n] >= QUIET[n] else 0.0 for n in rates}
            made, windows = made + calls, windows + 1
            if not self._has_room():
                break
        return rates, windows

    def _window(self, most: int) -> tuple[dict[str, float], int]:
        before, calls = memory.usage(), 0
        while calls < most and (not calls or self._has_room()):
            self._call()
            calls += 1
        self._settle()
        rate, earlier = memory.usage().rate_since(before, calls), self._tensors
        self._tensors = memory.new_tensor_bytes()
        # New tensors that only take the place of older ones, as in a full cache, add no memory.
        tensors = min((self._tensors - earlier) / calls, max(rate.malloc, rate.resident) + rate.gpu)
        rates = {"growth_tensors": tensors, "growth_objects": rate.objects}
        return rates | {"growth_resident": rate.resident, "growth_gpu": rate.gpu}, calls

    def _has_room(self) -> bool:
        return memory.resident_bytes() <= self._limit and accelerators.has_room()

    def _settle(self) -> None:
        accelerators.synchronize()
        gc.collect()
        layout.release_free_memory()


def kept_by_each(call: Callable[[], None]) -> list[Part]:
    """Of two equal stretches only the second counts, so what a call merely replaces cancels."""
    calls, end = 0, time.perf_counter() + TRACED_SECONDS
    while calls < 2 or (calls < TRACED_CALLS and time.perf_counter() < end):
        call()
        calls += 1

    def grown(held: Callable[[], list[Part]]) -> list[Part]:
        parts = []
        for sign in (-1, 1):
            for _ in range(calls):
                call()
            parts += [_scaled(one, sign / calls) for one in held()]
        return parts

    gc.freeze()
    tracemalloc.start(FRAMES)
    parts = grown(_objects)
    tracemalloc.stop()
    if "torch" in sys.modules:
        from .profiling.storages import StorageWatch

        with suppress(Exception), StorageWatch() as watch:  # compiled code may refuse to be watched
            parts += grown(lambda: (gc.collect(), watch.alive())[1])
    return parts


def held_after(work: Callable[[], object], at_peak: bool) -> list[Part]:
    """With `at_peak`, the tensors are those that were alive when they held the most."""
    if "torch" not in sys.modules:
        tracemalloc.start(FRAMES_OF_IMPORTS)
        _result = work()
        return _objects(SMALL)
    from .profiling.storages import StorageWatch

    with StorageWatch():  # its first use imports the compiler
        sys.modules["torch"].empty(0)
    tracemalloc.start(FRAMES_OF_IMPORTS)
    with StorageWatch() as watch:
        _result = work()
    return [*_objects(SMALL), *(watch.at_peak if at_peak else watch.alive())]


def _objects(least: int = 0) -> list[Part]:
    gc.collect()
    snapshot = tracemalloc.take_snapshot()
    parts = []
    for found in snapshot.statistics("traceback"):
        frames = (frame for frame in reversed(found.traceback) if is_users(frame.filename))
        if found.size >= least and (frame := next(frames, None)):
            line = described_line(frame.filename, frame.lineno)
            parts.append(part("objects", "Python objects", *line, found.size, found.count))
    return parts


def _scaled(one: Part, factor: float) -> Part:
    return one | {"size": one["size"] * factor, "count": one["count"] * factor}
