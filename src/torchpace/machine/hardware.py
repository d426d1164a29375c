"""The hardware that a result was measured on, which can change under one machine name."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from .._util.limits import memory_limits
from .gpus import gpu_facts

CPU_INFO = Path("/proc/cpuinfo")

Machine = dict[str, Any]
"""What describes a machine in stored results. Its name is under `machine`."""


class Memory(NamedTuple):
    available: int
    total: int


def system_memory() -> Memory:
    """The host's, or a container's if that is less."""
    host = psutil.virtual_memory()
    available, total = zip((host.available, host.total), *memory_limits(), strict=True)
    return Memory(max(0, min(available)), min(total))


@functools.cache
def cpu_model() -> str | None:
    """By its numbers, as a cloud gives several generations one name, such as "AMD EPYC"."""
    first = CPU_INFO.read_text().partition("\n\n")[0] if CPU_INFO.exists() else ""
    pattern = r"^(?:vendor_id|cpu family|model|CPU implementer|CPU part)\s*: (\S+)$"
    return "-".join(re.findall(pattern, first, re.MULTILINE)) or None


def hardware_facts() -> dict[str, Any]:
    return {"cpu_model": cpu_model(), **gpu_facts()}
