"""A model with its inputs, as a suite describes it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from ..protocol.channel import Failed


@dataclass(frozen=True)
class Workload:
    """Built on the CPU in fp32; the harness moves and casts it."""

    model: Callable[..., Any]
    """An `nn.Module` or a plain function."""

    inputs: Any
    """A tuple of positional arguments, a dict of keyword arguments, or the only argument."""

    _: KW_ONLY

    kwargs: Mapping[str, Any] | None = None
    """Keyword arguments to go with positional `inputs`."""

    loss: Callable[..., torch.Tensor] | None = None
    """`loss(output, target)`, or `loss(output)` if there is no target.

    The default is the squared error against fixed random tensors.
    """

    target: Any = None

    optimizer: Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer] | str | None = None
    """One of OPTIMIZERS, or a function of the parameters. The default is SGD with momentum."""

    batch: int | None = None
    """How many samples the inputs hold, for throughput."""

    script: bool = False
    """Whether the executor-fuser modes script the model. Otherwise they trace it."""

    vendor_library: bool = True
    """False switches cuDNN and oneDNN off for as long as the case runs."""

    channels_last: bool = False
    """Whether weights and inputs of four dimensions get that memory format."""

    loader: Any = None
    """Has a length, and yields (inputs, target) shaped like those here, as a DataLoader does.

    A training step then stands for one pass over it, with a step a batch.
    """


Builder = Callable[..., Workload | tuple[Any, Any]]
"""May take the size, `small` or `full`, and `batch`. A pair is a model and its inputs."""


def takes_size(build: Builder) -> bool:
    return _size_parameter(build) is not None


def _size_parameter(build: Builder) -> str | None:
    """`size`, unless it needs an argument by another name, which nothing else would fill."""
    parameters = inspect.signature(build).parameters
    needed = [
        name
        for name, p in parameters.items()
        if p.default is p.empty and (name == "size" or p.kind < p.VAR_POSITIONAL)
    ]
    if "size" not in needed and (others := [name for name in needed if name != "batch"]):
        return others[0]
    is_bound = isinstance(build, functools.partial) and "size" in build.keywords
    return "size" if "size" in parameters and not is_bound else None


def workload_from(build: Builder, size: str, **options: int) -> Workload:
    call = inspect.signature(build).bind_partial()
    call.arguments.update(options)
    if name := _size_parameter(build):
        call.arguments[name] = size
    if any(p.kind is p.POSITIONAL_ONLY for p in call.signature.parameters.values()):
        call.apply_defaults()
    built: object = build(*call.args, **call.kwargs)
    if isinstance(built, tuple) and len(built) == 2 and callable(built[0]):
        built = Workload(*built)
    if not isinstance(built, Workload):
        raise Failed(
            f"the model's function returned a {type(built).__name__}; it must return "
            "(model, inputs) or a Workload, with several inputs in a tuple or a dict"
        )
    return built
