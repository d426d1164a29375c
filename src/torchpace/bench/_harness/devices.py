"""Where a case runs, how to wait for it, and how to read its memory."""

import os
from collections.abc import Callable

import torch

from . import trace


class Device:
    """The CPU, which has finished its work when a call returns."""

    target = torch.device("cpu")

    def why_unavailable(self) -> str | None:
        return None

    def activate(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def release(self) -> None:
        pass

    def random_state(self) -> torch.Tensor:
        return torch.get_rng_state()

    def peak_bytes(self, prepare: Callable[[], object], call: Callable[[], object]) -> int:
        return trace.peak_cpu_bytes(prepare, call)


class Cuda(Device):
    def __init__(self, index: int) -> None:
        self.target = torch.device("cuda", index)

    def why_unavailable(self) -> str | None:
        if torch.version.cuda is None and getattr(torch.version, "hip", None) is None:
            return "this torch is a CPU-only build; the `index` setting chooses another"
        if not torch.cuda.is_available():
            return "no CUDA device: torch finds no GPU with a driver that it can use"
        count = torch.cuda.device_count()
        if self.target.index >= count:
            return f"GPU {self.target.index} was chosen, but the GPUs are 0 to {count - 1}"
        return None

    def activate(self) -> None:
        torch.cuda.set_device(self.target)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.target)

    def release(self) -> None:
        torch.cuda.empty_cache()

    def random_state(self) -> torch.Tensor:
        return torch.cat([torch.get_rng_state(), torch.cuda.get_rng_state(self.target)])

    def peak_bytes(self, prepare: Callable[[], object], call: Callable[[], object]) -> int:
        prepare()
        torch.cuda.reset_peak_memory_stats(self.target)
        before = torch.cuda.memory_allocated(self.target)
        call()
        return torch.cuda.max_memory_allocated(self.target) - before


DEVICE_TABLE: dict[str, Callable[[], Device]] = {
    "cpu": Device,
    "cuda": lambda: Cuda(int(os.environ.get("TORCHPACE_GPU", "0"))),
}


def device_named(name: str) -> Device:
    """`cuda` is the GPU of the `gpu` setting, and `cuda:1` that one whatever the setting."""
    kind, _, index = name.partition(":")
    return Cuda(int(index)) if index else DEVICE_TABLE[kind]()
