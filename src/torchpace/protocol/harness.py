"""What the host knows of the harness: the values of its axes, its accelerators, its versions."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .cases import unquoted

OPTIMIZERS = [
    f"{algorithm}-{implementation}"
    for algorithm in ("sgd", "adam", "adamw")
    for implementation in ("loop", "foreach", "fused")
]
SIZES = ["small", "full"]
PASSES = ["forward", "backward", "inference", "train_step", "loading"]
COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR")
"""The variables that say where compilers keep their work. Inductor's headers are in the last."""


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
"""By torch's name for the device type, which is also that of its module. Each accelerator is a
row here, and has no code of its own."""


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


def join_versions(shared: str, models: Mapping[str, str]) -> str:
    """asv keeps one version a benchmark. This packs one a model into it: `shared;model=hash,...`.

    A change to one model then need not end the others' series.
    """
    return f"{shared};{','.join(f'{name}={own}' for name, own in sorted(models.items()))}"


def is_current(stored: str | None, version: str | None, params: Sequence[str]) -> bool:
    """Whether a case that was measured under `stored` still stands under `version`."""
    return stored is None or case_version(stored, params) == case_version(version, params)


def case_version(version: str | None, params: Sequence[str]) -> str | None:
    """The part of a benchmark's version that concerns one case, whose model comes first."""
    if version is None or not params or (parts := _parts(version)) is None:
        return version
    shared, models = parts
    return f"{shared};{models.get(unquoted(params[0]))}"


@lru_cache(maxsize=1024)
def _parts(version: str) -> tuple[str, dict[str, str]] | None:
    match = re.fullmatch(r"([0-9a-f]{8});(.*=[0-9a-f]{8})", version)
    if not match:
        return None
    return match[1], dict(re.findall(r"(.+?)=([0-9a-f]{8})(?:,|$)", match[2]))
