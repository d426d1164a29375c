"""What runs on a worker: an executor of its own, whose sides stay open from case to case."""

import fcntl
import os
import platform
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from ..config import cache_dir
from ..engine.executor import Done, LocalExecutor
from ..engine.interfaces import Job, SideSpec, Work
from ..envs.revisions import RevisionSpec
from ..history.asv_files import this_machine
from ..machine.gpus import gpu_facts
from ..machine.hardware import Machine, cpu_model
from ..protocol.harness import visible_gpu
from ..sources.asv_suite import AsvSuite
from .archives import SourceArchive, unpack

T = TypeVar("T")

IDLE_SECONDS = 300
"""After this long without a request, a command is taken to have died, and its processes end."""


@dataclass(frozen=True)
class Node:
    """A worker's machine."""

    identity: str
    """The same for all workers on one kernel, in containers too."""
    machine: Machine
    gpu: str | None
    """The GPU that `cuda` means for this worker, if it has one."""
    torchpace: str
    cpu_model: str | None = None


_executors: dict[str, LocalExecutor] = {}
"""By command."""
_timers: dict[str, threading.Timer] = {}
_busy = threading.Lock()


def describe(gpu: int) -> Node:
    """`gpu` is the setting of that name."""
    identity = platform.node()
    with suppress(OSError):
        identity = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    own = visible_gpu(gpu, len(gpu_facts()["gpus"]))
    return Node(identity, this_machine(), own, version("torchpace"), cpu_model())


def serve(
    command: str, archives: list[SourceArchive], gpu: str | None, work: Work[T], job: Job
) -> Done[T]:
    """`gpu` is the one that the job needs to itself. Without one it needs the whole node."""
    with _busy, _locked(gpu), _without_the_nannys_variables():
        executor = _executors[command] = _executors.get(command) or LocalExecutor(this_machine())
        if command in _timers:
            _timers[command].cancel()
        try:
            cache = cache_dir(Path.cwd())
            for archive in archives:
                unpack(archive, cache / "archives")
            return executor.do(work, replace(job, sides=[_unpacked(s, cache) for s in job.sides]))
        finally:
            timer = _timers[command] = threading.Timer(IDLE_SECONDS, close_command, [command])
            timer.daemon = True
            timer.start()


def close_command(command: str) -> None:
    with _busy:
        if executor := _executors.pop(command, None):
            _timers.pop(command).cancel()
            executor.close()


def _unpacked(side: SideSpec, cache: Path) -> SideSpec:
    spec, (source,) = side.environment, side.sources
    assert isinstance(spec, RevisionSpec) and isinstance(source, AsvSuite)
    suite = cache / "archives" / source.folder
    repo = replace(spec.revision.repo, path=cache / "archives" / spec.revision.repo.path)
    config = replace(spec.config, folder=suite.parent, cache_dir=cache)
    spec = replace(spec, config=config, revision=replace(spec.revision, repo=repo))
    return replace(side, environment=spec, sources=[replace(source, folder=suite)])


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
