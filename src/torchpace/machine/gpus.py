"""What NVML says about NVIDIA's GPUs. It is only ever read. AMD's are only counted and named."""

import functools
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from ..protocol.harness import visible_gpu

POWER_CAP = "power cap"
"""The steady state of a card under full load, which measuring again doesn't end."""
THROTTLING = {
    0x04: POWER_CAP,
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "thermal slowdown",
    0x40: "thermal slowdown",
    0x80: "power brake",
}
"""NVML's reasons for a lower clock, without those for an idle GPU or a clock that was set."""
AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class GpuState:
    """None for what this card doesn't report."""

    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    temperature_c: int | None
    power_w: float | None
    throttling: list[str]
    pids: list[int]


class Card:
    """A GPU, or a MIG slice of one."""

    def __init__(self, handle: Any) -> None:
        self._own = self._whole = handle
        if _ask("IsMigDeviceHandle", handle):
            self._whole = _ask("GetDeviceHandleFromMigDeviceHandle", handle)
        self.name: str = _ask("GetName", handle) or "NVIDIA GPU"
        self.uuid: str | None = _ask("GetUUID", handle)
        self.capability: tuple[int, int] | None = _ask("GetCudaComputeCapability", self._whole)

    def state(self) -> GpuState:
        reasons = _ask("GetCurrentClocksEventReasons", self._whole)
        if reasons is None:  # before driver 535
            reasons = _ask("GetCurrentClocksThrottleReasons", self._whole)
        milliwatts = _ask("GetPowerUsage", self._whole)
        return GpuState(
            _ask("GetClockInfo", self._whole, pynvml.NVML_CLOCK_SM),
            _ask("GetClockInfo", self._whole, pynvml.NVML_CLOCK_MEM),
            _ask("GetTemperature", self._whole, pynvml.NVML_TEMPERATURE_GPU),
            milliwatts and milliwatts / 1000,
            sorted({name for bit, name in THROTTLING.items() if bit & (reasons or 0)}),
            self.pids(),
        )

    def pids(self) -> list[int]:
        """Of the processes that compute on it. In a container these may be the host's numbers."""
        return [process.pid for process in _ask("GetComputeRunningProcesses", self._own) or []]

    def setting(self, name: str) -> Any:
        """Such as `ComputeMode`."""
        return _ask(f"Get{name}", self._whole)


def cards() -> list[Card]:
    """In nvidia-smi's order."""
    count = (_ask("GetCount") or 0) if driver() else 0
    handles = (_ask("GetHandleByIndex", index) for index in range(count))
    return [Card(handle) for handle in handles if handle is not None]


def card_named(name: str | None) -> Card | None:
    """By a number or a UUID, as in CUDA_VISIBLE_DEVICES. torch gives a UUID without its prefix."""
    if not (name and driver()):
        return None
    if name.isdecimal():
        handle = _ask("GetHandleByIndex", int(name))
    else:
        handles = (_ask("GetHandleByUUID", prefix + name) for prefix in ("", "GPU-", "MIG-"))
        handle = next((one for one in handles if one is not None), None)
    if handle is None:  # the start of a UUID is enough for CUDA
        return next((card for card in cards() if str(card.uuid).startswith(name)), None)
    return Card(handle)


def chosen_card(number: int) -> Card | None:
    """The one that torch calls `cuda:NUMBER`."""
    return card_named(visible_gpu(number))


@functools.cache
def driver() -> str | None:
    """Its version. Asking starts NVML, which then stays open."""
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return None


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the driver knows."""
    with suppress(pynvml.NVMLError):
        if driver():
            major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
            return major, rest // 10
    return None


def amd_gpus() -> list[str]:
    names = []
    for path in sorted(AMD_NODES.glob("*/properties")):
        with suppress(OSError):
            target = re.search(r"^gfx_target_version ([1-9]\d*)", path.read_text(), re.MULTILINE)
            if target:  # a CPU's node has 0
                major, minor, step = (int(target[1]) // 100**n % 100 for n in (2, 1, 0))
                names.append(f"AMD gfx{major}{minor}{step:x}")
    return names


def gpu_facts() -> dict[str, Any]:
    """NVIDIA's driver, and the name of each GPU."""
    return {"driver": driver(), "gpus": [card.name for card in cards()] or amd_gpus()}


def _ask(name: str, *arguments: Any) -> Any:
    """Cards, drivers and containers each refuse some questions."""
    with suppress(pynvml.NVMLError, AttributeError):
        return getattr(pynvml, f"nvmlDevice{name}")(*arguments)
    return None
