"""List torch's public operators that the sweep has no case for."""

import inspect
import pkgutil
import textwrap
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch

MODULES = ["nn.functional", "nn.init", "linalg", "fft", "special"]


def families() -> list[Any]:
    sweep = import_module("benchmarks.sweep")
    for module in pkgutil.iter_modules(sweep.__path__, f"{sweep.__name__}."):
        import_module(module.name)
    return list(import_module("benchmarks.sweep._family")._Family.__subclasses__())


def uncovered() -> dict[str, list[str]]:
    """By module. A name that is covered in another module counts, and so does its in-place form."""
    path_of = import_module("benchmarks.sweep._family").path_of
    paths = (path_of(name) for family in families() for name in family.operators)
    covered = {path.rpartition(".")[2].rstrip("_") for path in paths}
    modules = {"torch": torch} | {f"torch.{name}": attrgetter(name)(torch) for name in MODULES}
    return {
        title: [name for name in _operators(module) if name.rstrip("_") not in covered]
        for title, module in modules.items()
    }


def _operators(module: Any) -> list[str]:
    """Views compute nothing, and are left out."""
    found = []
    for name in dir(module):
        if name.startswith("_") or not inspect.isroutine(function := getattr(module, name)):
            continue
        if module is not torch:
            found += [name] * str(function.__module__).startswith("torch")
        elif function.__doc__ and hasattr(torch.ops.aten, name):
            packet = getattr(torch.ops.aten, name)
            is_view = any(getattr(packet, overload).is_view for overload in packet.overloads())
            found += [name] * (not is_view)
    return found


def main() -> None:
    for title, names in uncovered().items():
        print(f"{title}: {len(names)}", *textwrap.wrap(" ".join(names), 98), sep="\n  ")
