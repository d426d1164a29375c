"""How much memory there is: the host's, or a container's if that is less."""

from typing import NamedTuple

import psutil

from .._util.limits import memory_limits


class Memory(NamedTuple):
    available: int
    total: int


def system_memory() -> Memory:
    host = psutil.virtual_memory()
    available, total = zip((host.available, host.total), *memory_limits(), strict=True)
    return Memory(max(0, min(available)), min(total))
