"""What the head of a script takes, and how much of that goes into importing installed packages."""

import builtins
import gc
import json
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .._util.text import digest
from ..protocol import env_vars
from ..protocol.commands import Head
from . import memory, scheduler

_LIBRARY = sysconfig.get_path("stdlib")


class HeadTimer:
    """Is made before the script starts, and stands in for `__import__` until `stop`."""

    def __init__(self, began: float) -> None:
        """The thread's CPU time since `began` is torchpace's."""
        ours = time.thread_time() - began
        self._start = [clock + ours for clock in json.loads(os.environ.pop(env_vars.STARTED))]
        self._in_packages = 0.0
        self._usual, builtins.__import__ = builtins.__import__, self._import

    @contextmanager
    def importing(self) -> Iterator[None]:
        """The block counts for packages, unless it fails or loads a module of the project."""
        known, earlier, start = set(sys.modules), self._in_packages, scheduler.clocks()[0]
        yield
        if all(map(_is_installed, _files_of(sys.modules.keys() - known))):
            self._in_packages = earlier + scheduler.clocks()[0] - start

    def stop(self) -> Head:
        if builtins.__import__ == self._import:
            builtins.__import__ = self._usual
        seconds, cpu = (b - a for a, b in zip(self._start, scheduler.clocks(), strict=True))
        files = sorted(filter(_is_installed, _files_of([*sys.modules])))
        # Those that torchpace sets name each side's own folders.
        variables = sorted(one for one in os.environ.items() if "torchpace" not in str(one).lower())
        checksum = digest(ascii(([*map(_stamp, files)], variables, sys.flags, sys.version)))
        sizes = memory.resident_bytes(), memory.peak_bytes(), gc.get_stats()[0]["collections"]
        code = re.findall(rb"(?m)^(\S+) r-xp ", Path("/proc/self/maps").read_bytes())
        return Head(
            checksum, digest(b" ".join(code)), seconds, seconds - self._in_packages, cpu, *sizes
        )

    def _import(self, name: str, globals: Any = None, *args: Any, **options: Any) -> Any:
        if not globals or _is_installed(str(globals.get("__file__"))):
            return self._usual(name, globals, *args, **options)
        with self.importing():
            return self._usual(name, globals, *args, **options)


def own_modules() -> list[ModuleType]:
    """The project's, in the order in which their imports ended."""
    names = (name for name in [*sys.modules] if not name.startswith("torchpace"))
    return [sys.modules[name] for name in names if not all(map(_is_installed, _files_of([name])))]


def _is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(_LIBRARY)


def _files_of(modules: Iterable[str]) -> Iterator[str]:
    """Asking a lazy module for an attribute would load it."""
    for name in modules:
        with suppress(AttributeError, KeyError):
            path = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
            yield from [path] if isinstance(path, str) and path.startswith("/") else []


def _stamp(path: str) -> object:
    with suppress(OSError):
        return path, Path(path).stat().st_mtime_ns
    return path
