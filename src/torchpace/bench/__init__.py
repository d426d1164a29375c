"""The benchmark classes that suites subclass, over a private harness.

It imports only the standard library, asv_runner and torch, and supports Python 3.10+ and
torch 2.0+. The names in `__all__` are public; the modules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..protocol.harness import OPTIMIZERS

if TYPE_CHECKING:
    from ._harness.modes import MODES
    from ._harness.precisions import PRECISIONS
    from .case import DEVICES, SIZES, Case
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

_HOMES = {
    "DEVICES": "case",
    "SIZES": "case",
    "Case": "case",
    "MODES": "_harness.modes",
    "PRECISIONS": "_harness.precisions",
    "ModelBenchmark": "suite",
    "TrainingBenchmark": "suite",
    "ParallelBenchmark": "parallel",
    "Workload": "workload",
}


def __getattr__(name: str) -> Any:
    # Lazy, because parts of this package also serve suites that have no torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
