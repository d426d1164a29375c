"""The benchmark classes that suites subclass, over a private harness.

It imports only the standard library, asv_runner and torch, and supports Python 3.10+ and
torch 2.0+. The names in `__all__` are public; the modules are not.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..protocol.harness import OPTIMIZERS, SIZES

if TYPE_CHECKING:
    from ._harness.devices import PRECISIONS
    from ._harness.modes import MODES
    from .parallel import ParallelBenchmark
    from .suite import ModelBenchmark, TrainingBenchmark
    from .workload import Workload

__all__ = [
    "DEVICES",
    "MODES",
    "OPTIMIZERS",
    "PRECISIONS",
    "SIZES",
    "Case",
    "ModelBenchmark",
    "ParallelBenchmark",
    "TrainingBenchmark",
    "Workload",
]

DEVICES = ["cpu", "cuda"]

_HOMES = {
    "MODES": "_harness.modes",
    "PRECISIONS": "_harness.devices",
    "ModelBenchmark": "suite",
    "TrainingBenchmark": "suite",
    "ParallelBenchmark": "parallel",
    "Workload": "workload",
}


@dataclass(frozen=True)
class Case:
    """What one measurement is about."""

    model: str
    device: str
    mode: str
    size: str
    precision: str
    pass_name: str
    """`forward`, `backward`, `inference`, `train_step` or `loading`."""


def __getattr__(name: str) -> Any:
    # Lazy, because parts of this package also serve suites that have no torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
