"""A crew whose sides are installed and measured on the workers of a cluster."""

import itertools
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from .._util.errors import TorchpaceError
from ..config.settings import settings_of
from ..envs.revisions import Installation
from ..measure.executor import Done, LocalExecutor, Source, Task, Work
from ..measure.sides import Side
from ..protocol.cases import Case
from . import node
from .archives import SourceArchive, pack_revision, pack_suite
from .client import Cluster, ClusterError, Lost
from .messages import JobConfig, SideOrder
from .placement import DeviceLock, pick_worker

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_LOSSES = 3
"""A case that takes this many workers with it is taken to be the cause."""


@dataclass(eq=False)
class _RemoteCall:
    request: Callable[[node.RemoteExecutor], Any]
    parcels: list[SourceArchive]
    task: Task | None = None
    losses: int = 0


class _RemoteSide(Side):
    def __init__(self, fleet: "DaskExecutor", order: SideOrder, parcel: SourceArchive) -> None:
        self.fleet, self.order, self.parcel = fleet, order, parcel
        installation: Installation = fleet.one(methodcaller("install", order), parcel)
        super().__init__(order.label, installation, fleet.suite)

    def ask_once(self, do: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        request = methodcaller("ask", self.order, do, timeout, **arguments)
        return dict(self.fleet.one(request, self.parcel))

    def order_for(self, case: Case) -> SideOrder:
        return replace(self.order, case_overrides={case: self.own(case)})


class DaskExecutor(LocalExecutor):
    def __init__(
        self,
        conf: Any,
        suite: Path,
        scheduler: str,
    ) -> None:
        super().__init__(conf, suite)
        self._suite_parcel = pack_suite(suite)
        settings = {k: v for k, v in getattr(conf, "torchpace", {}).items() if k != "cache_dir"}
        config = {**vars(conf), "torchpace": settings}
        self._commission = JobConfig(uuid.uuid4().hex, config, self._suite_parcel.name, suite.name)
        self._cluster = Cluster(scheduler, settings_of(conf).gpu)
        self._delivered: set[tuple[str, str]] = set()
        self._numbers = itertools.count()

    def machines(self) -> dict[str, dict[str, Any]]:
        if not self._cluster.machines:
            self._cluster.workers()
        return self._cluster.machines

    def side(self, source: Source) -> Side:
        logger.info(f"Sending {source.history.label(source.commit)} to the cluster")
        history, parcel = source.history, pack_revision(source.history, source.commit)
        revision = source.entry, source.commit, history.state, source.label, source.torch
        return _RemoteSide(self, SideOrder(next(self._numbers), parcel.name, *revision), parcel)

    def start(self, sides: Sequence[Side]) -> None:
        """Each worker starts its own."""

    def perform(
        self, work: Work[T], tasks: Sequence[Task], starting: Callable[[Case], None]
    ) -> Iterator[tuple[Task, Done[T]]]:
        errands = []
        for task in tasks:
            sides = [side for side in task.sides if isinstance(side, _RemoteSide)]
            orders = [side.order_for(task.case) for side in sides]
            request = methodcaller("perform", work, task.case, orders, task.plan)
            errands.append(_RemoteCall(request, [side.parcel for side in sides], task))
        for errand, done in self._dispatch(errands, starting):
            assert errand.task is not None
            yield errand.task, done

    def one(self, request: Callable[[node.RemoteExecutor], Any], parcel: SourceArchive) -> Any:
        ((_, value),) = self._dispatch([_RemoteCall(request, [parcel])], lambda case: None)
        return value

    def close(self) -> None:
        self._cluster.close(self._commission.identity)

    def _dispatch(
        self, errands: Sequence[_RemoteCall], starting: Callable[[Case], None]
    ) -> Iterator[tuple[_RemoteCall, Any]]:
        """Dask would retry a lost worker's task anywhere, also beside a running measurement."""
        waiting, started = list(errands), set()
        running: dict[str, tuple[_RemoteCall, Any]] = {}
        claims: dict[str, DeviceLock] = {}
        abandoned = []
        while waiting or running:
            workers = self._cluster.workers()
            for address, (errand, future) in list(running.items()):
                if address in workers and not future.done():
                    continue
                del running[address], claims[address]
                value, error = self._cluster.outcome(future, address in workers)
                if error is None:
                    yield errand, value
                elif self._may_retry(errand, address, error):
                    waiting.insert(0, errand)
                else:
                    abandoned.append(errand.task.case.name if errand.task else "installing")
                workers = self._cluster.workers() if error else workers
            for errand in list(waiting):
                case, home = (errand.task.case, errand.task.home) if errand.task else (None, None)
                if placed := pick_worker(case, home, workers, claims):
                    address, claims[address] = placed
                    if case and errand not in started:
                        starting(case)
                    started.add(errand)
                    waiting.remove(errand)
                    running[address] = errand, self._send(errand, address, claims[address])
            if waiting or running:
                self._cluster.wait([future for _, future in running.values()])
        if abandoned:
            raise ClusterError(
                f"{MAX_LOSSES} workers were lost, one after the other, in {', '.join(abandoned)}. "
                "Their logs may say why; a limit on memory is the usual cause. The rest is kept."
            )

    def _send(self, errand: _RemoteCall, address: str, claim: DeviceLock) -> Any:
        needed = [self._suite_parcel, *errand.parcels]
        parcels = [parcel for parcel in needed if (address, parcel.name) not in self._delivered]
        self._delivered.update((address, parcel.name) for parcel in parcels)
        arguments = self._commission, parcels, claim.gpu, errand.request
        return self._cluster.submit(address, node.serve, *arguments)

    def _may_retry(self, errand: _RemoteCall, address: str, error: Exception) -> bool:
        if isinstance(error, Lost):
            self._delivered = {sent for sent in self._delivered if sent[0] != address}
            errand.losses += 1
            what = errand.task.case.name if errand.task else "its work"
            logger.warning(f"The worker {address} was lost; {what} is not done yet.")
            return errand.losses < MAX_LOSSES
        if errand.task is None or not isinstance(error, TorchpaceError | OSError):
            raise error
        self._cluster.refuse(address, str(error))  # another worker has installed the same
        return True
