"""What pickling torch's objects would refuse, or drop without a word."""

import inspect
import io
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any

from ..protocol.outcomes import Failed

has_loaded_script = False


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
    if isinstance(thing, torch.Tensor) and (not thing.is_leaf or thing.grad is not None):
        state = [thing.grad] if thing.is_leaf else [None]
        return *thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL), state, None, None, _finish_tensor
    return None


def _load_script(saved: bytes, is_function: bool) -> Any:
    global has_loaded_script
    has_loaded_script = True
    module = import_module("torch.jit._serialization").load(io.BytesIO(saved))
    return module.forward if is_function else module


def _compile(context: Callable[[Any], Any], function: Any) -> Any:
    return context(function)


def _finish_tensor(tensor: Any, state: list[Any]) -> None:
    """Without its gradient an optimizer would skip it, and without its graph so would backward."""
    if state[0] is None:
        tensor.register_hook(_refuse_backward)
    else:
        tensor.grad = state[0]


def _refuse_backward(gradient: Any) -> None:
    raise Failed(
        "backward reached a tensor whose autograd graph could not be sent to the worker. Run the "
        "forward pass inside the function, or detach that tensor"
    )
