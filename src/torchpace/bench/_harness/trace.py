"""Counts read from a profile. They depend on what ran, not on how long it took."""

from collections.abc import Callable, Collection
from itertools import accumulate

import torch

from .. import compat


def count_operators(call: Callable[[], object], but: Collection[str] = ()) -> int:
    """The ATen operators that `call` dispatches, leaving out those that other operators call."""
    with compat.profiled() as events:
        call()
    count = 0
    busy_until: dict[int, int] = {}
    for event in _outermost_first(events):
        if event.name.startswith("aten::") and event.end_ns > busy_until.get(event.thread, -1):
            count += event.name not in but
            busy_until[event.thread] = event.end_ns
    return count


def count_fused_kernels(call: Callable[[], object]) -> int:
    with compat.profiled() as events:
        call()
    return compat.count_fused_kernels([event.name for event in events])


def peak_cpu_bytes(prepare: Callable[[], object], call: Callable[[], object]) -> int:
    """The most tensor memory that `call` holds beyond what `prepare` left allocated."""
    marker = "torchpace::call"
    with compat.profiled(memory=True) as events:
        # The profiler reports a block as freed only if it saw the allocation.
        prepare()
        call()
        prepare()
        with torch.autograd.profiler.record_function(marker):
            call()
    start = next(event.start_ns for event in events if event.name == marker)
    return max(accumulate((e.cpu_bytes for e in events if e.start_ns >= start), initial=0))


def _outermost_first(events: list[compat.Event]) -> list[compat.Event]:
    return sorted(events, key=lambda event: (event.start_ns, -event.end_ns))
