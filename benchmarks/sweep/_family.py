"""The asv class that turns a table of operators into benchmarks."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from asv_runner.benchmarks.mark import SkipNotImplemented

from torchpace import bench

from ._inputs import CHANNELS_LAST, Form, Input, made

WIDE = ("float32", "float64")
FLOATS = (*WIDE, "bfloat16", "float16")
INTEGERS = ("int64",)
ALL = (*FLOATS, *INTEGERS)
INPUTS = ["small", "large", "strided", "channels_last"]
HOMES = {"functional": "nn.functional", "init": "nn.init"}
NO_KERNEL = re.compile(
    r"not (yet )?(implemented|supported)|unsupported|(doesn't|does not) support|only supports?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Call:
    types: tuple[str, ...]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


def calls(
    names: str, types: tuple[str, ...], /, *arguments: Any, **keywords: Any
) -> dict[str, Call]:
    """Operators that take the same arguments. A name is a path in torch, such as `special.erfcx`.

    `special: a b` is short for `special.a special.b`. What follows a slash tells two rows apart.
    """
    home, _, names = names.rpartition(":")
    prefix = f"{home.strip()}." if home else ""
    return {prefix + name: Call(types, arguments, keywords) for name in names.split()}


def path_of(operator: str) -> str:
    first, *rest = operator.partition("/")[0].split(".")
    return ".".join([HOMES.get(first, first) if rest else first, *rest])


class _Family:
    operators: dict[str, Call]
    param_names = ["operator", "dtype", "inputs", "device"]
    screened = True
    warmup_time = 0.002
    timeout = 10
    version = "1"

    def __init_subclass__(cls) -> None:
        arguments = (one for call in cls.operators.values() for one in call.arguments)
        images = any(
            isinstance(one, Input) and len(one.small) in CHANNELS_LAST for one in arguments
        )
        inputs = INPUTS if images else INPUTS[:-1]
        cls.params = [list(cls.operators), list(ALL), inputs, bench.DEVICES]  # type: ignore[attr-defined]

    def time_forward(self, *params: str) -> Any:
        return self._call()

    def time_backward(self, *params: str) -> Any:
        return self._call()

    def setup(self, *params: str) -> None:
        _Family._current = self

    def _prepare(self, backward: bool, operator: str, dtype: str, inputs: str, device: str) -> None:
        call = self.operators[operator]
        if reason := _why_not(call, dtype, inputs, device):
            raise SkipNotImplemented(reason)
        try:
            function = attrgetter(path_of(operator))(torch)
        except AttributeError:
            raise SkipNotImplemented("this release lacks the operator") from None
        form = Form(getattr(torch, dtype), inputs, device, backward)
        arguments = [made(one, form, at) for at, one in enumerate(call.arguments)]
        keywords = {name: made(one, form, 4) for name, one in call.keywords.items()}
        run: Callable[[], Any] = partial(function, *arguments, **keywords)
        torch.manual_seed(0)
        try:
            if backward:
                run = _backward(run, _tensors([arguments, list(keywords.values())]))
            run()
        except (RuntimeError, TypeError) as error:
            if isinstance(error, SkipNotImplemented) or not NO_KERNEL.search(str(error)):
                raise
            raise SkipNotImplemented("this release has no kernel for that type") from None
        self._call = run if device == "cpu" else partial(_and_wait, run, device)

    _current: "_Family"
    time_forward.setup = lambda *params: _Family._current._prepare(False, *params)  # type: ignore[attr-defined]
    time_backward.setup = lambda *params: _Family._current._prepare(True, *params)  # type: ignore[attr-defined]


def _why_not(call: Call, dtype: str, inputs: str, device: str) -> str | None:
    dimensions = [len(one.small) for one in _flat(list(call.arguments)) if isinstance(one, Input)]
    if device != "cpu" and not getattr(torch, device).is_available():
        return f"no {device.upper()} device: torch finds no GPU"
    if dtype not in call.types:
        return "the operator is not meant for that type"
    if inputs == "channels_last" and not CHANNELS_LAST.keys() & dimensions:
        return "the operator takes no images"
    return "the operator takes no tensor" if inputs == "strided" and not dimensions else None


def _flat(nested: Any) -> list[Any]:
    is_nested = isinstance(nested, list | tuple)
    return [leaf for one in nested for leaf in _flat(one)] if is_nested else [nested]


def _tensors(nested: Any) -> list[torch.Tensor]:
    return [one for one in _flat(nested) if isinstance(one, torch.Tensor) and one.requires_grad]


def _backward(forward: Callable[[], Any], inputs: list[torch.Tensor]) -> Callable[[], Any]:
    outputs = [one for one in _tensors(forward()) if one.grad_fn] if inputs else []
    if not outputs:
        raise SkipNotImplemented("the operator has no gradient")
    # Of a decomposition, only the first result is sure to have a gradient that is well defined.
    gradient = torch.ones_like(outputs[0])
    options = {"retain_graph": True, "allow_unused": True}
    return partial(torch.autograd.grad, outputs[0], inputs, gradient, **options)


def _and_wait(run: Callable[[], Any], device: str) -> Any:
    result = run()
    getattr(torch, device).synchronize()
    return result
