"""What runs on a worker: a crew of its own, whose sides stay open from one case to the next."""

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

from asv.config import Config

from ..config.settings import settings_of
from ..envs.revisions import Installation
from ..measure.executor import Done, LocalExecutor, Source, Task, Work
from ..measure.gpus import gpu_facts
from ..measure.sampling import StoppingRule
from ..measure.sides import RecentSides, Side
from ..protocol.cases import Case
from ..store.machine import this_machine
from .archives import ArchivedRevision, SourceArchive, unpack
from .messages import JobConfig, Node, SideOrder

T = TypeVar("T")

MAX_OPEN = 6
IDLE_SECONDS = 300
"""After this long without a request, a command is taken to have died, and its processes end."""


class RemoteExecutor:
    """Each public method is a request."""

    def __init__(self, commission: JobConfig) -> None:
        conf = Config()
        vars(conf).update(commission.config)
        self.shelf = settings_of(conf).cache_path / "parcels"
        conf.shipped_to = self.shelf / commission.suite_parcel
        self.crew = LocalExecutor(conf, conf.shipped_to / commission.suite_name)
        self.idle: threading.Timer | None = None
        self._sides = RecentSides(MAX_OPEN)

    def install(self, order: SideOrder) -> Installation:
        return replace(self._open([order])[0].installation, leases=[])

    def ask(self, order: SideOrder, do: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        return self._open([order])[0].ask_once(do, timeout, **arguments)

    def perform(
        self, work: Work[T], case: Case, orders: Sequence[SideOrder], plan: StoppingRule
    ) -> Done[T]:
        sides = self._open(orders)
        for side in sides:
            side.survey([case])
        ((_, done),) = self.crew.perform(work, [Task(case, sides, plan)], lambda case: None)
        return done

    def close(self) -> None:
        self._sides.close()

    def _open(self, orders: Sequence[SideOrder]) -> list[Side]:
        by_number = {order.number: order for order in orders}
        sides = self._sides.get([o.number for o in orders], lambda n: self._make(by_number[n]))
        for side, order in zip(sides, orders, strict=True):
            side.case_overrides = dict(order.case_overrides)
        return sides

    def _make(self, order: SideOrder) -> Side:
        history = ArchivedRevision(self.shelf / order.parcel / "project", order.state, order.label)
        return self.crew.side(Source(order.entry, history, order.commit, order.label, order.torch))


_posts: dict[str, RemoteExecutor] = {}
_busy = threading.Lock()


def describe(gpu: int) -> Node:
    """`gpu` is the setting of that name."""
    identity = platform.node()
    with suppress(OSError):
        identity = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    every = ",".join(map(str, range(len(gpu_facts()["gpus"]))))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",") if every else []
    own = visible[gpu] if gpu < len(visible) else None
    return Node(identity, this_machine(), own or None, version("torchpace"))


def serve(
    commission: JobConfig,
    parcels: list[SourceArchive],
    gpu: str | None,
    request: Callable[[RemoteExecutor], T],
) -> T:
    """`gpu` is the one that the request needs to itself. Without one it needs the whole node."""
    with _busy, _claiming(gpu):
        post = _posts.get(commission.identity) or RemoteExecutor(commission)
        _posts[commission.identity] = post
        if post.idle:
            post.idle.cancel()
        try:
            for parcel in parcels:
                unpack(parcel, post.shelf)
            return request(post)
        finally:
            post.idle = threading.Timer(IDLE_SECONDS, dismiss, [commission.identity])
            post.idle.daemon = True
            post.idle.start()


def dismiss(identity: str) -> None:
    with _busy:
        if post := _posts.pop(identity, None):
            post.close()


@contextmanager
def _claiming(gpu: str | None) -> Iterator[None]:
    """Against the workers of other commands. The kernel lets go if this process dies."""
    locks = {"node": fcntl.LOCK_SH, f"gpu-{gpu}": fcntl.LOCK_EX} if gpu else {"node": fcntl.LOCK_EX}
    with ExitStack() as stack:
        for name, kind in locks.items():
            path = Path(tempfile.gettempdir(), f"torchpace-{os.getuid()}-{name.replace('/', '_')}")
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("a")), kind)
        yield
