"""The interface of a mode, and what several modes need."""

import os
import shutil
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..case import Case
from .placed import Forward, PlacedWorkload
from .trees import tensors_in, with_tensors


class Mode:
    """Eager, and the interface of the other modes. One object serves one case."""

    compiles = uses_cuda_graphs = False
    takes_new_shapes = True
    why_no_memory: str | None = None
    settling_calls = 1
    """Calls that may compile or optimize in ways which `compilations` can't see."""

    def why_not(self, case: Case) -> str | None:
        return None

    def apply(self, placed: PlacedWorkload) -> Forward:
        return placed.bind(placed.model)

    def compilations(self) -> int:
        return 0

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        """Raise Failed unless the mode took effect; return what to note beside its numbers."""
        return []


class Flat(nn.Module):
    """The model as tracing and exporting need it: tensors in, a tuple of tensors out."""

    def __init__(self, placed: PlacedWorkload) -> None:
        super().__init__()
        self.model = placed.model
        self.train(placed.model.training)
        inputs, layouts = (placed.args, placed.kwargs), list[Any]()
        # In closures, as exporting takes a module's attributes for its state.
        self.tensors: Callable[[], tuple[Tensor, ...]] = lambda: tuple(tensors_in(inputs))
        self._inputs: Callable[[Any], Any] = lambda tensors: with_tensors(inputs, list(tensors))
        self._note: Callable[[Any], None] = lambda layout: layouts.append(layout)
        self._layout: Callable[[], Any] = lambda: layouts[0]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = self._inputs(tensors)
        output = self.model(*args, **kwargs)
        found = tensors_in(output)
        self._note(with_tensors(output, [t.new_empty(0).detach() for t in found]))
        return tuple(found)

    def bind(self, module: Callable[..., Any]) -> Forward:
        """`module` was made from this one, in a first call."""
        layout, tensors = self._layout(), self.tensors()
        if isinstance(layout, Tensor):
            return lambda: module(*tensors)[0]
        return lambda: with_tensors(layout, list(module(*tensors)))


def why_no_cpp_compiler() -> str | None:
    compiler = os.environ.get("CXX", "g++")
    if shutil.which(compiler):
        return None
    return f"no C++ compiler: `{compiler}` was not found; install g++ or set CXX"
