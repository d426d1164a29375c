"""What a command's Python does before its own code. That is little, as it counts as its time."""

import atexit
import gc
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FrameType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


_variables, _settrace = dict(os.environ), sys.settrace


def prepare() -> None:
    if "TORCHPACE_IMPORTS" in os.environ:
        from . import imports

        imports.arrange()
    allow_profilers_if_asked()
    trace_if_asked()
    autotune_afresh()
    if "TORCHPACE_LOOK" in os.environ:
        hurry_through_torch()
    seed_if_asked()
    sys.meta_path.insert(0, _Recording("torch", _record_steps))


def is_main(frame: FrameType) -> bool:
    """Whether it runs the top level of the script."""
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"


def changed_variables() -> list[tuple[str, str]]:
    """Since Python started."""
    return sorted(os.environ.items() ^ _variables.items())


def hurry_through_torch() -> None:
    """For a process that is not timed."""
    sys.meta_path[:0] = [_Hurried(name, bool) for name in ("torch", "torch._dynamo")]


def seed_if_asked() -> None:
    from . import seeds

    def at_exit() -> None:
        _write_event(f'"draws", "{seeds.draws()}"')

    if seeds.start_if_asked() and "TORCHPACE_WARM_UP" in os.environ:
        atexit.register(at_exit)


def allow_profilers_if_asked() -> None:
    if "TORCHPACE_SAMPLED" in os.environ:
        from .._util.lifetime import allow_profilers

        allow_profilers()
        os.register_at_fork(after_in_child=allow_profilers)


def trace_if_asked() -> None:
    if "TORCHPACE_TRACED" in os.environ:
        from . import tracer

        tracer.start()


def autotune_afresh() -> None:
    """Have this process choose its own kernels, not those that won a noisy race in another."""

    def turn_off(config: ModuleType) -> None:
        if hasattr(config, "autotune_local_cache"):
            setattr(config, "autotune_local_cache", False)  # noqa: B010

    sys.meta_path.insert(0, AfterImport("torch._inductor.config", turn_off))


def _record_steps(torch: ModuleType) -> None:
    from . import steps

    steps.record(torch)


def _write_event(words: str) -> None:
    if folder := os.environ.get("TORCHPACE_RUN"):
        with open(f"{folder}/events", "a") as events:  # noqa: PTH123
            events.write(f"[{os.getpid()}, 0, {words}]\n")


class AfterImport:
    """On sys.meta_path, it calls a function once a module has been imported."""

    _is_asking = False

    def __init__(self, name: str, then: "Callable[[ModuleType], object]") -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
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


class _Recording(AfterImport):
    def load(self, usual: "Callable[[ModuleType], None]", module: ModuleType) -> None:
        """The host hears of it first, and may have the next side import beside this one."""
        _write_event('"torch"')
        super().load(usual, module)


class _Hurried(AfterImport):
    def load(self, usual: "Callable[[ModuleType], None]", module: ModuleType) -> None:
        """It calls none of the project's code. A tracer and the collector would add a second."""
        tracer, collects = sys.gettrace(), gc.isenabled()
        _settrace(None)
        gc.disable()
        try:
            usual(module)
        finally:
            _settrace(tracer)
            if collects:
                gc.enable()
