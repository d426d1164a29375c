"""A workload with the settings applied to it, and placed on a device, in a precision."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ...protocol import env_vars
from ...protocol.channel import Failed, Skipped
from ..workload import Builder, Workload, workload_from
from .devices import Device, Precision
from .trees import map_tensors, tensors_in

Forward = Callable[[], Any]
"""Runs the model on its inputs."""


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        # So that they are moved, cast, trained and put in eval mode with it.
        self.uses = nn.ModuleList(
            dict.fromkeys(h for h in _held_by(function) if isinstance(h, nn.Module))
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _held_by(thing: object, depth: int = 0) -> Iterator[nn.Module | Tensor]:
    """The modules and tensors that a method is bound to, or that a function has captured."""
    held: list[object] = []
    if isinstance(thing, nn.Module | Tensor):
        yield thing
    elif inspect.ismethod(thing):
        held = [thing.__self__]
    elif isinstance(thing, functools.partial):
        held = [thing.func, *thing.args, *thing.keywords.values()]
    elif inspect.isfunction(thing):
        seen = inspect.getclosurevars(thing)
        held = [*seen.nonlocals.values(), *seen.globals.values(), *(thing.__defaults__ or ())]
    elif isinstance(thing, list | tuple | dict):
        held = list(thing.values() if isinstance(thing, dict) else thing)
    elif depth <= 1 and not (inspect.ismodule(thing) or inspect.isclass(thing)):
        held = list(getattr(thing, "__dict__", {}).values())  # such as a pipeline
    for one in held if depth < 3 else []:
        yield from _held_by(one, depth + 1)


def _move(held: nn.Module | Tensor, device: torch.device) -> None:
    """In place, as the function that has captured it goes on using the same object."""
    if isinstance(held, nn.Module):
        held.to(device)
    else:
        held.data = held.data.to(device)


class PlacedWorkload:
    def __init__(self, workload: Workload, device: Device, precision: Precision) -> None:
        self.workload = workload
        self.device = device
        self.precision = precision
        model = workload.model
        self.model = model if isinstance(model, nn.Module) else _Function(model)
        self.model.to(device.target)
        if precision.weights is not torch.float32:
            self.model.to(precision.weights)
            if isinstance(workload.loss, nn.CrossEntropyLoss | nn.NLLLoss):
                workload.loss.to(precision.weights)  # they refuse class weights of another type
        if device.target.type != "cpu":
            for held in (*_held_by(model), *_held_by(workload.loss)):
                _move(held, device.target)
        if workload.channels_last:
            for parameter in self.model.parameters():
                parameter.data = self._laid_out(parameter.data)

        given = workload.inputs, workload.kwargs or {}, workload.target
        inputs, keywords, self.target = map_tensors(self._place, given)
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        if isinstance(inputs, Mapping):
            self.kwargs = dict(inputs)
        else:
            self.args = inputs if type(inputs) is tuple else (inputs,)
        self.kwargs.update(keywords)

        if any(isinstance(p, nn.UninitializedParameter) for p in self.model.parameters()):
            with torch.no_grad():
                self.bind(self.model)()  # lazy modules take their shapes from a first call
        self.use(self.model)
        self._fed = tensors_in((inputs, self.target))
        self._noise: list[Tensor] = []

    def use(self, model: nn.Module) -> None:
        self.model = model
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        given = tensors_in((self.args, self.kwargs))
        self.leaves = [*self.parameters, *(tensor for tensor in given if tensor.requires_grad)]

    def batches(self) -> Iterator[None]:
        """Put each of the loader's batches in place of the inputs and target, or else keep them."""
        if self.workload.loader is None:
            yield
            return
        for batch in self.workload.loader:
            fresh = tensors_in(batch)
            if [t.shape for t in fresh] != [t.shape for t in self._fed]:
                raise Failed(
                    "a batch of the loader isn't shaped like (inputs, target); "
                    "`drop_last=True` leaves out a short last one"
                )
            with torch.no_grad():
                for place, tensor in zip(self._fed, fresh, strict=True):
                    place.copy_(tensor, non_blocking=True)
            yield

    def bind(self, model: Callable[..., Any]) -> Forward:
        args, kwargs = self.args, self.kwargs
        return lambda: model(*args, **kwargs)

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision.autocast is None:
            return nullcontext()
        # The cache would hand a trace its cast weights as constants.
        return torch.autocast(self.device.target.type, self.precision.autocast, cache_enabled=False)

    def noise_like(self, outputs: list[Tensor]) -> list[Tensor]:
        """Fixed random tensors: the gradient for `backward` and the default loss's target."""
        if [t.shape for t in self._noise] != [t.shape for t in outputs]:
            generator = torch.Generator().manual_seed(1)
            self._noise = [
                torch.randn(t.shape, generator=generator).to(t).detach() for t in outputs
            ]
        return self._noise

    def _laid_out(self, tensor: Tensor) -> Tensor:
        wanted = self.workload.channels_last and tensor.dim() == 4
        return tensor.to(memory_format=torch.channels_last) if wanted else tensor

    def _place(self, tensor: Tensor) -> Tensor:
        dtype = self.precision.weights if tensor.dtype is torch.float32 else tensor.dtype
        moved = self._laid_out(tensor.to(self.device.target, dtype))
        if moved is tensor and tensor.is_leaf:  # the model may hold it too
            return tensor
        return moved.detach().requires_grad_(tensor.requires_grad)


def tuned_workload(build: Builder, size: str, batch_dim: int) -> Workload:
    """With the settings `optimizer`, `batch_size` and `channels_last`."""
    batch = int(os.environ.get(env_vars.BATCH_SIZE, "0"))
    if batch and "batch" in inspect.signature(build).parameters:
        workload = workload_from(build, size, batch=batch)
    else:
        workload = workload_from(build, size)
        workload = with_batch(workload, batch, batch_dim) if batch else workload
    # An optimizer that was chosen by name is what its case is about.
    if not isinstance(workload.optimizer, str) and (name := os.environ.get(env_vars.OPTIMIZER)):
        workload = replace(workload, optimizer=name)
    if os.environ.get(env_vars.CHANNELS_LAST):
        workload = replace(workload, channels_last=True)
    return workload


def with_batch(workload: Workload, batch: int, dim: int) -> Workload:
    """Repeats or drops samples, but only where there is no doubt about what a sample is."""
    given = workload.inputs, workload.kwargs, workload.target
    tensors = tensors_in(given)
    sizes = {tensor.shape[dim] if tensor.dim() > dim else 0 for tensor in tensors}
    if workload.batch is None or sizes != {workload.batch} or workload.loader is not None:
        raise Skipped(
            f"`batch_size` is set, but this workload's tensors don't all have its `batch` as "
            f"dimension {dim}, or a loader makes them; let its function take `batch`"
        )
    rows = torch.arange(batch) % workload.batch
    inputs, kwargs, target = map_tensors(
        lambda t: t.detach().index_select(dim, rows).requires_grad_(t.requires_grad), given
    )
    return replace(workload, inputs=inputs, kwargs=kwargs, target=target, batch=batch)
