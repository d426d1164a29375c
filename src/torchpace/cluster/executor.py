"""An executor whose sides are installed and measured on the workers of a cluster."""

import functools
import itertools
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from .._util.errors import TorchpaceError
from ..envs.revisions import RevisionSpec
from ..measure.executor import Machine, Task, TaskResult, Work
from ..measure.sides import Side
from ..measure.target import Source, TargetSpec
from ..protocol.cases import Case
from . import node
from .archives import ArchivedRevision, SourceArchive, pack_revision, pack_suite
from .client import Cluster, ClusterError, Lost
from .messages import SideRequest
from .placement import DeviceLock, pick_worker

logger = logging.getLogger(__name__)

T = TypeVar("T")
Request = Callable[[node.RemoteExecutor], Any]

MAX_LOSSES = 3
"""A case that takes this many workers with it is taken to be the cause."""


@dataclass(eq=False)
class _RemoteCall:
    request: Request
    archives: list[SourceArchive]
    task: Task | None = None
    losses: int = 0


class _RemoteSide(Side):
    def __init__(
        self, executor: "DaskExecutor", request: SideRequest, archives: list[SourceArchive]
    ) -> None:
        self.executor, self.request, self.archives = executor, request, archives
        super().__init__(executor.call(methodcaller("install", request), archives), request.source)

    def ask_once(self, do: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        request = methodcaller("ask", self.request, do, timeout, **arguments)
        return dict(self.executor.call(request, self.archives))

    def request_for(self, case: Case) -> SideRequest:
        return replace(self.request, case_overrides={case: self.resolve_case(case)})


class DaskExecutor:
    def __init__(self, scheduler: str, gpu: int) -> None:
        self._job = uuid.uuid4().hex
        self._cluster = Cluster(scheduler, gpu)
        self._pack_suite = functools.cache(pack_suite)
        self._delivered: set[tuple[str, str]] = set()
        self._numbers = itertools.count()

    def machines(self) -> dict[str, Machine]:
        if not self._cluster.machines:
            self._cluster.workers()
        return self._cluster.machines

    def cpu_models(self) -> dict[str, str | None]:
        return {name: self._cluster.cpu_models()[name] for name in self.machines()}

    def open(self, spec: TargetSpec, source: Source) -> Side:
        if not isinstance(spec, RevisionSpec):
            raise TorchpaceError("Only revisions can be sent to a cluster. Leave out --scheduler.")
        repo, commit = spec.revision.repo, spec.revision.commit
        logger.info(f"Sending {repo.label(commit)} to the cluster")
        suite, code = self._pack_suite(source.path), pack_revision(repo, commit)
        archived = ArchivedRevision(Path(code.name, "project"), repo.state, repo.label(commit))
        spec = replace(spec, revision=replace(spec.revision, repo=archived))
        source = replace(source, path=Path(suite.name, source.path.name))
        return _RemoteSide(self, SideRequest(next(self._numbers), spec, source), [suite, code])

    def start(self, sides: Sequence[Side]) -> None:
        """Each worker starts its own."""

    def perform(
        self, work: Work[T], tasks: Sequence[Task], starting: Callable[[Case], None]
    ) -> Iterator[tuple[Task, TaskResult[T]]]:
        calls = []
        for task in tasks:
            sides = [side for side in task.sides if isinstance(side, _RemoteSide)]
            requests = [side.request_for(task.case) for side in sides]
            request = methodcaller("perform", work, task.case, requests, task.stopping)
            calls.append(_RemoteCall(request, [a for side in sides for a in side.archives], task))
        for call, done in self._dispatch(calls, starting):
            assert call.task is not None
            yield call.task, done

    def call(self, request: Request, archives: list[SourceArchive]) -> Any:
        ((_, value),) = self._dispatch([_RemoteCall(request, archives)], lambda case: None)
        return value

    def close(self) -> None:
        self._cluster.close(self._job)

    def _dispatch(
        self, calls: Sequence[_RemoteCall], starting: Callable[[Case], None]
    ) -> Iterator[tuple[_RemoteCall, Any]]:
        """Dask would retry a lost worker's task anywhere, also beside a running measurement."""
        waiting, started = list(calls), set()
        running: dict[str, tuple[_RemoteCall, Any]] = {}
        locks: dict[str, DeviceLock] = {}
        abandoned = []
        while waiting or running:
            workers = self._cluster.workers()
            for address, (call, future) in list(running.items()):
                if address in workers and not future.done():
                    continue
                del running[address], locks[address]
                value, error = self._cluster.outcome(future, address in workers)
                if error is None:
                    yield call, value
                elif self._may_retry(call, address, error):
                    waiting.insert(0, call)
                else:
                    abandoned.append(call.task.case.name if call.task else "installing")
                workers = self._cluster.workers() if error else workers
            for call in list(waiting):
                case, home = (call.task.case, call.task.home) if call.task else (None, None)
                if placed := pick_worker(case, home, workers, locks):
                    address, locks[address] = placed
                    if case and call not in started:
                        starting(case)
                    started.add(call)
                    waiting.remove(call)
                    running[address] = call, self._send(call, address, locks[address])
            if waiting or running:
                self._cluster.wait([future for _, future in running.values()])
        if abandoned:
            raise ClusterError(
                f"{MAX_LOSSES} workers were lost, one after the other, in {', '.join(abandoned)}. "
                "Their logs may say why; a limit on memory is the usual cause. The rest is kept."
            )

    def _send(self, call: _RemoteCall, address: str, lock: DeviceLock) -> Any:
        missing = {a.name: a for a in call.archives if (address, a.name) not in self._delivered}
        self._delivered.update((address, name) for name in missing)
        arguments = self._job, list(missing.values()), lock.gpu, call.request
        return self._cluster.submit(address, node.serve, *arguments)

    def _may_retry(self, call: _RemoteCall, address: str, error: Exception) -> bool:
        if isinstance(error, Lost):
            self._delivered = {sent for sent in self._delivered if sent[0] != address}
            call.losses += 1
            what = call.task.case.name if call.task else "its work"
            logger.warning(f"The worker {address} was lost; {what} is not done yet.")
            return call.losses < MAX_LOSSES
        if call.task is None or not isinstance(error, TorchpaceError | OSError):
            raise error
        self._cluster.refuse(address, str(error))  # another worker has installed the same
        return True
