"""NVML's answers about the simulated GPU. A handle is a card's number, or a slice's UUID."""

import itertools
from types import SimpleNamespace

import pynvml
from simulated_gpu import Machine, contexts, uuid

from torchpace.machine import gpus

SLICE = "MIG-11111111-aaaa-bbbb-cccc-dddddddddddd"


def install(patch=setattr):
    machine, readings = Machine.read(), itertools.count()

    def whole(answer):
        """A slice has no sensors of its own."""
        return lambda handle, *more: _refuse() if handle == SLICE else answer(handle, *more)

    def reasons(card):
        throttled = next(readings) < machine.throttled_readings
        reason = getattr(pynvml, f"nvmlClocksEventReason{machine.throttled_by}")
        return pynvml.nvmlClocksEventReasonGpuIdle | throttled * reason

    def processes(card):
        pids = [*contexts(card), *(machine.strangers if card == 0 else ())]
        return [SimpleNamespace(pid=pid + machine.pid_offset) for pid in pids]

    cards = range(len(machine.cards))
    by_uuid = {f"GPU-{uuid(card)}": card for card in cards} | {SLICE: SLICE}
    names = dict(enumerate(machine.cards)) | {SLICE: "Sim A100 MIG 1g.10gb"}
    answers = {
        "GetCount": lambda: len(cards),
        "GetHandleByIndex": lambda index: index if index in cards else _refuse(),
        "GetHandleByUUID": lambda name: by_uuid[name] if name in by_uuid else _refuse(),
        "GetName": names.get,
        "GetUUID": {handle: name for name, handle in by_uuid.items()}.get,
        "IsMigDeviceHandle": lambda handle: handle == SLICE,
        "GetDeviceHandleFromMigDeviceHandle": lambda handle: 0,
        "GetComputeRunningProcesses": processes,
        "GetCudaComputeCapability": whole(lambda card: tuple(machine.capability)),
        "GetCurrentClocksEventReasons": whole(reasons),
        "GetClockInfo": whole(lambda card, kind: 1410 if kind == pynvml.NVML_CLOCK_SM else 1215),
        "GetTemperature": whole(lambda card, sensor: 61),
        "GetPowerUsage": whole(lambda card: 250_500),
        "GetDisplayActive": whole(lambda card: machine.display),
        "GetPersistenceMode": whole(lambda card: machine.persistent),
        "GetComputeMode": whole(
            lambda card: machine.exclusive * pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        ),
    }
    system = {
        "Init": lambda: machine.has_nvml or _refuse(),
        "SystemGetDriverVersion": lambda: machine.driver,
        "SystemGetCudaDriverVersion": lambda: machine.cuda,
    }
    for name, answer in (system | {f"Device{name}": one for name, one in answers.items()}).items():
        assert hasattr(pynvml, f"nvml{name}"), name
        patch(pynvml, f"nvml{name}", answer)
    patch(gpus, "driver", gpus.driver.__wrapped__)  # whose cache would outlast a test


def _refuse():
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
