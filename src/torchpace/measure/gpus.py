"""What NVML says about the GPUs."""

from typing import Any

import pynvml


def gpu_facts() -> dict[str, Any]:
    """The NVIDIA driver's version and each GPU's name, in nvidia-smi's order."""
    try:
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            names = [pynvml.nvmlDeviceGetName(handle) for handle in handles]
            return {"driver": pynvml.nvmlSystemGetDriverVersion(), "gpus": names}
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return {"driver": None, "gpus": []}
