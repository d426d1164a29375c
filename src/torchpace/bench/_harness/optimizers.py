"""The optimizers that go by a name, such as `adamw-fused`."""

from typing import Any

import torch
from torch.nn import Parameter

from ...protocol.channel import Failed, Skipped
from ...protocol.harness import OPTIMIZERS
from .. import compat

_ALGORITHMS: dict[str, tuple[Any, dict[str, float]]] = {
    "sgd": (torch.optim.SGD, {"momentum": 0.9}),
    # The default epsilon is zero in fp16. Its value doesn't change the time.
    "adam": (torch.optim.Adam, {"eps": 1e-4}),
    "adamw": (torch.optim.AdamW, {"eps": 1e-4}),
}
_IMPLEMENTATIONS = {
    "loop": {"foreach": False},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
}


def optimizer_named(name: str, parameters: list[Parameter]) -> torch.optim.Optimizer:
    if name not in OPTIMIZERS:
        raise Failed(f"there is no optimizer {name!r}; choose from {', '.join(OPTIMIZERS)}")
    algorithm, how = name.split("-")
    if how == "fused" and (reason := compat.why_not_fused(algorithm, parameters[0].device.type)):
        raise Skipped(reason)
    make, options = _ALGORITHMS[algorithm]
    optimizer: torch.optim.Optimizer = make(parameters, lr=1e-3, **options, **_IMPLEMENTATIONS[how])
    return optimizer
