"""Where a case runs and in which number format, how to wait for it, and how to read its memory."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ...protocol import env_vars
from ...protocol.channel import Failed, Skipped
from ...protocol.harness import BACKENDS
from .. import compat
from ..compat import profiles

_NONE_THERE = re.compile(
    r"no NVIDIA driver|No \w+ (GPUs|devices) are available|not compiled|stub library", re.I
)
"""How torch says that there is no such hardware. Anything else is a device that it can't use."""


class Device:
    """The CPU, which has finished its work when a call returns."""

    target = torch.device("cpu")

    def why_unavailable(self) -> str | None:
        return None

    def activate(self) -> None:
        hide_gpus()

    def synchronize(self) -> None:
        pass

    def release(self) -> None:
        pass

    def random_state(self) -> torch.Tensor:
        return torch.get_rng_state()

    def peak_bytes(self, prepare: Callable[[], object], call: Callable[[], object]) -> int:
        return profiles.peak_cpu_bytes(prepare, call)


class Accelerator(Device):
    def __init__(self, kind: str, index: int) -> None:
        self.kind, self.target = kind, torch.device(kind, index)
        self._module: Any = getattr(torch, kind, None)
        self._index = (index,) if BACKENDS[kind].visible else ()
        self._synchronize: Callable[[], None] = lambda: None

    def why_unavailable(self) -> str | None:
        """Only for a device that isn't there. One that is there and can't be used fails."""
        name = self.kind.upper()
        if not compat.is_built_for(self.kind):
            build = "is a CPU-only build" if self.kind == "cuda" else f"is built without {name}"
            return f"this torch {build}; the `index` setting chooses another"
        if not self._module.is_available():
            return None if self._trouble() else f"no {name} device: torch finds no GPU"
        count = self._module.device_count() if self._index else 1
        if self.target.index >= count:
            return f"GPU {self.target.index} was chosen, but the GPUs are 0 to {count - 1}"
        return None

    def activate(self) -> None:
        if not self._module.is_available():
            raise Failed(f"there is a GPU, but this torch can't use it: {self._trouble()}")
        if self._index:
            self._function("set_device_index")()
        self._synchronize = self._function("synchronize")

    def synchronize(self) -> None:
        self._synchronize()

    def release(self) -> None:
        self._module.empty_cache()

    def random_state(self) -> torch.Tensor:
        return torch.cat([torch.get_rng_state(), self._module.get_rng_state(*self._index)])

    def peak_bytes(self, prepare: Callable[[], object], call: Callable[[], object]) -> int:
        if not hasattr(self._module, "max_memory_allocated"):
            raise Skipped(f"torch keeps no peak of the memory on {self.kind}")
        prepare()
        self._function("reset_peak_memory_stats")()
        before = self._function("memory_allocated")()
        call()
        return int(self._function("max_memory_allocated")() - before)

    def _function(self, name: str) -> Callable[[], Any]:
        return partial(compat.device_function(self.kind, name), *self._index)

    def _trouble(self) -> str | None:
        """`is_available` keeps the reason to itself, and starting the device gives it."""
        try:
            getattr(self._module, "init", int)()
        except (RuntimeError, AssertionError) as error:
            return None if _NONE_THERE.search(str(error)) else str(error)
        return None


def hide_gpus() -> None:
    """Adam, Dynamo and torch's build facts would each start CUDA, also for a case on the CPU."""
    if os.environ.get("ASV"):  # the process runs this case only, unlike pytest's
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def device_named(name: str) -> Device:
    """`cuda` is the GPU of the `gpu` setting, and `cuda:1` that one whatever the setting."""
    kind, _, index = name.partition(":")
    if kind == "cpu":
        return Device()
    return Accelerator(kind, int(index or os.environ.get(env_vars.GPU, "0")))


@dataclass(frozen=True)
class Precision:
    tolerance: float
    """How far a compiled output may lie from eager's, as a share of its norm.

    Reordered arithmetic differs by a few rounding errors, which a deep network amplifies: allow
    about 50 of them in 16 bits and TF32, and still far less than any wrong formula in fp32.
    """

    weights: torch.dtype = torch.float32
    autocast: torch.dtype | None = None
    tf32: bool = False

    @property
    def scales_loss(self) -> bool:
        return self.autocast is torch.float16

    def why_not(self, device: Device) -> str | None:
        if device.target.type == "cpu":
            if self.tf32:
                return "TF32 exists only on NVIDIA GPUs"
            return compat.why_no_fp16_autocast_on_cpu() if self.scales_loss else None
        if self.tf32 and not compat.has_tf32(device.target):
            return "this GPU has no TF32: NVIDIA's have since compute capability 8.0"
        if torch.bfloat16 in (self.weights, self.autocast) and not compat.has_bf16(device.target):
            return "bf16 needs a GPU of compute capability 8.0 or later"
        return None


PRECISION_TABLE = {
    "fp32": Precision(1e-3),
    "tf32": Precision(0.05, tf32=True),
    "bf16": Precision(0.2, weights=torch.bfloat16),
    "fp16": Precision(0.05, weights=torch.float16),
    "amp-bf16": Precision(0.2, autocast=torch.bfloat16),
    "amp-fp16": Precision(0.05, autocast=torch.float16),
}
PRECISIONS = list(PRECISION_TABLE)
