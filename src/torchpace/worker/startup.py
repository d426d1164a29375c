"""Timing what a process does once: imports, building a model, and its first calls."""

import cProfile
import gc
import importlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any

from ..protocol.channel import Skipped
from ..protocol.frames import Part, part, short_path, users_line
from . import accelerators, layout, memory, missing, timing
from .adapters import ColdCase

NO_NEW_SHAPE = "the model takes no other shape of inputs"

_bootstrap: Any = getattr(importlib, "_bootstrap")  # noqa: B009


class ImportWatch:
    """The time that imports take. Whatever imports a module for the first time comes by here."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._own: Counter[str] = Counter()
        """By module, without the modules that it imports."""
        self._lines: dict[str, str] = {}
        self._inner: list[float] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        usual = _bootstrap._find_and_load
        _bootstrap._find_and_load = lambda name, *more: self._load(usual, name, *more)
        try:
            yield
        finally:
            _bootstrap._find_and_load = usual

    def parts(self) -> list[Part]:
        """A dependency's modules count together, and torch's by subpackage."""
        packages = {name.partition(".")[0] for name in self._own}
        own = set(filter(missing.is_the_projects, packages & sys.modules.keys()))
        parts = []
        for name, seconds in self._own.items():
            package = name.partition(".")[0]
            depth = 2 if package == "torch" else None if package in own else 1
            name = ".".join(name.split(".")[:depth])
            parts.append(part("import", name, self._lines.get(name, ""), "", seconds))
        return parts

    def _load(self, usual: Callable[..., Any], name: str, *more: Any) -> Any:
        if name in sys.modules:
            return usual(name, *more)
        self._lines[name] = users_line(sys._getframe())[0]
        self._inner.append(0.0)
        start = time.perf_counter()
        try:
            return usual(name, *more)
        finally:
            whole = time.perf_counter() - start
            self._own[name] += whole - self._inner.pop()  # type: ignore[assignment]
            if self._inner:
                self._inner[-1] += whole
            else:
                self.seconds += whole


def time_import(name: str, load: Callable[[], object], traced: bool) -> dict[str, Any]:
    watch = ImportWatch()
    with watch.watching():
        seconds = timing.time_once(load)
    return {"values": {name: seconds}, "parts": {name: watch.parts() if traced else []}}


def start_up(cold: ColdCase, traced: bool) -> dict[str, Any]:
    """If `traced`, times are too long."""
    gc.freeze()  # or some processes would go through all of torch's objects, and others not
    watch, start = ImportWatch(), time.perf_counter()
    with watch.watching():
        seconds, building = _timed(cold.build, traced)
    share = watch.seconds / (time.perf_counter() - start)
    values = {"import": seconds * share, "build": seconds * (1 - share)}
    parts = {"import": watch.parts() if traced else [], "build": building}
    gc.collect()
    layout.release_free_memory()
    values["resident_built"] = memory.anonymous(memory.resident_bytes())
    values["gpu_built"] = accelerators.allocated_bytes()
    values["first_call"], parts["first_call"] = _timed(cold.first_call, traced)
    return {"values": values, "parts": parts}


def new_shape(cold: ColdCase, traced: bool) -> dict[str, Any]:
    for _ in cold.new_shapes():
        with suppress(Exception):
            seconds, parts = _timed(cold.call, traced)
            return {"seconds": seconds, "parts": parts}
    raise Skipped(NO_NEW_SHAPE)


def _timed(call: Callable[[], None], traced: bool) -> tuple[float, list[Part]]:
    profile = cProfile.Profile()
    seconds = timing.time_once(lambda: profile.runcall(call) if traced else call())
    return seconds, _functions(profile)


def _functions(profile: cProfile.Profile) -> list[Part]:
    """Each one's own time, with that of the built-in functions that it calls."""
    parts = []
    for entry in profile.getstats():
        if isinstance(code := entry.code, CodeType):
            built_in = sum(c.inlinetime for c in entry.calls or () if isinstance(c.code, str))
            name, path = getattr(code, "co_qualname", code.co_name), short_path(code.co_filename)
            line = f"{path}:{code.co_firstlineno}"
            parts.append(part("function", name, line, path, entry.inlinetime + built_in))
    return parts
