"""Arguments of operators. They don't come from torch's generators, which may change."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

Shape = tuple[int, ...]

POOL = 2**20
STRIDE = 100_003
"""Into the pool, from one argument to the next."""
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Form:
    """What a case asks of its arguments."""

    dtype: torch.dtype
    inputs: str
    device: str
    with_gradients: bool


@dataclass(frozen=True)
class BySize:
    small: Any
    large: Any

    def make(self, form: Form, position: int) -> Any:
        return self.small if form.inputs == "small" else self.large


@dataclass(frozen=True)
class OfForm:
    name: str

    def make(self, form: Form, position: int) -> Any:
        return getattr(form, self.name)


@dataclass(frozen=True)
class Input:
    small: Shape
    large: Shape
    values: Callable[[Tensor], Tensor] = lambda uniform: 4 * uniform - 2
    """From numbers between 0 and 1."""
    dtype: torch.dtype | None = None
    """By default the case's. An integer type then gets ten times the values."""
    differentiable: bool = True

    def make(self, form: Form, position: int) -> Tensor:
        dtype = self.dtype or form.dtype
        tensor = _values(self, form.inputs == "small", position, dtype).to(form.device, copy=True)
        if form.inputs == "strided" and tensor.dim() and self.dtype is None:
            tensor = torch.stack([tensor, tensor], -1)[..., 0]
        if form.inputs == "channels_last" and tensor.dim() in CHANNELS_LAST:
            tensor = tensor.contiguous(memory_format=CHANNELS_LAST[tensor.dim()])
        wanted = form.with_gradients and self.differentiable and dtype.is_floating_point
        return tensor.requires_grad_(wanted)

    def of(self, values: Callable[[Tensor], Tensor]) -> "Input":
        return replace(self, values=values)

    def between(self, low: float, high: float) -> "Input":
        return self.of(lambda uniform: low + (high - low) * uniform)

    def indexes(self, small: int, large: int) -> "Input":
        """Below these bounds."""

        def values(uniform: Tensor) -> Tensor:
            return uniform * (small if uniform.shape == self.small else large)

        return replace(self, values=values, dtype=torch.int64)

    @property
    def mask(self) -> "Input":
        return replace(self, values=lambda uniform: uniform < 0.5, dtype=torch.bool)

    @property
    def constant(self) -> "Input":
        return replace(self, differentiable=False)


def made(argument: Any, form: Form, position: int) -> Any:
    if isinstance(argument, list):
        return [made(one, form, position + at) for at, one in enumerate(argument)]
    is_recipe = isinstance(argument, Input | BySize | OfForm)
    return argument.make(form, position) if is_recipe else argument


@functools.cache
def _pool() -> Tensor:
    whole = torch.frombuffer(bytearray(random.Random(0).randbytes(4 * POOL)), dtype=torch.int32)
    return (whole.double() + 2**31 + 0.5) / 2**32


@functools.lru_cache(64)
def _values(recipe: Input, small: bool, position: int, dtype: torch.dtype) -> Tensor:
    shape, start = recipe.small if small else recipe.large, position % 5 * STRIDE
    values = recipe.values(_pool()[start : start + math.prod(shape)].view(shape))
    scaled = recipe.dtype is None and not dtype.is_floating_point
    return (values * 10 if scaled else values).to(dtype).contiguous()


DTYPE, DEVICE = OfForm("dtype"), OfForm("device")
SIDE = BySize(16, 384)
SHAPE = BySize((16, 16), (384, 384))
X = Input((16, 16), (384, 384))
POSITIVE, UNIT = X.between(0.5, 4), X.between(0.05, 0.95)
VECTOR = Input((16,), (384,))
FLAT = Input((256,), (65536,))
ROWS = VECTOR.indexes(16, 384)
SEQUENCES = Input((1, 8, 16), (4, 32, 512))
IMAGES = Input((1, 8, 8, 8), (2, 32, 32, 32))
VOLUMES = Input((1, 8, 4, 4, 4), (1, 32, 12, 12, 12))
CHANNELS = Input((8,), (32,))
