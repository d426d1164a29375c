"""The accelerators that torch has started in this process. Nothing here starts one."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..protocol import env_vars
from ..protocol.harness import BACKENDS, visible_gpu

FASTEST_CLOCK = 3e9
"""In cycles a second, of any GPU."""
MAX_HOLD_SECONDS = 2.0


def backends() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    return {name: getattr(torch, name) for name in BACKENDS if hasattr(torch, name)}


def started() -> dict[str, Any]:
    return {name: module for name, module in backends().items() if _is_started(name, module)}


def waiter() -> Callable[[], None] | None:
    """A function that returns once every device in use is idle. None if there is none."""
    waits = []
    for module in started().values():
        if hasattr(module, "memory_reserved") and module.device_count() > 1:
            waits += [partial(module.synchronize, index) for index in _in_use(module)]
        else:
            waits.append(module.synchronize)

    def wait() -> None:
        for one in waits:
            one()

    return wait if waits else None


def synchronize() -> None:
    if wait := waiter():
        wait()


def allocated_bytes() -> int:
    """In tensors, on all devices that are in use."""
    total = 0
    for module in started().values():
        if hasattr(module, "memory_allocated"):
            total += sum(map(module.memory_allocated, range(module.device_count())))
        else:
            total += module.current_allocated_memory()
    return total


def holds_memory() -> bool:
    """Whether a device is really in use. Adam starts one, wherever the weights are."""
    return any(
        any(map(module.memory_reserved, range(module.device_count())))
        for module in started().values()
        if hasattr(module, "memory_reserved")
    ) or bool(allocated_bytes())


def has_room() -> bool:
    """Whether a quarter of each device's memory is free."""
    return share_in_use() < 0.75


def share_in_use() -> float:
    """Of the fullest device's memory, by all processes."""
    return max((1 - free / total for free, total in _of_each_device("mem_get_info")), default=0.0)


def peak_bytes() -> int:
    """Of the tensors on the fullest device."""
    return int(max(_of_each_device("max_memory_allocated"), default=allocated_bytes()))


def retries() -> int:
    """How often an allocator has found its device full. That costs time, and raises no error."""
    statistics = _of_each_device("memory_stats")
    return sum(one.get(name, 0) for one in statistics for name in ("num_alloc_retries", "num_ooms"))


def start_busy_timer(wall_seconds: float) -> Callable[[], float | None]:
    """Its function says how long the device has worked on what was queued since, without the gaps.

    Two events around a call would span those gaps too, and say no more than the wall time. So a
    kernel that only spins holds the stream while the host queues everything behind it.
    """
    module = next((one for one in started().values() if hasattr(one, "Event")), None)
    if module is None:
        return lambda: None
    start, end = (module.Event(enable_timing=True) for _ in range(2))
    synchronize()
    if hasattr(module, "_sleep"):
        module._sleep(int(FASTEST_CLOCK * min(wall_seconds + 2e-4, MAX_HOLD_SECONDS)))
    start.record()

    def stop() -> float:
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    return stop


@cache  # a second time would count among the GPUs that are left
def use_only_the_chosen_gpu() -> None:
    """Make the GPU of the `gpu` setting the only one, for code that knows nothing of settings."""
    if chosen := os.environ.get(env_vars.GPU):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpu(int(chosen)) or ""
        count = getattr(backends().get("cuda"), "device_count", None)
        getattr(count, "cache_clear", bool)()  # up to torch 2.3


def _of_each_device(function: str) -> list[Any]:
    """Asking a device that isn't in use would start it."""
    return [
        getattr(module, function)(index)
        for module in started().values()
        if hasattr(module, function)
        for index in _in_use(module)
    ]


def _in_use(module: Any) -> list[int]:
    reserved = filter(module.memory_reserved, range(module.device_count()))
    return [*reserved] or [module.current_device()]


def _is_started(name: str, module: Any) -> bool:
    if hasattr(module, "is_initialized"):
        return bool(module.is_initialized())
    built = getattr(sys.modules["torch"].backends, name, None)  # MPS has no word for it
    return bool(
        built and built.is_built() and built.is_available() and module.current_allocated_memory()
    )
