"""A worker: a process that holds one case, and does what it is asked, one step at a time."""

import gc
import math
import multiprocessing.util
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._util.lifetime import allow_profilers
from .._util.limits import usable_cores
from ..protocol import channel, env_vars
from ..protocol.channel import Skipped
from ..protocol.harness import COMPILE_CACHES, describe_gpu
from . import (
    accelerators,
    imports,
    layout,
    memory,
    memory_checks,
    missing,
    scheduler,
    seeds,
    startup,
    timing,
)
from .adapters import BaseAdapter, OpenCase
from .call_outputs import CallWatch
from .dropout import make_steady
from .program import AfterImport

if TYPE_CHECKING:
    from .profiling.profiler import Profiler

Reply = dict[str, Any]

FULL_COLLECTION_DUE = 5
"""A `setup` that has run this many middle collections could leave a full one to the timed calls."""
MAX_THREADS = 4
"""For the check of threads. More show no more of lost parallelism, and are noisier."""


class Worker:
    """Each public method is a request. An exception ends the process, with its traceback."""

    case: OpenCase

    def __init__(self, adapter: BaseAdapter) -> None:
        self.adapter = adapter
        self._fresh = True
        """Whether the case has been set up or reset since the last call."""
        self._live_profiler: Profiler | None = None
        self._growth: memory_checks.GrowthWatch | None = None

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

    def owns(self, modules: list[str]) -> Reply:
        return {"owns": any(map(missing.is_the_projects, modules))}

    def run_once(self, name: str) -> Reply:
        """For a source that holds the call."""

        def call() -> None:
            case = self.adapter.open(name, [])
            case.function(*case.arguments)
            case.teardown()

        self.adapter.around(name, call)
        return {}

    def module_state(self, name: str) -> Reply:
        """Once that case is loaded. It is not called, as it lacks its patches."""
        from .patches import fingerprints  # only functions need cloudpickle

        return {"fingerprints": fingerprints()}

    def fill_cache(self, name: str, folder: str) -> Reply:
        os.chdir(folder)
        self.adapter.fill_cache(name)
        return {}

    def setup(self, name: str, params: list[str], **place: Any) -> Reply:
        _enter(**place)
        before = scheduler.bytes_written()
        self.case = self.adapter.open(name, params)
        self._timer = timing.CallTimer(self.case, self._reset)
        self._watch = CallWatch(self.case, self._reset)
        if gc.get_count()[2] >= FULL_COLLECTION_DUE:
            gc.collect()
        layout.open_holes()
        return {"writes": self.adapter.holds_the_call or _has_written(before)}

    def value(self, sliced: bool = False, watched: bool = False) -> Reply:
        """Run a case that gives one value a process."""
        if self.case.first_call:
            return timing.first_call(self.case.first_call, sliced, watched)
        if self.case.first_calls:
            self._fresh = False
            return {"value": self._timer.first_calls(self.case.first_calls)}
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

    def first_use(self) -> Reply:
        """A model's `setup` has made its first call, and its peak is that of its tensors."""
        if self.case.first_use:
            return self.case.first_use()
        self._fresh = False
        seconds = timing.time_once(self._run, self.case.timer)
        return {"first_call": seconds, "peak_memory": memory.peak_bytes()}

    def warm_up(self, known_cost: float | None = None) -> Reply:
        self._fresh = False  # or the first call would seem to cost no `setup`
        before = scheduler.bytes_written()
        reply = self._timer.warm_up(known_cost)
        if imports.checkout_is_unused():
            channel.tell(notes=[channel.UNUSED_CHECKOUT])
        return reply | {"writes": _has_written(before)}

    def call(self) -> Reply:
        """For a trace. The second call may find a cache that the first has filled."""
        self._call()
        self._call()
        return {}

    def turn(self, calls: int, lead_in: int, single_threaded: bool) -> Reply:
        if self._growth:
            self._growth.calls += calls + lead_in
        return self._timer.turn(calls, lead_in, single_threaded)

    def watch_memory(self) -> Reply:
        self._growth = memory_checks.GrowthWatch(memory_checks.Repeater(self.case, self._reset))
        return {}

    def memory(self, force: bool, seconds: float | None, room: int) -> Reply:
        """No call after this is fit to be timed."""
        assert self._growth is not None
        reply = self._growth.read(force, seconds, room)
        if reply["windows"]:
            self._reset()  # a `teardown` that minds the further calls has to say so now
        return reply

    def start_up(self, name: str, params: list[str], traced: bool, **place: Any) -> Reply:
        _enter(**place)
        self._cold = self.adapter.open_cold(name, params)
        return startup.start_up(self._cold, traced)

    def new_shape(self, traced: bool) -> Reply:
        return startup.new_shape(self._cold, traced)

    def imports_torch(self) -> Reply:
        failed = self.adapter.import_all(())
        return {"imports": "torch" in sys.modules, "failed": failed}

    def import_torch(self, traced: bool) -> Reply:
        if find_spec("torch") is None:
            raise Skipped("torch is not installed")
        return startup.time_import("import_torch", partial(import_module, "torch"), traced)

    def import_suite(self, traced: bool, without: list[str]) -> Reply:
        load = partial(self.adapter.import_all, without)
        return startup.time_import("import_suite", load, traced)

    def trace_growth(self) -> Reply:
        self._fresh = False
        return {"parts": memory_checks.kept_by_each(memory_checks.Repeater(self.case, self._reset))}

    def trace_memory(self, name: str, params: list[str], at_peak: bool, **place: Any) -> Reply:
        """In a fresh interpreter, so that it sees the imports too."""

        def work() -> object:
            if at_peak:
                self.case = self.adapter.open(name, params)
                self._run()
                return self.case
            cold = self.adapter.open_cold(name, params)
            cold.build()
            return cold

        _enter(**place)
        return {"parts": memory_checks.held_after(work, at_peak)}

    def output(self, jittered: bool = False) -> Reply:
        """Before any other call."""
        return {"output": None if self.case.why_no_profile else vars(self._watch.look(jittered))}

    def steady_dropout(self) -> Reply:
        make_steady()
        return {}

    def shortcuts(self, inputs: list[str]) -> Reply:
        """No call after this is fit to be timed."""
        if self.case.why_no_profile:
            return {}
        return {"leaves_work": self._watch.leaves_work(), "replays": self._watch.replays(inputs)}

    def pages(self, count_clock_reads: bool) -> Reply:
        self._reset()
        return timing.observe(partial(self.case.function, *self.case.arguments), count_clock_reads)

    def gpu_time(self, wall_seconds: float) -> Reply:
        if self.case.why_no_profile:
            return {"seconds": None, "retries": accelerators.retries()}
        self._reset()
        stop = accelerators.start_busy_timer(wall_seconds)
        (self.case.launch or self.case.function)(*self.case.arguments)
        return {"seconds": stop(), "retries": accelerators.retries()}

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

    def be_sampled(self, seconds: float) -> Reply:
        """Call for a while, under a profiler that is outside."""
        allow_profilers()
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._call()
        return {"pid": os.getpid()}

    def describe(self) -> Reply:
        from ..bench import compat

        facts = {**compat.build_facts(), **compat.build_flags(), **compat.backend_flags()}
        return {"counts": self._profiler().counts() | self.case.counts(), "facts": facts}

    def recipes(self, name: str, inputs: str) -> Reply:
        self._call()
        return {"recipes": self._profiler().recipes(name, inputs)}

    def export(self) -> Reply:
        self._call()
        if "torch" not in sys.modules:
            raise Skipped("the benchmark runs no torch code to trace")
        with tempfile.TemporaryDirectory(dir=os.environ[env_vars.SCRATCH]) as folder:
            self._profiler().export(f"{folder}/trace.json")
            return {"trace": Path(folder, "trace.json").read_text(errors="replace")}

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


