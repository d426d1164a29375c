"""What the benchmark classes share: a table of models, checked axes and a version a model."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from ..protocol.harness import BACKENDS, join_versions
from ._harness.fingerprint import fingerprint
from .case import Case
from .workload import Builder

HARNESS_VERSION = 1
"""Part of every stored version. Another value would hide all earlier results, so it stays."""


class ModelTable(ABC):
    param_names: list[str]
    params: list[list[Any]]
    """By default every model, with every value of each other axis."""
    _axes: Mapping[str, Sequence[Any]]
    """The values that there are, of each axis after the model."""

    batch_dim = 0
    """The dimension of the inputs and the target that the `batch_size` setting changes."""

    repeat = (3, 10, 5.0)
    warmup_time = 0.0  # `setup` has warmed the model up
    version: str

    @property
    @abstractmethod
    def models(self) -> Mapping[str, Builder]:
        """From a model's name to a function that returns (model, inputs) or a Workload."""

    def why_skipped(self, case: Case) -> str | None:
        """Override this to rule out cases, with a reason, before their model is built."""
        return None

    def __init_subclass__(cls) -> None:
        models: Any = cls.models
        if isinstance(models, property):
            if near := get_close_matches("models", vars(cls).keys() - {"models"}, 1, 0.8):
                raise ValueError(f"{cls.__name__} has `{near[0]}`; did you mean `models`?")
            return  # another base class
        if not (isinstance(models, Mapping) and models and all(map(callable, models.values()))):
            raise ValueError(f'{cls.__name__}.models must be like {{"name": function}}')
        if "models" in vars(cls) and "params" not in vars(cls):
            axes = getattr(cls, "params", [[], *map(list, cls._axes.values())])
            cls.params = [list(models), *axes[1:]]
        _check_params(cls, list(models))
        if "version" not in vars(cls):
            cls.version = _version(cls, models)


def _check_params(cls: type[ModelTable], models: list[str]) -> None:
    if len(cls.params) != len(cls.param_names):
        raise ValueError(f"{cls.__name__}.params needs a list each for {cls.param_names}")
    known = [models, *cls._axes.values()]
    for axis, values, valid in zip(cls.param_names, cls.params, known, strict=True):
        for value in values:
            usual = re.sub(r"(?<!cpu):\d+$", "", str(value).lower()) if axis == "device" else value
            own = axis == "size" or (axis == "ranks" and isinstance(value, int) and value > 0)
            if usual not in valid and not (own or (axis == "device" and usual in BACKENDS)):
                names = [name for name in valid if isinstance(name, str)]
                nearest = get_close_matches(str(value).lower(), names, 1)
                remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {valid}"
                raise ValueError(f"{cls.__name__}.params: unknown {axis} {value!r}; {remedy}")


def _version(cls: type[ModelTable], models: Mapping[str, Builder]) -> str:
    package = cls.__module__.split(".")[0]
    own_methods = [
        method
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name != "why_skipped" and method.__module__.split(".")[0] == package
    ]
    shared = fingerprint([HARNESS_VERSION, own_methods], package)
    return join_versions(shared, {name: fingerprint(one, package) for name, one in models.items()})
