"""The arrays and models that a call can reach, and ways to disturb them."""

import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any

from ..protocol.frames import is_users
from .signature import FLOORS, checksum, has_values, is_array, is_float, is_tensor

MAX_DEPTH, MAX_ITEMS, MAX_OBJECTS, MAX_INPUTS = 5, 64, 2000, 64
FEWEST_VALUES = 8
JITTER = 2**-17
"""For 32 bits. It is enough to flip some roundings where a model computes in fewer."""


class Inputs:
    """As they are before a call."""

    def __init__(self, *roots: object) -> None:
        self.modules: list[Any] = []
        self.arrays: list[tuple[str, Any]] = []
        with suppress(Exception):
            self._walk(roots)
        self.known: list[tuple[str, str, Any]] = []
        """Each with its checksum and name. Buffers of one value, as for `out=`, are no inputs."""
        for name, array in self.arrays[:MAX_INPUTS]:
            with suppress(Exception):
                if _varies(array) and (own := checksum(array)):
                    self.known.append((own, name, array))

    def parameters(self) -> list[Any]:
        return parameters_of(self.modules)

    def changed(self) -> list[str]:
        found = []
        for own, _, array in self.known:
            with suppress(Exception):
                found += [own] if checksum(array) != own else []
        return found

    def _walk(self, roots: Iterable[object]) -> None:
        module = getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ())
        queue, seen = deque(("an argument", root, 0) for root in roots), dict[int, object]()
        while queue and len(seen) < MAX_OBJECTS:
            name, thing, depth = queue.popleft()
            if id(thing) in seen or isinstance(thing, str | bytes | int | float):
                continue
            seen[id(thing)] = thing
            if isinstance(thing, module):
                self.modules.append(thing)
            elif is_array(thing) or _is_a_list_of_values(thing):
                self.arrays.append((name, thing))
            elif depth < MAX_DEPTH:
                queue += ((own or name, one, depth + 1) for own, one in _held_by(thing))


def parameters_of(modules: Iterable[Any]) -> list[Any]:
    every = {id(one): one for module in modules for one in module.parameters()}
    return [one for one in every.values() if "Uninitialized" not in type(one).__name__]


def jitter(arrays: Iterable[Any]) -> None:
    """Move each number by about what rounding does to it."""
    for at, array in enumerate(private(arrays)):
        with suppress(Exception), _writing(array):
            if is_tensor(array) and has_values(array) and is_float(array):
                torch = sys.modules["torch"]
                generator = torch.Generator().manual_seed(at)
                noise = torch.rand(array.shape, generator=generator, device="cpu").to(array.device)
                size = FLOORS.get(str(array.dtype).removeprefix("torch."), JITTER)
                array.copy_(array * (1 + size * (2 * noise - 1)))
            elif is_array(array) and is_float(array):
                noise = sys.modules["numpy"].random.default_rng(at).uniform(-1, 1, array.shape)
                array *= 1 + FLOORS.get(str(array.dtype), JITTER) * noise


def private(arrays: Iterable[Any]) -> list[Any]:
    """Those that may be written to. Others lie in a file, or in memory that processes share."""
    lines = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
    shared = [[int(end, 16) for end in one[0].split(b"-")] for one in lines if one[1][3:] == b"s"]
    found: dict[int, Any] = {}
    for array in filter(is_array, arrays):
        with suppress(Exception):
            start = array.data_ptr() if is_tensor(array) else array.ctypes.data
            found |= {} if any(low <= start < high for low, high in shared) else {id(array): array}
    return list(found.values())


def changeable(arrays: Iterable[Any]) -> list[Any]:
    """The floats, or else the tokens. Other integers may be offsets, which must stay in order."""
    own = private(arrays)
    return [*filter(is_float, own)] or [one for one in own if is_tensor(one) and one.dim() > 1]


@contextmanager
def with_other_values(arrays: Iterable[Any], count: int) -> Iterator[None]:
    """Each `count` gives others. They keep a probability or a pixel in its range."""
    copies = []
    try:
        for array in arrays:
            with _writing(array):
                copies.append((array, array.clone() if is_tensor(array) else array.copy()))
                array[...] = array * (1 - count / 8) if is_float(array) else array.roll(count, -1)
        yield
    finally:
        for array, usual in reversed(copies):
            with suppress(Exception), _writing(array):
                array[...] = usual


def _writing(array: Any) -> Any:
    if not is_tensor(array):
        return nullcontext()
    torch = sys.modules["torch"]
    return torch.inference_mode() if array.is_inference() else torch.no_grad()


def _is_a_list_of_values(thing: object) -> bool:
    is_long = isinstance(thing, list) and len(thing) >= FEWEST_VALUES
    return is_long and all(isinstance(one, str | int | float) for one in thing[:MAX_ITEMS])  # type: ignore[index]


def _varies(array: Any) -> bool:
    if isinstance(array, list):
        return any(one != array[0] for one in array)
    return (not is_tensor(array) or has_values(array)) and bool(array.min() != array.max())


def _held_by(thing: Any) -> Iterator[tuple[str, object]]:
    """Each with its name, if it has one."""
    if isinstance(thing, partial):
        yield from (("", one) for one in (thing.func, *thing.args))
        yield from thing.keywords.items()
    elif inspect.isfunction(thing):
        code = thing.__code__
        for name, cell in zip(code.co_freevars, thing.__closure__ or (), strict=True):
            with suppress(ValueError):
                yield name, cell.cell_contents
        yield from (("", one) for one in thing.__defaults__ or ())
        if thing.__module__ == "__main__" or is_users(code.co_filename):
            known = thing.__globals__
            yield from ((name, known[name]) for name in _names_in(code) if name in known)
    elif inspect.ismethod(thing) or inspect.isbuiltin(thing):
        yield from (("", thing.__self__), ("", getattr(thing, "__func__", None)))
    elif isinstance(thing, dict):
        yield from (("", one) for one in islice(thing.values(), MAX_ITEMS))
    elif isinstance(thing, list | tuple):
        yield from (("", one) for one in thing[:MAX_ITEMS])
    elif not (inspect.ismodule(thing) or inspect.isclass(thing)):
        with suppress(Exception):
            yield from list(object.__getattribute__(thing, "__dict__").items())[:MAX_ITEMS]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
