"""Carrying a function from the process that calls `compare` into a worker, where it uses torch.

That takes torch's global settings, and the objects that pickling would refuse or silently drop.
"""

import inspect
import io
import pickle
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from operator import attrgetter
from types import FunctionType
from typing import Any, NamedTuple

from ..protocol.channel import Failed
from . import accelerators

_HOOKS = {
    "register_hook": "_backward_hooks",
    "register_post_accumulate_grad_hook": "_post_accumulate_grad_hooks",
}

has_loaded_script = False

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


class _Dropped(NamedTuple):
    """What pickling leaves out of a tensor."""

    is_leaf: bool
    grad: Any
    hooks: list[tuple[str, Any]]


def reduce(thing: Any) -> tuple[Any, ...] | None:
    """As `__reduce__` returns it, or None if the usual way will do."""
    torch: Any = sys.modules["torch"]
    if isinstance(thing, torch._C.ScriptFunction | torch.jit._script.ScriptModule):
        return _load_script, (thing.save_to_buffer(), isinstance(thing, torch._C.ScriptFunction))
    if isinstance(thing, FunctionType) and "/_dynamo/eval_frame" in thing.__code__.co_filename:
        context = inspect.getclosurevars(thing).nonlocals.get("self")
        if context and (original := vars(thing).get("_torchdynamo_orig_callable")):
            return _compile, (context, original)
    if isinstance(thing, torch.nn.Module) and getattr(thing, "_compiled_call_impl", None):
        make, arguments, state = thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL)[:3]  # `.compile()`
        return make, arguments, {**state, "_compiled_call_impl": thing._compiled_call_impl}
    if isinstance(thing, torch.Tensor):
        state = _Dropped(thing.is_leaf, thing.grad if thing.is_leaf else None, _hooks_of(thing))
        if not state.is_leaf or state.grad is not None or state.hooks:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "backward hook")  # that it will be dropped
                reduced = thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return *reduced, state, None, None, _finish_tensor
    return None


def _load_script(saved: bytes, is_function: bool) -> Any:
    global has_loaded_script
    has_loaded_script = True
    module = import_module("torch.jit._serialization").load(io.BytesIO(saved))
    return module.forward if is_function else module


def _compile(context: Callable[[Any], Any], function: Any) -> Any:
    return context(function)


def _hooks_of(tensor: Any) -> list[tuple[str, Any]]:
    kept = {method: getattr(tensor, name, None) or {} for method, name in _HOOKS.items()}
    return [(method, hook) for method, hooks in kept.items() for hook in hooks.values()]


def _finish_tensor(tensor: Any, state: _Dropped) -> None:
    """Without its gradient an optimizer would skip it, and without its graph so would backward."""
    if not state.is_leaf:
        tensor.register_hook(_refuse_backward)
        return
    tensor.grad = state.grad
    for method, hook in state.hooks:
        getattr(tensor, method)(hook)


def _refuse_backward(gradient: Any) -> None:
    raise Failed(
        "backward reached a tensor whose autograd graph could not be sent to the worker. Run the "
        "forward pass inside the function, or detach that tensor"
    )


def capture_settings() -> dict[str, Any]:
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


def restore_settings(state: dict[str, Any]) -> None:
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
