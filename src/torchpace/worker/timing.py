"""Timing the calls of a case. All that a call does counts, garbage collection and waiting too."""

import cProfile
import re
import resource
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import repeat
from types import BuiltinFunctionType
from typing import Any

from . import accelerators, layout, memory, scheduler
from .adapters import FirstCall, OpenCase

BATCHES = 16
"""A turn of many calls is timed in this many parts, whose median is its typical call."""
WARM, WARM_CALLS = 1.5, 3
"""A process is warm once this many calls in a row are within this ratio of the known cost."""
SLEEPY = 0.05
"""A case that sleeps for more than this share of its time waits for something."""
TICK = 0.01
"""The longest for which the scheduler may not have counted a running thread's time yet."""
IDLE = 0.1
"""Of the busiest thread's time. Even an idle one runs whenever its process is resumed."""
WALL_CLOCKS = (time.perf_counter, time.monotonic, time.time)
CLOCK_READ = re.compile(r"<built-in method (time\.(perf_counter|monotonic|time)(_ns)?|(utc)?now)>")


class CallTimer:
    def __init__(self, case: OpenCase, reset: Callable[[], None]) -> None:
        self.case, self._reset = case, reset
        self._threads: list[int] = []
        """Those that work."""
        self._first_usage: dict[int, scheduler.Usage] = {}
        is_wall_clock = isinstance(case.timer, BuiltinFunctionType) and case.timer in WALL_CLOCKS
        self._adjusts = scheduler.AVAILABLE and is_wall_clock
        """Whether it can take out what the machine did. Another timer means what it says."""

    def warm_up(self, known_cost: float | None = None) -> dict[str, Any]:
        """Call for a while, and learn what a call costs, `setup` included.

        It ends early once calls are down to what they cost in an earlier process.
        """
        end = time.perf_counter() + self.case.warmup_seconds
        stopwatch, usage = scheduler.Stopwatch(), scheduler.thread_usage()
        costs: list[float] = []
        marks, calls = [], 1
        while not costs or time.perf_counter() < end:
            marks.append((_cpu_seconds(), stopwatch.slept, time.perf_counter()))
            stopwatch.start()
            start = time.perf_counter()
            self._batches(calls, None)
            costs.append(stopwatch.cost(time.perf_counter() - start) / calls)
            calls *= 4 if costs[-1] * calls < 1e-3 else 1
            if (
                known_cost
                and len(costs) > WARM_CALLS
                and max(costs[-WARM_CALLS:]) < WARM * known_cost
            ):
                break
        # The later half, as a first call loads code, and a thread pool spins on after `setup`.
        cpu_seconds, slept, start = marks[len(marks) // 2]
        alone, seconds = _ran_alone(cpu_seconds), time.perf_counter() - start
        slept = stopwatch.slept - slept
        if not alone:  # it may have waited for a thread that had no core
            slept -= sum(one.waited for one in scheduler.usage_since(usage).values())
        return {
            "cost": min(costs),
            "single_threaded": alone,
            "adjusts": self._adjusts,
            "waits": slept > SLEEPY * seconds or threading.active_count() > 1,
        }

    def first_calls(self, calls: int) -> float:
        seconds = 0.0
        for at in range(calls):
            if at and self.case.reset_each_call:
                self._reset()
            call = partial(self.case.function, *self.case.arguments)
            seconds += time_once(call, None if self._adjusts else self.case.timer)
        return seconds / calls

    def turn(self, calls: int, lead_in: int, single_threaded: bool) -> dict[str, Any]:
        """Time `calls` calls, after `lead_in` untimed ones."""
        with scheduler.spread(self._threads):
            if lead_in:
                self._batches(lead_in, None)
            return self._timed(calls, single_threaded)

    def _timed(self, calls: int, single_threaded: bool) -> dict[str, Any]:
        # A GPU works on while this thread waits for a core.
        exact = self._adjusts and single_threaded and not accelerators.started()
        usage = scheduler.thread_usage() if self._adjusts and not exact else {}
        faults, mark, start = page_faults(), _cpu_seconds(), time.perf_counter()
        stopwatch = scheduler.Stopwatch()
        batches = self._batches(calls, stopwatch if exact else None)
        whole = time.perf_counter() - start
        return {
            "seconds": sum(count * cost for count, cost, _ in batches) / calls,
            "typical": statistics.median(cost for _, cost, _ in batches),
            "wall": sum(wall for _, _, wall in batches),
            "faults": (page_faults() - faults) / calls,
            "single_threaded": _ran_alone(mark),
            "waited": self._longest_wait(usage, mark) / whole if usage else 0.0,
            "slept": stopwatch.slept,
            "threads": self._threads,
        }

    def _longest_wait(self, before: dict[int, scheduler.Usage], mark: tuple[float, float]) -> float:
        """For a core, of any thread. 0 if they may have waited for the case's own work."""
        used = scheduler.usage_since(before)
        # What is missing is the time of threads and processes that came and went.
        missing = sum(_cpu_seconds()) - sum(mark) - sum(one.ran for one in used.values())
        # The kernel counts a running thread's time late, so one turn may not show them all.
        self._first_usage = self._first_usage or before
        ran = {thread: one.ran for thread, one in scheduler.usage_since(self._first_usage).items()}
        self._threads = sorted(one for one in used if ran.get(one, 0) > IDLE * max(ran.values()))
        if len(self._threads) > len(scheduler.cores()) or missing > TICK * len(self._threads):
            return 0.0
        known = self._threads if len(self._threads) > 1 else used
        return max((used[thread].waited for thread in known), default=0.0)

    def _batches(
        self, calls: int, stopwatch: scheduler.Stopwatch | None
    ) -> list[tuple[int, float, float]]:
        """For each, its number of calls, the cost of one, and the wall time of all."""
        function, arguments = self.case.function, self.case.arguments
        each = self.case.reset_each_call
        timer = _after_waiting(self.case.timer)
        # Waiting for a device after each batch would keep it from working through its queue.
        count = calls if each else min(calls, BATCHES if timer is self.case.timer else 1)
        batches = []
        for at in range(count):
            size = (calls + at) // count
            if each or not at:
                self._reset()
            loop = repeat(None, size)
            if stopwatch:
                stopwatch.start()
            start = timer()
            for _ in loop:
                function(*arguments)
            wall = timer() - start
            batches.append((size, (stopwatch.cost(wall) if stopwatch else wall) / size, wall))
        return batches


def time_once(
    call: Callable[[], object],
    timer: Callable[[], float] | None = None,
    stopwatch: scheduler.Stopwatch | None = None,
) -> float:
    """By default the wall time, less what the machine did. The call may start a device."""
    stopwatch, clock = stopwatch or scheduler.Stopwatch(), timer or time.perf_counter
    accelerators.synchronize()
    stopwatch.start()
    start = clock()
    call()
    accelerators.synchronize()
    seconds = clock() - start
    return seconds if timer or accelerators.started() else stopwatch.cost(seconds)


def first_call(make: FirstCall, sliced: bool, watched: bool) -> dict[str, Any]:
    """A model's, and whether it could share a core. If `watched`, its seconds are of no use."""
    profile, stopwatch, used = cProfile.Profile(), scheduler.Stopwatch(), []

    def timer(call: Callable[[], object]) -> float:
        before = _cpu_seconds()
        made = partial(profile.runcall, call) if watched else call
        seconds = time_once(made, None if sliced else time.perf_counter, stopwatch)
        used.append([now - then for now, then in zip(_cpu_seconds(), before, strict=True)])
        return seconds

    value = make(timer)
    alone = _is_alone(*map(sum, zip(*used, strict=True))) and not accelerators.started()
    return {
        "value": value,
        "alone": alone and scheduler.AVAILABLE,
        "slept": stopwatch.slept,
        "clock_reads": _clock_reads(profile),
    }


def observe(call: Callable[[], Any], count_clock_reads: bool) -> dict[str, int]:
    """The pages of memory that a call needs, and how often it reads the time of day.

    No call after this one is fit to be timed.
    """
    layout.unmap_freed_blocks()
    profile, resident = cProfile.Profile(), memory.resident_bytes()
    profile.runcall(call) if count_clock_reads else call()
    pages = (memory.peak_bytes() - resident) // resource.getpagesize()
    return {"pages": pages, "clock_reads": _clock_reads(profile)}


def _clock_reads(profile: cProfile.Profile) -> int:
    return sum(one.callcount for one in profile.getstats() if CLOCK_READ.fullmatch(str(one.code)))


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _cpu_seconds() -> tuple[float, float]:
    return time.thread_time(), scheduler.helper_cpu_seconds()


def _ran_alone(since: tuple[float, float]) -> bool:
    return _is_alone(*(now - then for now, then in zip(_cpu_seconds(), since, strict=True)))


def _is_alone(own: float, helpers: float) -> bool:
    return helpers < 0.02 * own + 1e-4


def _after_waiting(timer: Callable[[], float]) -> Callable[[], float]:
    """A clock that is read only once the devices are idle. A launch returns before its kernel."""
    if (wait := accelerators.waiter()) is None:
        return timer

    def now() -> float:
        wait()
        return timer()

    return now