def _enter(
    folder: str,
    again: bool,
    one_gpu: bool,
    threaded: bool,
    seed: int,
    compile_cache: str | None = None,
) -> None:
    seeds.reseed(seed)
    if compile_cache:
        os.environ.update(dict.fromkeys(COMPILE_CACHES, compile_cache))
        tempfile.tempdir = compile_cache
    if one_gpu:
        accelerators.use_only_the_chosen_gpu()
    if threaded:
        # Its own cores may be fewer for now, while another pair is timed.
        if (cores := usable_cores(len(scheduler.cores(os.getppid())) or None)) == 1:
            raise Skipped("this machine has one core")
        os.environ[env_vars.THREADS] = str(min(cores, MAX_THREADS))
    os.chdir(folder)
    channel.facts_are_known = again


def _has_written(before: int | None) -> bool:
    return before is None or scheduler.bytes_written() != before


def respect_own_threads() -> None:
    """The harness sets torch's threads, unless the suite's imports have."""

    def watch(torch: Any) -> None:
        if not (usual := getattr(torch, "set_num_threads", None)):
            return

        @wraps(usual)
        def set_num_threads(count: int) -> None:
            usual(count)
            os.environ[env_vars.OWN_THREADS] = str(count)

        torch.set_num_threads = set_num_threads

    sys.meta_path.insert(0, AfterImport("torch", watch))


