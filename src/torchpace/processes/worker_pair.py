"""The workers of one pair: one fresh process a side, and the ways to ask them."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from .._util.limits import usable_cores
from ..machine.hardware import system_memory
from ..protocol.cases import Case
from ..protocol.outputs import SEED
from .fork_server import IMPORT_TIMEOUT, Reply, WorkerHandle
from .process_tree import memory_sizes
from .side import WorkerSide, blaming

Replies = dict[WorkerSide, Reply]

MEMORY_MARGIN = 3
"""A second pair is started only if this many times the first one's memory is available."""


class Pair:
    """A worker is stopped whenever it has no request."""

    def __init__(
        self,
        case: Case,
        sides: Sequence[WorkerSide],
        timeout: float,
        number: int,
        seed: int,
        tuned: bool,
        fresh: bool = False,
        compile_caches: Mapping[WorkerSide, str] | None = None,
    ) -> None:
        """`number` counts the case's pairs. A `fresh` worker has imported nothing."""
        self.timeout = timeout
        self.workers: dict[WorkerSide, WorkerHandle] = {}
        """In the order of their turns."""
        self.core: int | None = None
        """The one that they share."""
        self._setups: Replies = {}
        self._queued: list[str] = []
        # The harness reads the `gpu` setting itself, and a case may name a GPU of its own.
        one_gpu = not case.self_contained and ":" not in case.values.get("device", "")
        self._load = {"name": case.function, "one_gpu": one_gpu}
        with ExitStack() as stack:
            for side in sides:
                with blaming(side):
                    opened = side.processes.worker(case, timeout, number, seed, tuned, fresh)
                    self.workers[side], folder = stack.enter_context(opened)
                own: dict[str, Any] = {
                    "params": side.resolve(case).params,
                    "folder": str(folder),
                    "seed": seed if number else SEED,
                }
                own["threaded"] = case.check is not None and case.check.group == "threads"
                own["compile_cache"] = (compile_caches or {}).get(side)
                self._setups[side] = {**self._load, **own, "again": number > 0}
            self._stack = stack.pop_all()

    @property
    def spawned(self) -> bool:
        return any(worker.spawned for worker in self.workers.values())

    @property
    def on_gpu(self) -> bool:
        return any(worker.messages.gpu for worker in self.workers.values())

    def set_up(self, at_once: bool) -> Replies:
        self.load()
        return self.ask_about_case("setup", at_once)

    def load(self) -> None:
        if self.spawned:
            self.ask_each("load", True, dict.fromkeys(self.workers, self._load), IMPORT_TIMEOUT)

    def ask_about_case(
        self, do: str, at_once: bool, timeout: float | None = None, **more: Any
    ) -> Replies:
        requests = {side: setup | more for side, setup in self._setups.items()}
        return self.ask_each(do, at_once, requests, timeout)

    def move_to(self, side: WorkerSide, case: Case) -> None:
        """Set up another case in the same process. The one before has to be torn down."""
        self._setups[side] |= {"name": case.function, "params": side.resolve(case).params}
        self.ask(side, "setup", **self._setups[side])

    def set_up_in_background(self, cores: Collection[int], warm_ups: Replies) -> None:
        """`wait_until_set_up` has to follow."""
        self._queued = ["setup", "warm_up"] if warm_ups else ["setup"]
        for side, worker in self.workers.items():
            worker.keep_to(cores)
            for do in self._queued:
                worker.send(do, **(self._setups if do == "setup" else warm_ups)[side])

    def wait_until_set_up(self) -> None:
        self.use_all_cores()
        for side, worker in self.workers.items():
            with blaming(side):
                for _ in self._queued:
                    worker.answer()
            worker.pause()

    def share_a_core(self, taken: Collection[int | None] = ()) -> set[int]:
        """Cores differ from moment to moment, above all in a VM. Turns cancel that only on one.

        Returns the other cores.
        """
        workers = list(self.workers.values())
        if (core := workers[-1].last_core()) is None:
            return set()
        if core in taken:
            core = min(os.sched_getaffinity(0).difference(taken), default=core)
        self.core = core
        for worker in workers:
            worker.keep_to({core})
        return os.sched_getaffinity(0) - {core} if usable_cores() > 1 else set()

    def use_all_cores(self) -> None:
        for worker in self.workers.values():
            worker.keep_to(os.sched_getaffinity(0))

    def peak_bytes(self) -> int:
        """The most that one of its processes has held."""
        sizes = (memory_sizes(worker.pid, "status") for worker in self.workers.values())
        return max(own.get("VmHWM", own["VmRSS"]) for own in sizes)

    def fits_twice(self) -> bool:
        resident = sum(worker.resident_bytes() for worker in self.workers.values())
        return bool(system_memory().available > MEMORY_MARGIN * resident)

    def ask(
        self, side: WorkerSide, do: str, timeout: float | None = None, **arguments: Any
    ) -> Reply:
        worker = self.workers[side]
        with blaming(side):
            worker.send(do, **arguments)
            worker.resume()
            reply = worker.answer(timeout)
            worker.pause()
        return reply

    def ask_all(self, do: str, at_once: bool, **arguments: Any) -> Replies:
        return self.ask_each(do, at_once, dict.fromkeys(self.workers, arguments))

    def ask_each(
        self,
        do: str,
        at_once: bool,
        arguments: Mapping[WorkerSide, dict[str, Any]],
        timeout: float | None = None,
    ) -> Replies:
        if not at_once:
            return {side: self.ask(side, do, timeout, **arguments[side]) for side in self.workers}
        for side, worker in self.workers.items():
            worker.send(do, **arguments[side])
        for worker in self.workers.values():
            worker.resume()
        replies = {}
        for side, worker in self.workers.items():
            with blaming(side):
                replies[side] = worker.answer(timeout)
            worker.pause()
        return replies

    def end(self) -> None:
        for worker in self.workers.values():
            worker.end()

    def close(self) -> None:
        self.end()  # all at once: giving a model's memory back takes a while
        self._stack.close()
        self.workers = {}
