"""Carrying what was changed in imported modules, as at a prompt, into a worker."""

import functools
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from .._util.text import digest
from ..protocol.frames import is_users

Fingerprints = dict[str, dict[str, str]]
"""By module, and by the name of an attribute, such as `SIZE` or `Net.forward`."""
_PLAIN = (bool, int, float, str, type(None))


class Patch(NamedTuple):
    module: str
    name: str
    value: Any

    def apply(self) -> None:
        owner, _, name = self.name.rpartition(".")
        holder = import_module(self.module)
        with suppress(AttributeError, TypeError):  # no patch, such as a member of an Enum
            setattr(attrgetter(owner)(holder) if owner else holder, name, self.value)


def fingerprints() -> Fingerprints:
    return {
        module: {name: _fingerprint(value, _is_own(module)) for name, value in _attributes(module)}
        for module in list(sys.modules)
    }


def patches_for(imported: Mapping[str, Mapping[str, str]]) -> Iterator[Patch]:
    """What this process has in place of another's `fingerprints`."""
    for module, theirs in imported.items():
        is_own = _is_own(module)
        for name, value in _attributes(module):
            if theirs.get(name) == _fingerprint(value, is_own):
                continue
            if _is_made_by_the_user(value):
                yield Patch(module, name, _as_itself(value))
            elif is_own and (callable(value) or _pickled(value, cloudpickle)):
                yield Patch(module, name, value)
            # A library changes itself too, as when it is set up. Most of that can't be sent.
            elif name in theirs and module.partition(".")[0] not in sys.stdlib_module_names:
                is_setting = type(value) in _PLAIN and name.rpartition(".")[2][0] != "_"
                if is_setting or (callable(value) and _pickled(value, pickle)):
                    yield Patch(module, name, value)


def _attributes(name: str) -> Iterator[tuple[str, Any]]:
    """Of a module, of its classes, and of torch's modules of settings."""
    module = sys.modules.get(name)
    if name.partition(".")[0] in ("__main__", "__mp_main__", "sys", "torchpace"):
        return
    own = dict(vars(module)) if issubclass(type(module), ModuleType) else {}
    if type(module).__module__ == "torch.utils._config_module":
        own = {key: getattr(module, key) for key in own.get("_config", ()) if key[0] != "_"}
    for key, value in own.items():
        if not (key.startswith("__") or issubclass(type(value), ModuleType)):
            yield key, value
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            inner = list(vars(value).items())
            yield from ((f"{key}.{n}", v) for n, v in inner if n[0] != "_" or _is_code(v))


def _is_code(value: Any) -> bool:
    return type(value) in (FunctionType, staticmethod, classmethod, functools.partial)


@functools.cache
def _is_own(module: str) -> bool:
    path = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "<none>")
    return module == "__main__" or (is_users(path) and "-packages/" not in path)


def _is_made_by_the_user(value: Any) -> bool:
    if type(value) in (staticmethod, classmethod, functools.partial):
        return type(value) is functools.partial or _is_made_by_the_user(value.__func__)
    if type(value) is FunctionType:
        return _is_own(value.__globals__.get("__name__", ""))
    module = vars(value if issubclass(type(value), type) else type(value)).get("__module__", "")
    return callable(value) and (module == "unittest.mock" or _is_own(str(module)))


def _fingerprint(value: Any, by_content: bool) -> str:
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return _fingerprint(value.__func__, by_content)
    if kind is FunctionType:
        return f"{value.__code__.co_filename}:{value.__code__.co_firstlineno} {value.__qualname__}"
    if issubclass(kind, type) or kind is type(len):
        return f"{value.__module__}.{value.__qualname__}"
    content = _pickled(value, cloudpickle) if by_content or kind in _PLAIN else None
    return digest(content) if content else kind.__name__


def _pickled(value: Any, pickler: Any) -> bytes | None:
    with suppress(Exception):  # an object's own __reduce__ may raise anything
        return bytes(pickler.dumps(value))
    return None


def _as_itself(value: Any) -> Any:
    """A wrapper that has taken a function's name would be sent by that name, and so not at all."""
    if type(value) is not FunctionType or not hasattr(value, "__wrapped__"):
        return value
    code, defaults = value.__code__, value.__defaults__
    copy = FunctionType(code, value.__globals__, None, defaults, value.__closure__)
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy
