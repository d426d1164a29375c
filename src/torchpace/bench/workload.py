"""A model with its inputs, as a suite describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Workload:
    """Built on the CPU in fp32; the harness moves and casts it."""

    model: Callable[..., Any]
    """An `nn.Module` or a plain function."""

    inputs: Any
    """A tuple of positional arguments, a dict of keyword arguments, or the only argument."""

    loss: Callable[[Any, Any], torch.Tensor] | None = None
    """`loss(output, target)`. The default is the squared error against fixed random tensors."""

    target: Any = None

    optimizer: Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer] | None = None
    """Takes the parameters. The default is SGD with momentum."""

    script: bool = False
    """Whether the executor-fuser modes script the model. Otherwise they trace it."""

    vendor_library: bool = True
    """False switches cuDNN and oneDNN off for as long as the case runs."""


Builder = Callable[[str], Workload]
"""Takes the size, `small` or `full`."""
