"""Carrying what was changed in imported modules, as at a prompt, into a worker."""

import dis
import functools
import pickle
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from .._util.text import digest
from ..protocol.frames import is_users

Fingerprints = dict[str, dict[str, str]]
"""By module, and by the name of an attribute, such as `SIZE` or `Net.forward`."""
_PLAIN = (bool, int, float, str, type(None))
_SET_UP = re.compile(
    r"(?i)init|loaded|registered|setup|done|patched|applied|pid|^autotune_local_cache$"
)
"""Names of state, not of choices. The last is turned off in every worker."""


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
    for module in list(sys.modules) if imported else ():
        theirs, is_own = imported.get(module, {}), _is_own(module)
        if is_own and module in imported:
            yield from _of_own_module(module, theirs)
        for name, value in () if is_own else _attributes(module):
            if _is_made_by_the_user(value) and (name in theirs or type(value) is FunctionType):
                yield Patch(module, name, _as_itself(value))
                continue
            differs = name in theirs and theirs[name] != _fingerprint(value, False)
            if differs and _is_a_choice(module, name, value):
                yield Patch(module, name, value)


def imported_later(functions: Iterable[FunctionType], modules: Iterable[str]) -> set[str]:
    """The modules that calling these, or the user's functions in those, may import."""
    codes = [function.__code__ for function in functions]
    found, new = set[str](), set(modules)
    while codes or new:
        found |= new
        own = (value for module in filter(_is_own, new) for _, value in _attributes(module))
        codes += [value.__code__ for value in own if type(value) is FunctionType]
        names = set()
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            for step in (one for one in dis.get_instructions(code) if one.opname == "IMPORT_NAME"):
                names |= {step.argval, *(f"{step.argval}.{name}" for name in code.co_names)}
        codes, new = [], (names & sys.modules.keys()) - found
    return found


def _of_own_module(module: str, theirs: Mapping[str, str]) -> Iterator[Patch]:
    """If it has opened what can't be sent, such as a connection, a worker has to do so again."""
    own = {n: v for n, v in _attributes(module) if theirs.get(n) != _fingerprint(v, True)}
    stuck = [n for n, v in own.items() if not (_is_code(v) or _pickled(v, cloudpickle))]
    codes = [value.__code__ for _, value in _attributes(module) if type(value) is FunctionType]
    for code in (code for code in codes if {*stuck} & {*code.co_names}):
        stuck += [one.argval for one in dis.get_instructions(code) if one.opname == "STORE_GLOBAL"]
    yield from (Patch(module, name, _as_itself(own[name])) for name in own if name not in stuck)


def _is_a_choice(module: str, name: str, value: Any) -> bool:
    """A library changes itself too, as when it is set up."""
    is_private = "._" in module and not module.endswith("config")
    if is_private or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    if type(value) not in _PLAIN:
        is_wrapper = type(value) is FunctionType and hasattr(value, "__wrapped__")
        return callable(value) and not is_wrapper and bool(_pickled(value, pickle))
    last = name.rpartition(".")[2]
    return (last[0] != "_" or last.isupper()) and not _SET_UP.search(last)


def _attributes(name: str) -> Iterator[tuple[str, Any]]:
    """Of a module, of its classes, and of torch's modules of settings."""
    module = sys.modules.get(name)
    if name.partition(".")[0] in ("__main__", "__mp_main__", "sys", "torchpace", "unittest"):
        return
    own = dict(vars(module)) if issubclass(type(module), ModuleType) else {}
    if type(module).__module__ == "torch.utils._config_module":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that one is deprecated
            own = {key: getattr(module, key) for key in own.get("_config", ()) if key[0] != "_"}
    for key, value in own.items():
        if not (key.startswith("__") or issubclass(type(value), ModuleType)):
            yield key, value
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            inner = list(vars(value).items())
            yield from ((f"{key}.{n}", v) for n, v in inner if n[:2] != "__" or _is_code(v))


def _is_code(value: Any) -> bool:
    return type(value) in (FunctionType, staticmethod, classmethod, functools.partial)


@functools.cache
def _is_own(module: str) -> bool:
    path = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "<none>")
    return module == "__main__" or (is_users(path) and "-packages/" not in path)


def _is_made_by_the_user(value: Any) -> bool:
    if type(value) in (staticmethod, classmethod, functools.partial):
        return _is_made_by_the_user(
            value.func if type(value) is functools.partial else value.__func__
        )
    if type(value) is FunctionType:
        return _is_own(value.__globals__.get("__name__", ""))
    module = vars(value if issubclass(type(value), type) else type(value)).get("__module__", "")
    return callable(value) and (module == "unittest.mock" or _is_own(str(module)))


def _fingerprint(value: Any, by_content: bool) -> str:
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return _fingerprint(value.__func__, by_content)
    if kind is FunctionType:
        bound = [*(value.__defaults__ or ()), *_closure_of(value)] if by_content else []
        plain = [one if type(one) in _PLAIN else getattr(one, "__qualname__", "") for one in bound]
        place = f"{value.__code__.co_filename}:{value.__code__.co_firstlineno}"
        return f"{place} {value.__qualname__} {plain}"
    if issubclass(kind, type) or kind is type(len):
        return f"{value.__module__}.{value.__qualname__}"
    content = _pickled(value, cloudpickle) if by_content or kind in _PLAIN else None
    return digest(content) if content else kind.__name__


def _closure_of(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents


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
