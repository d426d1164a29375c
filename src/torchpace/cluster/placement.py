"""Which worker may take which case, so that no measurement disturbs another."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..protocol.cases import Case
from .messages import Node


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
    params = case.values if case else {}
    device = params.get("device", "").lower()
    fitting: Collection[str] = workers
    if case is None or device.startswith("cuda"):
        fitting = [address for address in fitting if workers[address].gpu] or fitting
    fitting = [a for a in fitting if workers[a].machine["machine"] == home] or fitting
    one_gpu = device == "cuda" and "ranks" not in params
    for address in fitting:
        node = workers[address]
        lock = DeviceLock(node.identity, node.gpu if one_gpu else None)
        if address not in busy and not any(map(lock.clashes, busy.values())):
            return address, lock
    return None
