"""One Python function as the only case. `save` puts it in a folder, and a worker loads it."""

import json
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import (
    AsyncGeneratorType,
    CoroutineType,
    FunctionType,
    GeneratorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import cloudpickle

from ...protocol.cases import Benchmark
from ...protocol.channel import Failed
from .. import torch_pickling
from ..inputs import Inputs
from ..patches import Patch, imported_later
from . import BaseAdapter, OpenCase, event_loop, timed_benchmark

FUNCTION, ABOUT, STATE = "function.pickle", "about.json", "state.pickle"
CACHED: Any = type(lru_cache(int))
WARMUP_SECONDS = 0.05
SETTLING_CALLS = 5
"""TorchScript watches one call and optimizes in the next, for forward and for backward."""


def save(function: Callable[[], object], name: str, folder: Path, patches: list[Patch]) -> None:
    """With all that it refers to: closures, globals, and the object of a bound method."""
    torch: Any = sys.modules.get("torch")
    modules = {patch.module for patch in patches} | ({"torch"} if torch else set())

    functions: list[FunctionType] = []
    new = {id(patch.value) for patch in patches}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, ModuleType):
                modules.add(thing.__name__)
                if type(thing) is not ModuleType and sys.modules.get(thing.__name__) is thing:
                    return import_module, (thing.__name__,)  # such as torch.backends.cudnn
            elif isinstance(thing, CACHED) and (thing.__module__ == "__main__" or id(thing) in new):
                return _cached, (thing.__wrapped__, thing.cache_parameters())
            elif isinstance(thing, type | FunctionType):
                modules.add(thing.__module__)
                functions.extend([thing] if isinstance(thing, FunctionType) else ())
            reduced = torch_pickling.reduce(thing) if torch else None
            return reduced or super().reducer_override(thing)

    folder.mkdir(exist_ok=True)
    with (folder / FUNCTION).open("wb") as file:
        if torch:  # pickle alone would give each view of a tensor a copy of its own
            as_module = SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
            torch.save((function, patches), file, as_module, pickle.HIGHEST_PROTOCOL)
            (folder / STATE).write_bytes(pickle.dumps(torch_pickling.capture_settings()))
        else:
            Pickler(file).dump((function, patches))
    modules = (modules | imported_later(functions, modules)) - {"__main__"}
    if any(str(module).startswith("torch.optim") for module in modules):
        modules.add("torch._dynamo")  # a step would import it in each worker, for seconds
    imported = [module for module in list(sys.modules) if module in modules]
    about = {"name": name, "modules": imported, "folder": str(Path.cwd())}
    (folder / ABOUT).write_text(json.dumps(about))


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def benchmark(name: str) -> Benchmark:
    return timed_benchmark(name) | {"warmup_time": WARMUP_SECONDS}


class Adapter(BaseAdapter):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._about = json.loads(Path(path, ABOUT).read_text())
        self._function: Callable[[], object] | None = None
        os.chdir(self._about["folder"])

    def preload(self) -> None:
        # The function itself is loaded after the fork: its tensors may start threads or a GPU.
        for module in self._about["modules"]:
            with suppress(Exception):  # `load` meets the same error, if the module is needed
                import_module(module)

    def discover(self) -> list[Benchmark]:
        return [benchmark(self._about["name"])]

    def load(self, name: str) -> None:
        os.chdir(self._about["folder"])
        with Path(self.path, FUNCTION).open("rb") as file:
            if (state := Path(self.path, STATE)).exists():
                torch = import_module("torch")
                self._function, patches = torch.load(file, weights_only=False, pickle_module=pickle)
                torch_pickling.restore_settings(pickle.loads(state.read_bytes()))
            else:
                self._function, patches = pickle.load(file)
        for patch in patches:
            patch.apply()

    def open(self, name: str, params: list[str]) -> OpenCase:
        if self._function is None:
            self.load(name)
        assert self._function is not None
        os.chdir(self._about["folder"])
        function = self._function
        inputs = Inputs(function)
        returned = function()  # it may compile, or start a device
        if isinstance(returned, CoroutineType):
            (run := event_loop().run_until_complete)(returned)
            function = partial(lambda made: run(made()), function)
        elif isinstance(returned, GeneratorType | AsyncGeneratorType):
            raise Failed(
                f"it returns the {type(returned).__name__} {returned.__name__}, whose body has not "
                "run. Wrap that in `list(...)`"
            )
        del returned
        for _ in range(SETTLING_CALLS if torch_pickling.has_loaded_script else 0):
            function()
        return OpenCase(function, first_inputs=inputs, warmup_seconds=WARMUP_SECONDS)
