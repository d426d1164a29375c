"""What Linux's scheduler knows of this process: how long its threads ran, and waited for a core.

A kernel without these statistics, such as gVisor, tells nothing. Wall time then stands as it is.
"""

import ctypes
import os
import resource
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

TASKS = Path("/proc/self/task")
AVAILABLE = Path("/proc/self/schedstat").exists()

_libc = ctypes.CDLL(None)


class Usage(NamedTuple):
    """In seconds. A thread's CPU time leaves out what the host of a virtual machine stole."""

    ran: float
    waited: float


class Stopwatch:
    """Takes out of a stretch of wall time what the machine did to the calling thread."""

    def __init__(self) -> None:
        self.slept = 0.0
        """The seconds for which it has chosen to wait, in all stretches."""

    def start(self) -> None:
        if AVAILABLE:
            self._blocks, self._waited = _blocks(), _own_wait()
        self._ran = time.thread_time()

    def cost(self, wall: float) -> float:
        ran = time.thread_time() - self._ran
        if wall <= ran or not AVAILABLE:
            return wall
        if _blocks() == self._blocks:  # it never chose to wait, so the rest is the machine's
            return ran
        slept = max(0.0, wall - ran - (_own_wait() - self._waited))
        self.slept += slept
        return ran + slept


def thread_usage() -> dict[int, Usage]:
    found = {}
    for name in os.listdir(TASKS) if AVAILABLE else ():  # noqa: PTH208
        with suppress(OSError), open(f"{TASKS}/{name}/schedstat", "rb", 0) as file:  # noqa: PTH123
            found[int(name)] = _usage(file.read())
    return found


def clocks() -> tuple[float, float]:
    """Wall time without this thread's waits for a core, and CPU time. Both outlast an `exec`."""
    waited = _usage(Path("/proc/thread-self/schedstat").read_bytes()).waited if AVAILABLE else 0
    return time.monotonic() - waited, time.thread_time() + helper_cpu_seconds()


def usage_since(before: dict[int, Usage]) -> dict[int, Usage]:
    """Of the threads that are still there."""
    both = (
        (thread, before.get(thread, Usage(0, 0)), now) for thread, now in thread_usage().items()
    )
    return {
        thread: Usage(now.ran - then.ran, now.waited - then.waited) for thread, then, now in both
    }


def cores(thread: int = 0) -> list[int]:
    with suppress(OSError):  # it has ended
        return sorted(os.sched_getaffinity(thread)) if AVAILABLE else []
    return []


def own_core() -> int:
    return int(_libc.sched_getcpu())


def move_to(core: int) -> None:
    """The calling thread, which stays free to leave."""
    if core != own_core() and core in (free := cores()):
        _keep_to(0, [core])
        _keep_to(0, free)


@contextmanager
def spread(threads: Collection[int]) -> Iterator[None]:
    """Give each thread a core, if they need all. Otherwise one that wakes while torchpace still
    holds a core joins another thread on its own, for milliseconds."""
    free, main = cores(), os.getpid()
    helpers = [thread for thread in threads if thread != main and cores(thread) == free]
    if not helpers or not len(helpers) + 1 == len(threads) == len(free):
        yield
        return
    for thread, core in zip([main, *helpers], free, strict=True):
        _keep_to(thread, [core])
    _keep_to(main, free)  # what it starts would inherit its one core
    yield
    for thread in helpers:
        _keep_to(thread, free)


def bytes_written() -> int | None:
    with suppress(OSError):
        return int(Path("/proc/self/io").read_text().split()[3])
    return None


def helper_cpu_seconds() -> float:
    """CPU time of the other threads and of finished child processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() - time.thread_time() + children.ru_utime + children.ru_stime


def _keep_to(thread: int, allowed: list[int]) -> None:
    with suppress(OSError):
        os.sched_setaffinity(thread, allowed)


def _blocks() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _own_wait() -> float:
    return _usage(os.pread(_own_statistics(), 128, 0)).waited


@cache
def _own_statistics() -> int:
    return os.open("/proc/self/schedstat", os.O_RDONLY)


def _usage(line: bytes) -> Usage:
    ran, waited, _ = line.split()
    return Usage(int(ran) / 1e9, int(waited) / 1e9)
