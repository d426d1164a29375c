"""A worker: a process that holds one case, and does what it is asked, one step at a time."""

import gc
import math
import multiprocessing.util
import os
import resource
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from ..protocol import channel, messages
from ..protocol.devices import describe_gpu
from ..protocol.outcomes import Skipped
from . import accelerators, imports, layout
from .signature import signature
from .sources import BaseAdapter, OpenCase

if TYPE_CHECKING:
    from .profiling.profiler import Profiler

Reply = dict[str, Any]


class Worker:
    """Each public method is a request. An exception ends the process, with its traceback."""

    case: OpenCase

    def __init__(self, adapter: BaseAdapter) -> None:
        self.adapter = adapter
        self._fresh = True
        """Whether the case has been set up or reset since the last call."""
        self._live_profiler: Profiler | None = None

    def discover(self) -> Reply:
        return {"benchmarks": self.adapter.discover()}

    def load(self, name: str, one_gpu: bool = False) -> Reply:
        if one_gpu:
            accelerators.use_only_the_chosen_gpu()
        self.adapter.load(name)
        return {}

    def survey(self, cases: dict[str, list[list[str]]]) -> Reply:
        reasons = {}
        for name, params in cases.items():
            with suppress(Exception):  # each of its cases meets the same error, and reports it
                reasons[name] = self.adapter.survey(name, params)
        return {"reasons": reasons}

    def fill_cache(self, name: str, folder: str) -> Reply:
        os.chdir(folder)
        self.adapter.fill_cache(name)
        return {}

    def setup(self, name: str, params: list[str], folder: str, again: bool, one_gpu: bool) -> Reply:
        if one_gpu:
            accelerators.use_only_the_chosen_gpu()
        os.chdir(folder)
        messages.facts_are_known = again
        self.case = self.adapter.open(name, params)
        layout.open_holes()
        return {}

    def value(self) -> Reply:
        """Run a case that measures itself."""
        value = self.case.value() if self.case.value else self.case.function(*self.case.arguments)
        if isinstance(value, dict) and "samples" in value:
            value = statistics.median(value["samples"])
        if value is None or isinstance(value, str):
            raise TypeError(f"the benchmark returned {value!r}, which is no number")
        if math.isnan(value):
            raise Skipped("the benchmark returned NaN")
        if math.isinf(value):
            raise ValueError(f"the benchmark returned {value}, which can't be compared")
        return {"value": float(value)}

    def warm_up(self) -> Reply:
        """Call for a while, and learn what a call costs."""
        self._fresh = False  # or the first call would seem to cost no `setup`
        end = time.perf_counter() + self.case.warmup_seconds
        helpers, own = _helper_cpu_seconds(), time.thread_time()
        costs: list[float] = []
        calls = 1
        while not costs or time.perf_counter() < end:
            start = time.perf_counter()
            self._time(calls)
            costs.append((time.perf_counter() - start) / calls)
            calls *= 4 if costs[-1] * calls < 1e-3 else 1
        alone = _helper_cpu_seconds() - helpers < 0.02 * (time.thread_time() - own) + 1e-4
        if imports.checkout_is_unused():
            messages.send(notes=[messages.UNUSED_CHECKOUT])
        return {"cost": min(costs), "single_threaded": alone}

    def turn(self, calls: int, lead_in: int) -> Reply:
        """Time `calls` calls, after `lead_in` calls that refill the caches."""
        if lead_in:
            self._time(lead_in)
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        seconds = self._time(calls)
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        return {"seconds": seconds / calls, "faults": faults / calls}

    def output(self) -> Reply:
        self._reset()
        function = self.case.output or self.case.function
        return {"signature": signature(function(*self.case.arguments), self.case.tolerance)}

    def gpu_time(self, wall_seconds: float) -> Reply:
        if self.case.why_no_profile:
            return {"seconds": None}
        self._reset()
        launch = partial(self.case.launch or self.case.function, *self.case.arguments)
        return {"seconds": accelerators.busy_seconds(launch, wall_seconds)}

    def locate(self) -> Reply:
        if self.case.why_no_profile:
            raise Skipped(self.case.why_no_profile)
        self._call()  # a benchmark may import torch late
        if "torch" in sys.modules:
            self._profiler().locate()
        return {"uses_torch": "torch" in sys.modules}

    def profile(self, calls: int) -> Reply:
        self._call()  # refills the caches
        return self._profiler().profile(calls)

    def describe(self) -> Reply:
        from ..bench import compat

        facts = {**compat.build_facts(), **compat.build_flags(), **compat.backend_flags()}
        return {"counts": self._profiler().counts() | self.case.counts(), "facts": facts}

    def recipes(self, name: str, inputs: str) -> Reply:
        self._call()
        return {"recipes": self._profiler().recipes(name, inputs)}

    def export(self, path: str) -> Reply:
        self._call()
        if "torch" not in sys.modules:
            raise Skipped("the benchmark runs no torch code to trace")
        self._profiler().export(path)
        return {}

    def teardown(self) -> Reply:
        self.case.teardown()
        return {}

    def _profiler(self) -> "Profiler":
        from .profiling.profiler import Profiler  # imports torch, which a suite need not have

        if self._live_profiler is None:
            self._live_profiler = Profiler(self._prepare, self._run)
        return self._live_profiler

    def _call(self) -> None:
        self._reset()
        self._run()

    def _prepare(self) -> None:
        self._reset()
        accelerators.synchronize()

    def _run(self) -> None:
        self.case.function(*self.case.arguments)
        accelerators.synchronize()

    def _reset(self) -> None:
        if not self._fresh:
            self.case.reset()
        self._fresh = False

    def _time(self, calls: int) -> float:
        """As asv does: without garbage collection."""
        function, arguments = self.case.function, self.case.arguments
        timer = _after_waiting(self.case.timer)
        if not self.case.reset_each_call:
            self._reset()
            call = (lambda: function(*arguments)) if arguments else function
            return timeit.Timer(call, timer=timer).timeit(calls)
        total = 0.0
        for _ in range(calls):
            self._reset()
            collecting = gc.isenabled()
            gc.disable()
            start = timer()
            function(*arguments)
            total += timer() - start
            if collecting:
                gc.enable()
        return total


