"""A process that holds one case of any asv suite, and does what it is asked, one step at a time."""

import gc
import io
import json
import math
import os
import pickle
import resource
import socket
import statistics
import sys
import time
import timeit
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import get_benchmark_from_name, list_benchmarks

from ..protocol import channel, messages
from . import layout, survey
from .signature import signature

if TYPE_CHECKING:
    from .profiling.profiler import Profiler

Reply = dict[str, Any]


class _Skip(Exception):
    pass


class Worker:
    """Each public method is a request. An exception ends the process, with its traceback."""

    def __init__(self, suite: str) -> None:
        self.suite = suite
        self._fresh = True
        """Whether `setup` has run since the last call."""
        self._live_profiler: Profiler | None = None

    def discover(self) -> Reply:
        text = io.StringIO()
        list_benchmarks(self.suite, text)
        return {"benchmarks": json.loads(text.getvalue())}

    def survey(self, name: str, cases: list[list[str]]) -> Reply:
        benchmark = get_benchmark_from_name(self.suite, name)
        return {"reasons": [survey.why_not(benchmark, _values(benchmark, p)) for p in cases]}

    def fill_cache(self, name: str, folder: str) -> Reply:
        os.chdir(folder)
        try:
            cache = get_benchmark_from_name(self.suite, name).do_setup_cache()
        except NotImplementedError as reason:
            raise _Skip(reason) from None
        Path("cache.pickle").write_bytes(pickle.dumps(cache))
        return {}

    def setup(self, name: str, params: list[str], folder: str, again: bool) -> Reply:
        os.chdir(folder)
        messages.facts_are_known = again
        self.benchmark = benchmark = get_benchmark_from_name(self.suite, name)
        benchmark._current_params = _values(benchmark, params)
        if benchmark.setup_cache_key is not None:
            benchmark.set_cache(pickle.loads(Path("cache.pickle").read_bytes()))
        self._arguments = benchmark._build_params()
        if benchmark._current_params in benchmark._skip_tuples:
            raise _Skip("listed in the benchmark's skip_params")
        try:
            for setup in benchmark._setups:
                setup(*self._arguments)
        except NotImplementedError as reason:
            benchmark.do_teardown()
            raise _Skip(reason) from None
        if benchmark.type == "time":
            benchmark._load_vars()  # `setup` may have set the timer or the warm-up time
        layout.open_holes()
        return {}

    def value(self) -> Reply:
        """Run a benchmark that measures itself: track_, mem_, peakmem_ or timeraw_."""
        value = self.benchmark.do_run()
        if isinstance(value, dict) and "samples" in value:
            value = statistics.median(value["samples"])
        if value is None or isinstance(value, str):
            raise TypeError(f"the benchmark returned {value!r}, which is no number")
        if math.isnan(value):
            raise _Skip("the benchmark returned NaN")
        if math.isinf(value):
            raise ValueError(f"the benchmark returned {value}, which can't be compared")
        return {"value": float(value)}

    def warm_up(self) -> Reply:
        """Call for the benchmark's `warmup_time`, and learn what a call costs."""
        self._fresh = False  # or the first call would seem to cost no `setup`
        wanted = self.benchmark.warmup_time
        end = time.perf_counter() + (0.1 if wanted < 0 else wanted)
        helpers, own = _helper_cpu_seconds(), time.thread_time()
        costs: list[float] = []
        calls = 1
        while not costs or time.perf_counter() < end:
            start = time.perf_counter()
            self._time(calls)
            costs.append((time.perf_counter() - start) / calls)
            calls *= 4 if costs[-1] * calls < 1e-3 else 1
        alone = _helper_cpu_seconds() - helpers < 0.02 * (time.thread_time() - own) + 1e-4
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
        function = getattr(self.benchmark.func, "_output", self.benchmark.func)
        return {"signature": signature(function(*self._arguments))}

    def locate(self) -> Reply:
        if getattr(self.benchmark.func, "_in_other_processes", False):
            raise _Skip("its ranks are other processes; explain the model's own training step")
        self._call()  # a benchmark may import torch late
        if "torch" in sys.modules:
            self._profiler().locate()
        return {"uses_torch": "torch" in sys.modules}

    def profile(self, calls: int) -> Reply:
        self._call()  # refills the caches
        return self._profiler().profile(calls)

    def describe(self) -> Reply:
        from ..bench import compat

        own = getattr(self.benchmark.func, "_counts", dict)
        facts = {**compat.build_facts(), **compat.build_flags(), **compat.backend_flags()}
        return {"counts": self._profiler().counts() | own(), "facts": facts}

    def recipes(self, name: str, inputs: str) -> Reply:
        self._call()
        return {"recipes": self._profiler().recipes(name, inputs)}

    def export(self, path: str) -> Reply:
        self._call()
        if "torch" not in sys.modules:
            raise _Skip("the benchmark runs no torch code to trace")
        self._profiler().export(path)
        return {}

    def teardown(self) -> Reply:
        self.benchmark.do_teardown()
        return {}

    def _profiler(self) -> "Profiler":
        from .profiling.profiler import Profiler  # imports torch, which a suite need not have

        if self._live_profiler is None:
            function, arguments = self.benchmark.func, self._arguments
            self._live_profiler = Profiler(self._reset, lambda: function(*arguments))
        return self._live_profiler

    def _call(self) -> None:
        self._reset()
        self.benchmark.func(*self._arguments)

    def _reset(self) -> None:
        if not self._fresh:
            self.benchmark.do_teardown()
            for setup in self.benchmark._setups:
                setup(*self._arguments)
        self._fresh = False

    def _time(self, calls: int) -> float:
        """As asv does: `setup` before every call if there is one, and no garbage collection."""
        function, arguments, timer = self.benchmark.func, self._arguments, self.benchmark.timer
        if not self.benchmark._setups:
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


def _values(benchmark: Any, params: list[str]) -> tuple[Any, ...]:
    """Parameters go by their repr: their positions may differ from one revision to the next."""
    try:
        axes = zip(benchmark._params, benchmark.params, params, strict=True)
        return tuple(values[_position(name, names)] for values, names, name in axes)
    except ValueError:
        raise _Skip("this revision doesn't have these parameters") from None


def _position(name: str, names: list[str]) -> int:
    if name in names or "{" not in name:
        return names.index(name)
    return [sorted(other) for other in names].index(sorted(name))  # a set, in this process's order


def _helper_cpu_seconds() -> float:
    """CPU time of the other threads and of finished child processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() - time.thread_time() + children.ru_utime + children.ru_stime


def serve(connection: socket.socket, suite: str) -> None:
    worker = Worker(suite)
    said = messages.collect()
    with suppress(EOFError):
        while True:
            request, _ = channel.receive(connection)
            reply = _answer(worker, request)
            if said:
                reply["messages"] = said.copy()
                said.clear()
            sys.stdout.flush()
            channel.send(connection, reply)


def _answer(worker: Worker, request: dict[str, Any]) -> Reply:
    try:
        reply: Reply = getattr(worker, request.pop("do"))(**request)
    except (_Skip, SkipNotImplemented) as reason:
        return {"skipped": str(reason)}
    except EOFError as error:  # the benchmark's own, not the end of the connection
        raise RuntimeError(f"EOFError: {error}") from error
    return reply
