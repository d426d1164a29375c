"""The accelerators that torch has started in this process. Nothing here starts one."""

import sys
from typing import Any

BACKENDS = ("cuda", "xpu", "mtia", "mps")
"""torch's modules. `cuda` is ROCm's too."""


def backends() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    return {name: getattr(torch, name) for name in BACKENDS if hasattr(torch, name)}


def started() -> dict[str, Any]:
    return {name: module for name, module in backends().items() if _is_started(name, module)}


def synchronize() -> None:
    """Wait for every device that is in use. Waiting for another would take some of its memory."""
    for module in started().values():
        count = module.device_count() if hasattr(module, "memory_reserved") else 1
        if count == 1:
            module.synchronize()
        else:
            for index in filter(module.memory_reserved, range(count)):
                module.synchronize(index)


def _is_started(name: str, module: Any) -> bool:
    if name == "mps":  # which has no word for it
        built = sys.modules["torch"].backends.mps.is_built()
        return bool(built and module.current_allocated_memory())
    return bool(getattr(module, "is_initialized", bool)())
