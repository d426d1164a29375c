"""Carrying torch's global settings from the process that calls `compare` into a worker."""

import sys
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any

from . import accelerators

_SETTERS = {
    "get_num_threads": "set_num_threads",
    "get_default_dtype": "set_default_dtype",
    "get_default_device": "set_default_device",
    "is_grad_enabled": "set_grad_enabled",
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "backends.cuda.flash_sdp_enabled": "backends.cuda.enable_flash_sdp",
    "backends.cuda.mem_efficient_sdp_enabled": "backends.cuda.enable_mem_efficient_sdp",
    "backends.cuda.math_sdp_enabled": "backends.cuda.enable_math_sdp",
    "backends.cuda.cudnn_sdp_enabled": "backends.cuda.enable_cudnn_sdp",
}
_FLAGS = [
    *(f"cudnn.{name}" for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    *("mkldnn.enabled", "quantized.engine", "fp32_precision", "cuda.matmul.fp32_precision"),
]
_MISSING = (AttributeError, RuntimeError, TypeError)
"""A release may lack a setting, or refuse to give an old one once its successor has been set."""

_contexts = ExitStack()
"""They last as long as the worker."""


def capture() -> dict[str, Any]:
    torch: Any = sys.modules["torch"]
    state: dict[str, Any] = {"inference": torch.is_inference_mode_enabled(), "autocast": {}}
    for getter in _SETTERS:
        with suppress(*_MISSING):
            state[getter] = attrgetter(getter)(torch)()
    for flag in _FLAGS:
        with suppress(*_MISSING):
            state[flag] = attrgetter(flag)(torch.backends)
    tiny = torch.tensor(1e-37, dtype=torch.float32, device="cpu")
    state["flush_denormal"] = (tiny * 1e-3).item() == 0  # which has no getter
    started = accelerators.started()
    state["devices"] = {n: m.current_device() for n, m in started.items() if n != "mps"}
    for device in ("cpu", *started):
        if (dtype := _autocast(torch, device)) is not None:
            state["autocast"][device] = dtype
    return state


def restore(state: dict[str, Any]) -> None:
    """Only what differs is set: even setting a default can change which code runs."""
    torch: Any = sys.modules["torch"]
    for getter, setter in _SETTERS.items():
        if getter in state and attrgetter(getter)(torch)() != state[getter]:
            attrgetter(setter)(torch)(state[getter])
    for flag in _FLAGS:
        if flag in state and attrgetter(flag)(torch.backends) != state[flag]:
            owner, _, name = f"backends.{flag}".rpartition(".")
            setattr(attrgetter(owner)(torch), name, state[flag])
    for name, index in state["devices"].items():
        getattr(torch, name).set_device(index)
    if state["flush_denormal"]:
        torch.set_flush_denormal(True)
    if state["inference"]:
        _contexts.enter_context(torch.inference_mode())
    for device, dtype in state["autocast"].items():
        _contexts.enter_context(torch.autocast(device, dtype))


def _autocast(torch: Any, device: str) -> Any:
    if hasattr(torch, "get_autocast_dtype"):  # since 2.4
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
