"""The accelerators that a case can name. Each is a row here, and has no code of its own."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Backend:
    visible: str | None
    """The variable that lists the devices which a process may use. None if there is only one."""
    collectives: str | None
    """torch.distributed's backend."""


BACKENDS = {
    "cuda": Backend("CUDA_VISIBLE_DEVICES", "nccl"),  # ROCm's builds go by these names too
    "xpu": Backend("ZE_AFFINITY_MASK", "xccl"),
    "mps": Backend(None, None),
}
"""By torch's name for the device type, which is also that of its module."""


def visible_gpu(number: int, count: int | None = None) -> str | None:
    """What CUDA_VISIBLE_DEVICES would call torch's `cuda:NUMBER`, among `count` GPUs."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return str(number) if count is None or number < count else None
    names = [name.strip() for name in listed.split(",")]
    return (names[number] or None) if number < len(names) and count != 0 else None


def describe_gpu(module: Any) -> dict[str, Any]:
    """The current device of one of torch's modules, as a worker tells the host of it."""
    if not hasattr(module, "get_device_properties"):
        return {"name": module.__name__.rpartition(".")[2].upper()}
    index = module.current_device()
    properties = module.get_device_properties(index)
    uuid = getattr(properties, "uuid", None)  # since torch 2.5
    return {"name": properties.name, "uuid": uuid and str(uuid), "visible_as": visible_gpu(index)}
