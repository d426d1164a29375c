"""What a command's Python does before its own code. That is little, as it counts as its time."""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FrameType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def prepare() -> None:
    if "TORCHPACE_IMPORTS" in os.environ:
        from . import imports

        imports.arrange()
    allow_profilers_if_asked()
    trace_if_asked()
    sys.meta_path.insert(0, AfterTorch(_record_steps))


def is_main(frame: FrameType) -> bool:
    """Whether it runs the top level of the script."""
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"


def allow_profilers_if_asked() -> None:
    if "TORCHPACE_SAMPLED" in os.environ:
        from .._util.lifetime import allow_profilers

        allow_profilers()
        os.register_at_fork(after_in_child=allow_profilers)


def trace_if_asked() -> None:
    if "TORCHPACE_TRACED" in os.environ:
        from . import tracer

        tracer.start()


def _record_steps(torch: ModuleType) -> None:
    from . import steps

    steps.record(torch)


class AfterTorch:
    """On sys.meta_path, it calls a function once torch has been imported."""

    _is_asking = False

    def __init__(self, then: "Callable[[ModuleType], None]") -> None:
        self._then = then

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader and spec.has_location:
            usual = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self.load(usual, module)  # type: ignore[method-assign]
        return spec

    def load(self, usual: "Callable[[ModuleType], None]", module: ModuleType) -> None:
        usual(module)
        self._then(module)
