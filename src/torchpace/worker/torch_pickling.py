"""What pickling torch's objects would refuse, or drop without a word."""

import inspect
import io
import pickle
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

from ..protocol.channel import Failed

_HOOKS = {
    "register_hook": "_backward_hooks",
    "register_post_accumulate_grad_hook": "_post_accumulate_grad_hooks",
}

has_loaded_script = False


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
