"""Whether a case keeps memory, and which lines made the tensors and objects that it keeps."""

import gc
import sys
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from .._util.lifetime import descendants
from ..protocol.checks import CHECKS
from ..protocol.frames import Part, described_line, is_users, part
from ..protocol.metrics import HELD, growth_floor
from . import accelerators, layout, memory
from .adapters import OpenCase

GROWTH = {name: check.metric for name, check in CHECKS.items() if check.group == "growth"}
QUIET = 0.25
"""Of its floor. Growth under this, in any one window, has ended, and reads 0."""
PATIENCE = 5
"""What has grown by little gets this many times as long, as a slow model's cache fills slowly."""
WINDOW_SHARE = 0.2
"""Of the calls so far."""
WINDOW_SECONDS, PERIOD = 0.1, 300
"""A window takes at least so long, and has as many calls as were timed, up to the second."""

ROOM_SECONDS = 0.001
"""Looking at the memory after every call would take longer than a quick call."""
LRU_CACHE: Any = type(lru_cache(int))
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
        self._call, self._children = call, descendants()
        """Those that last, such as a loader's persistent workers, count too."""
        gc.collect(1)
        self._early_peak = memory.anonymous(memory.peak_bytes())
        self._start = memory.usage(self._children)
        self._began = time.process_time()
        self._emptied: list[Callable[[], None]] = []
        """Each takes from a cache what the calls have added."""

    def read(self, force: bool, seconds: float | None, room: int) -> dict[str, Any]:
        """Following up may take about `seconds`, and `room` bytes. `force` does so in any case."""
        self._set_floors((time.process_time() - self._began) / max(1, self.calls))
        gc.collect(1)
        rates, windows = dict.fromkeys(GROWTH, 0.0), 0
        if seconds is not None and (force or self._is_suspect()):
            layout.release_free_memory()
            gc.freeze()  # so that collecting and searching take no time
            rates, windows = self._follow_up(seconds, room)
            gc.unfreeze()
        values = rates | {"resident_peak": memory.anonymous(memory.peak_bytes())}
        told = {"floors": self._floors, "early_peak": self._early_peak, "windows": windows}
        return {"values": values, **told}

    def _set_floors(self, cost: float) -> None:
        self._floors = {name: growth_floor(metric, cost) for name, metric in GROWTH.items()}

    def _is_suspect(self) -> bool:
        rate = memory.usage(self._children).rate_since(self._start, max(1, self.calls))
        return (
            rate.objects > QUIET * self._floors["growth_objects"]
            or rate.malloc + rate.gpu > QUIET * self._floors["growth_tensors"]
            or rate.resident - max(0, rate.heap) > QUIET * self._floors["growth_resident"]
        )

    def _follow_up(self, seconds: float, room: int) -> tuple[dict[str, float], int]:
        start = time.perf_counter()
        self._call()
        self._settle()
        self._tensors, resident = memory.new_tensor_bytes(), memory.resident_bytes(self._children)
        self._limit = resident + room
        rates, made, windows = dict.fromkeys(GROWTH, 1.0), 0, 0
        while any(rates.values()) and (not windows or self._has_room()):
            grown = memory.resident_bytes(self._children) - resident
            is_open = grown < HELD.floor and any(rates[n] >= self._floors[n] for n in rates)
            is_late = time.perf_counter() - start > seconds * (PATIENCE if is_open else 1)
            if windows >= 2 and is_late and not (is_open and self._empty_caches(made, grown)):
                break
            fresh, calls = self._window(max(2, min(self.calls, PERIOD), int(WINDOW_SHARE * made)))
            goes_on = {n for n in rates if rates[n] and fresh[n] >= QUIET * self._floors[n]}
            rates = {name: fresh[name] if name in goes_on else 0.0 for name in rates}
            made, windows = made + calls, windows + 1
        return rates, windows

    def _empty_caches(self, made: int, grown: float) -> bool:
        """Whether a bounded one fills with the calls, and will be full before it matters."""
        if self._emptied:
            return False
        gc.unfreeze()
        for cache in (thing for thing in gc.get_objects() if type(thing) in (LRU_CACHE, deque)):
            is_deque = type(cache) is deque
            most, size = (cache.maxlen, len(cache)) if is_deque else cache.cache_info()[2:]
            if most and made / 10 < size < most and grown * most / size < HELD.floor:
                self._emptied.append(partial(_trim, cache, size) if is_deque else cache.cache_clear)
        gc.freeze()
        self._settle()
        self._tensors = memory.new_tensor_bytes()
        return bool(self._emptied)

    def _window(self, least: int) -> tuple[dict[str, float], int]:
        before, calls, start = memory.usage(self._children), 0, time.perf_counter()
        looked = now = start
        while calls < least or now < start + WINDOW_SECONDS:
            self._call()
            calls, now = calls + 1, time.perf_counter()
            if now > looked + ROOM_SECONDS:
                if not self._has_room():
                    break
                looked = now
        self._set_floors((now - start) / calls)
        self._settle()
        rate, earlier = memory.usage(self._children).rate_since(before, calls), self._tensors
        self._tensors = memory.new_tensor_bytes()
        # New tensors that only take the place of older ones, as in a full cache, add no memory.
        tensors = min((self._tensors - earlier) / calls, max(rate.malloc, rate.resident) + rate.gpu)
        rates = {"growth_tensors": tensors, "growth_objects": rate.objects}
        return rates | {"growth_resident": rate.resident, "growth_gpu": rate.gpu}, calls

    def _has_room(self) -> bool:
        return memory.resident_bytes(self._children) <= self._limit and accelerators.has_room()

    def _settle(self) -> None:
        accelerators.synchronize()
        for empty in self._emptied:
            empty()
        gc.collect()
        layout.release_free_memory()


def _trim(window: deque[Any], size: int) -> None:
    """As a smaller `maxlen` would."""
    while len(window) > size:
        window.popleft()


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
