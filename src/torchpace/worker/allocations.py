"""Which lines made the tensors and the Python objects that some work leaves behind."""

import gc
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress

from ..protocol.frames import Part, described_line, is_users, part

FRAMES, FRAMES_OF_IMPORTS = 16, 2
"""With 16, a large import takes minutes."""
MAX_CALLS, MAX_SECONDS = 64, 1.0
SMALL = 2**16
"""In bytes. A whole import leaves thousands of lines with less."""


def kept_by_each(call: Callable[[], None]) -> list[Part]:
    """Of two equal stretches only the second counts, so what a call merely replaces cancels."""
    calls, end = 0, time.perf_counter() + MAX_SECONDS
    while calls < 2 or (calls < MAX_CALLS and time.perf_counter() < end):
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
