"""The harness: everything that runs inside the environment under test.

It imports only the standard library, asv_runner and torch, and supports Python 3.10+ and
torch 2.0+. The names in `__all__` are public; the modules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .case import DEVICES, SIZES, Case
    from .modes import MODES
    from .optimizers import OPTIMIZERS
    from .parallel import ParallelBenchmark
    from .precisions import PRECISIONS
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
    "MODES": "modes",
    "PRECISIONS": "precisions",
    "OPTIMIZERS": "optimizers",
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