def _after_waiting(timer: Callable[[], float]) -> Callable[[], float]:
    """A clock that is read only once the devices are idle. A launch returns before its kernel."""
    if (wait := accelerators.waiter()) is None:
        return timer

    def now() -> float:
        wait()
        return timer()

    return now


def _helper_cpu_seconds() -> float:
    """CPU time of the other threads and of finished child processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() - time.thread_time() + children.ru_utime + children.ru_stime


def keep_sockets_in_scratch() -> None:
    """A loader's processes are killed, and would each leave a folder of sockets behind."""
    usual, tempfile.tempdir = tempfile.tempdir, os.environ["TORCHPACE_SCRATCH"]
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = usual


def serve(connection: Connection, adapter: BaseAdapter) -> None:
    worker = Worker(adapter)
    said = messages.collect()
    described = False
    with suppress(EOFError):
        while True:
            reply = _answer(worker, channel.receive(connection))
            # Stopping a process doesn't stop its kernels, which would run in the other's turn.
            accelerators.synchronize()
            if not described and (started := accelerators.started()):
                messages.send(gpu=describe_gpu(next(iter(started.values()))))
                described = True
            if said:
                reply["messages"] = said.copy()
                said.clear()
            sys.stdout.flush()
            channel.send(connection, reply)


def _answer(worker: Worker, request: dict[str, Any]) -> Reply:
    try:
        reply: Reply = getattr(worker, request.pop("do"))(**request)
    except NotImplementedError as reason:
        # asv's goes by name, as the suite's asv_runner may be another than the adapter's.
        if not {"Skipped", "SkipNotImplemented"} & {one.__name__ for one in type(reason).__mro__}:
            raise
        return {"skipped": str(reason)}
    except EOFError as error:  # the benchmark's own, not the end of the connection
        raise RuntimeError(f"EOFError: {error}") from error
    return reply