def keep_sockets_in_scratch() -> None:
    """A loader's processes are killed, and would each leave a folder of sockets behind."""
    usual, tempfile.tempdir = tempfile.tempdir, os.environ[env_vars.SCRATCH]
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = usual


def serve(connection: Connection, adapter: BaseAdapter) -> None:
    with suppress(EOFError):
        _Server(connection, adapter).serve()


class _Server:
    def __init__(self, connection: Connection, adapter: BaseAdapter) -> None:
        self.connection, self.worker = connection, Worker(adapter)
        self._said = channel.collect()
        self._described = False

    def serve(self) -> None:
        while True:
            request = channel.receive(self.connection)
            if self.worker.adapter.holds_the_call and request["do"] in ("setup", "trace_memory"):
                self._send(_answer(self.worker, partial(self._serve_within, request)))
            else:
                self._send(self._answer(request))

    def _serve_within(self, first: dict[str, Any]) -> Reply:
        """Up to `teardown`, whose answer waits for what the source does after the case."""

        def body() -> None:
            request = first
            while request["do"] != "teardown":
                self._send(self._answer(request))
                request = channel.receive(self.connection)
            self.worker.teardown()

        seeds.reseed(first["seed"])
        if first["one_gpu"]:
            accelerators.use_only_the_chosen_gpu()
        self.worker.adapter.around(first["name"], body)
        return {}

    def _answer(self, request: dict[str, Any]) -> Reply:
        return _answer(self.worker, partial(getattr(self.worker, request.pop("do")), **request))

    def _send(self, reply: Reply) -> None:
        # Stopping a process doesn't stop its kernels, which would run in the other's turn.
        accelerators.synchronize()
        if not self._described and (started := accelerators.started()):
            channel.tell(gpu=describe_gpu(next(iter(started.values()))))
            self._described = True
        if self._said:
            reply["messages"] = self._said.copy()
            self._said.clear()
        sys.stdout.flush()
        channel.send(self.connection, reply)


def _answer(worker: Worker, do: Callable[[], Reply]) -> Reply:
    try:
        return do()
    except NotImplementedError as reason:
        # asv's goes by name, as the suite's asv_runner may be another than the adapter's.
        if not {"Skipped", "SkipNotImplemented"} & {one.__name__ for one in type(reason).__mro__}:
            raise
        return {"skipped": str(reason)}
    except EOFError as error:  # the benchmark's own, not the end of the connection
        raise RuntimeError(f"EOFError: {error}") from error
    except (ImportError, AttributeError, TypeError) as error:
        channel.print_now(lacking=missing.modules_lacking_a_name(error, Path(worker.adapter.path)))
        raise
