"""An executor whose sides are installed and measured on the workers of a cluster."""

import functools
import logging
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._util.errors import TorchpaceError
from ..engine.executor import Done
from ..engine.interfaces import Job, SideSpec, Work
from ..envs.revisions import RevisionSpec
from ..machine.hardware import Machine
from ..protocol.cases import Case
from ..sources.asv_suite import AsvSuite
from . import node
from .archives import ArchivedRevision, SourceArchive, pack_revision, pack_suite
from .client import Cluster, ClusterError, Lost
from .node import Node

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_LOSSES = 3
"""A job that takes this many workers with it is taken to be the cause."""


class DeviceLock(NamedTuple):
    node: str
    gpu: str | None
    """None for the whole node."""

    def clashes(self, other: "DeviceLock") -> bool:
        shared = None in (self.gpu, other.gpu) or self.gpu == other.gpu
        return self.node == other.node and shared


def pick_worker(
    case: Case | None, home: str | None, workers: Mapping[str, Node], busy: Mapping[str, DeviceLock]
) -> tuple[str, DeviceLock] | None:
    """The first of the fitting workers that is free. No case stands for the command's own needs."""
    device = case.device if case else ""
    fitting: Collection[str] = workers
    if case is None or device.startswith("cuda"):
        fitting = [address for address in fitting if workers[address].gpu] or fitting
    fitting = [a for a in fitting if workers[a].machine["machine"] == home] or fitting
    one_gpu = case and device == "cuda" and "ranks" not in case.values
    for address in fitting:
        lock = DeviceLock(workers[address].identity, workers[address].gpu if one_gpu else None)
        if address not in busy and not any(map(lock.clashes, busy.values())):
            return address, lock
    return None


class DaskExecutor:
    def __init__(self, scheduler: str, gpu: int) -> None:
        self._command = uuid.uuid4().hex
        self._cluster = Cluster(scheduler, gpu)
        self._pack_suite = functools.cache(pack_suite)
        self._revisions: dict[str, SourceArchive] = {}
        self._installed: set[str] = set()
        """The keys of the sides that some worker has installed."""
        self._delivered: set[tuple[str, str]] = set()
        self._losses: Counter[Job] = Counter()

    def machines(self) -> dict[str, Machine]:
        if not self._cluster.machines:
            self._cluster.workers()
        return self._cluster.machines

    def cpu_models(self) -> dict[str, str | None]:
        return {name: self._cluster.cpu_models()[name] for name in self.machines()}

    def perform(
        self, work: Work[T], jobs: Sequence[Job], starting: Callable[[Job], None]
    ) -> Iterator[tuple[Job, Done[T]]]:
        """Dask would retry a lost worker's task anywhere, also beside a running measurement."""
        waiting, abandoned = list(jobs), []
        running: dict[str, tuple[Job, Any]] = {}
        locks: dict[str, DeviceLock] = {}
        while waiting or running:
            workers = self._cluster.workers()
            for address, (job, future) in list(running.items()):
                if address in workers and not future.done():
                    continue
                del running[address], locks[address]
                done, error = self._cluster.outcome(future, address in workers)
                if error is None:
                    self._installed.update(side.key for side in job.sides)
                    yield job, done
                elif self._may_retry(job, address, error):
                    waiting.insert(0, job)
                else:
                    abandoned.append(job.case.name if job.policies else "installing")
                workers = self._cluster.workers() if error else workers
            for job in list(waiting):
                if placed := pick_worker(next(iter(job.policies), None), job.home, workers, locks):
                    address, locks[address] = placed
                    if not self._losses[job]:
                        starting(job)
                    waiting.remove(job)
                    running[address] = job, self._send(work, job, address, locks[address])
            if waiting or running:
                self._cluster.wait([future for _, future in running.values()])
        if abandoned:
            raise ClusterError(
                f"{MAX_LOSSES} workers were lost, one after the other, in {', '.join(abandoned)}. "
                "Their logs may say why; a limit on memory is the usual cause. The rest is kept."
            )

    def close(self) -> None:
        self._cluster.close(self._command)

    def _send(self, work: Work[T], job: Job, address: str, lock: DeviceLock) -> Any:
        sides, archives = [], dict[str, SourceArchive]()
        for side in job.sides:
            sent, *own = self._packed(side)
            sides.append(sent)
            archives |= {one.name: one for one in own if (address, one.name) not in self._delivered}
        self._delivered.update((address, name) for name in archives)
        arguments = self._command, [*archives.values()], lock.gpu, work, replace(job, sides=sides)
        return self._cluster.submit(address, node.serve, *arguments)

    def _packed(self, side: SideSpec) -> tuple[SideSpec, SourceArchive, SourceArchive]:
        """The paths of its repository and its suite then start with the name of their archive."""
        spec, (source,) = side.environment, side.sources
        if not (isinstance(spec, RevisionSpec) and isinstance(source, AsvSuite)):
            raise TorchpaceError("Only revisions can be sent to a cluster. Leave out --scheduler.")
        repo, commit = spec.revision.repo, spec.revision.commit
        if (state := commit + repo.state) not in self._revisions:
            logger.info(f"Sending {repo.label(commit)} to the cluster")
            self._revisions[state] = pack_revision(repo, commit)
        suite, code = self._pack_suite(source.folder), self._revisions[state]
        archived = ArchivedRevision(Path(code.name, "project"), repo.state, repo.label(commit))
        spec = replace(spec, revision=replace(spec.revision, repo=archived))
        source = replace(source, folder=Path(suite.name, source.folder.name))
        return replace(side, environment=spec, sources=[source]), suite, code

    def _may_retry(self, job: Job, address: str, error: Exception) -> bool:
        if isinstance(error, Lost):
            self._delivered = {sent for sent in self._delivered if sent[0] != address}
            self._losses[job] += 1
            what = job.case.name if job.policies else "its work"
            logger.warning(f"The worker {address} was lost; {what} is not done yet.")
            return self._losses[job] < MAX_LOSSES
        works_elsewhere = job.policies and self._installed >= {side.key for side in job.sides}
        if not (works_elsewhere and isinstance(error, TorchpaceError | OSError)):
            raise error
        self._cluster.refuse(address, str(error))
        return True
