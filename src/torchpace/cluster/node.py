"""What runs on a worker: an executor of its own, whose sides stay open from case to case."""

import fcntl
import os
import platform
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from ..config import cache_dir
from ..history.asv_files import this_machine
from ..measure.executor import LocalExecutor, Task, TaskResult, Work
from ..measure.gpus import gpu_facts
from ..measure.hardware import cpu_model
from ..measure.sides import RecentSides, Side
from ..measure.stopping import StoppingRule
from ..measure.target import Target
from ..protocol.cases import Case
from ..protocol.harness import visible_gpu
from .archives import SourceArchive, unpack
from .messages import Node, SideRequest

T = TypeVar("T")

MAX_OPEN = 6
IDLE_SECONDS = 300
"""After this long without a request, a command is taken to have died, and its processes end."""


class RemoteExecutor:
    """One command's part on a worker. Each public method is a request."""

    def __init__(self) -> None:
        self.cache = cache_dir(Path.cwd())
        self.archives = self.cache / "archives"
        self.idle: threading.Timer | None = None
        self._executor = LocalExecutor(this_machine())
        self._sides = RecentSides(MAX_OPEN)

    def install(self, side: SideRequest) -> Target:
        return replace(self._open([side])[0].target, leases=[])

    def ask(self, side: SideRequest, do: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        return self._open([side])[0].ask_once(do, timeout, **arguments)

    def perform(
        self, work: Work[T], case: Case, requests: Sequence[SideRequest], stopping: StoppingRule
    ) -> TaskResult[T]:
        sides = self._open(requests)
        for side in sides:
            side.survey([case])
        ((_, done),) = self._executor.perform(work, [Task(case, sides, stopping)], lambda _: None)
        return done

    def close(self) -> None:
        self._sides.close()

    def _open(self, requests: Sequence[SideRequest]) -> list[Side]:
        by_number = {request.number: request for request in requests}
        sides = self._sides.get(list(by_number), lambda number: self._make(by_number[number]))
        for side, request in zip(sides, requests, strict=True):
            side.case_overrides = dict(request.case_overrides)
        return sides

    def _make(self, request: SideRequest) -> Side:
        spec, suite = request.spec, self.archives / request.source.path
        repo = replace(spec.revision.repo, path=self.archives / spec.revision.repo.path)
        config = replace(spec.config, folder=suite.parent, cache_dir=self.cache)
        spec = replace(spec, config=config, revision=replace(spec.revision, repo=repo))
        return self._executor.open(spec, replace(request.source, path=suite))


_executors: dict[str, RemoteExecutor] = {}
_busy = threading.Lock()


def describe(gpu: int) -> Node:
    """`gpu` is the setting of that name."""
    identity = platform.node()
    with suppress(OSError):
        identity = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    own = visible_gpu(gpu, len(gpu_facts()["gpus"]))
    return Node(identity, this_machine(), own, version("torchpace"), cpu_model())


def serve(
    job: str, archives: list[SourceArchive], gpu: str | None, request: Callable[[RemoteExecutor], T]
) -> T:
    """`gpu` is the one that the request needs to itself. Without one it needs the whole node."""
    with _busy, _locked(gpu), _without_the_nannys_variables():
        executor = _executors[job] = _executors.get(job) or RemoteExecutor()
        if executor.idle:
            executor.idle.cancel()
        try:
            for archive in archives:
                unpack(archive, executor.archives)
            return request(executor)
        finally:
            executor.idle = threading.Timer(IDLE_SECONDS, close_job, [job])
            executor.idle.daemon = True
            executor.idle.start()


def close_job(job: str) -> None:
    with _busy:
        if executor := _executors.pop(job, None):
            executor.close()


@contextmanager
def _without_the_nannys_variables() -> Iterator[None]:
    """It fixes the hash seed, the threads and the allocator, which no local run would have."""
    from dask import config

    preset = config.get("distributed.nanny.pre-spawn-environ")
    own = {name: str(v) for name, v in preset.items() if os.environ.get(name) == str(v)}
    for name in (own := own if "PYTHONHASHSEED" in own else {}):
        del os.environ[name]
    try:
        yield
    finally:
        os.environ.update(own)


@contextmanager
def _locked(gpu: str | None) -> Iterator[None]:
    """Against the workers of other commands. The kernel lets go if this process dies."""
    locks = {"node": fcntl.LOCK_SH, f"gpu-{gpu}": fcntl.LOCK_EX} if gpu else {"node": fcntl.LOCK_EX}
    with ExitStack() as stack:
        for name, kind in locks.items():
            path = Path(tempfile.gettempdir(), f"torchpace-{os.getuid()}-{name.replace('/', '_')}")
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("a+")), kind)
        yield
