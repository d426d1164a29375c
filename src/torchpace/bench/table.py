"""What the benchmark classes share: a table of models, checked axes, versions and the open case."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Generic, Protocol, TypeVar

from ..protocol import channel
from ..protocol.channel import Skipped
from ..protocol.harness import BACKENDS, join_versions
from ..protocol.metrics import Metric
from . import Case, compat
from ._harness.fingerprint import fingerprint
from .workload import Builder, takes_size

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

    forms: Sequence[str] = ()
    """Those of the models that are one, written in several ways. `run` ranks them together."""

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
        if "forms" in vars(cls) and (isinstance(cls.forms, str) or {*cls.forms} - {*models}):
            raise ValueError(f"{cls.__name__}.forms must be a list of some of {list(models)}")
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


def why_no_size(owner: ModelTable, case: Case) -> str | None:
    """A model that has only one size runs under the first."""
    sizes = owner.params[1 + list(owner._axes).index("size")]
    if case.size != sizes[0] and not takes_size(owner.models[case.model]):
        return "the model's function takes no size"
    return None


def _version(cls: type[ModelTable], models: Mapping[str, Builder]) -> str:
    package = cls.__module__.split(".")[0]
    own_methods = [
        method
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name != "why_skipped" and method.__module__.split(".")[0] == package
    ]
    shared = fingerprint([HARNESS_VERSION, own_methods], package)
    return join_versions(shared, {name: fingerprint(one, package) for name, one in models.items()})


class _Closeable(Protocol):
    def close(self) -> None: ...


Held = TypeVar("Held", bound=_Closeable)
Method = TypeVar("Method", bound=Callable[..., Any])


class CurrentCase(Generic[Held]):
    """The one case that a process holds.

    asv calls `setup` before every timed call, and the setup of a method gets no `self`.
    """

    owner: ModelTable
    key: Any = None
    held: Held

    def switch(
        self, key: object, why_not: Callable[[], str | None], open_case: Callable[[], Held]
    ) -> Held:
        """Open the case `key` in place of the last, unless it is open already."""
        if key != self.key:
            if reason := why_not():
                raise Skipped(reason)
            if self.key is not None:
                self.key = None
                self.held.close()
            self.held, self.key = open_case(), key
        return self.held


def announce(
    notes: list[str],
    flags: dict[str, bool],
    batch: int | None,
    build: Callable[[], dict[str, str | None]] = compat.build_facts,
    **facts: object,
) -> None:
    channel.tell(notes=notes, flags=flags, batch=batch)
    if not channel.facts_are_known:
        channel.tell(facts={**build(), **facts})


def with_attributes(
    metric: Metric | None,
    whole_axes: dict[str, int],
    for_compilers: bool,
    prepares: str | None,
    **attributes: object,
) -> Callable[[Method], Method]:
    """Those that tie an asv method to the current case. Its setup `prepares` a pass."""

    def decorate(method: Method) -> Method:
        # asv copies this into benchmarks.json, where the built-in default preset reads it.
        marker = {"whole_axes": whole_axes, "for_compilers": for_compilers, "prepares": prepares}
        vars(method).update(attributes, torchpace=marker, **{"unit": metric.unit} if metric else {})
        return method

    return decorate
