"""Small summaries of what was computed, to tell whether two sides compute the same.

Tensors, arrays and lists of numbers are summed up alike, as a vectorised loop returns another.
"""

import dataclasses
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from operator import mul
from typing import Any

from .._util.text import digest
from ..protocol.outputs import Leaf

MAX_LEAVES, MAX_DEPTH = 64, 8
SAMPLE, SUMS = 2**14, 31
"""So many numbers of an array, evenly spread, go into so many sums."""
KEY_SAMPLE = 256
PART = 2**18
"""So many numbers are copied at a time, or looking would raise the peak of memory."""
FLOORS = {"bfloat16": 2**-7, "float16": 2**-10}
FLOOR, EXACT = 3e-5, 1e-12
"""Shares of an array's norm that need no further look: for other floats, and for integers."""
MASK = -1e4
"""A number below this that repeats stands for minus infinity, and would drown the others."""
_WEIGHTS = [math.cos(at * at) for at in range(SAMPLE // SUMS + 1)]
"""They have no period, so the sums of two arrays are about as far apart as the arrays."""
_PLAIN = (str, bytes, int, float, bool, type(None))


def leaves(name: str, value: object, key: str = "") -> dict[str, Leaf]:
    """Each is named by its path from `name`, and then `key`. What can't be read is left out."""
    return {f"{path}{key}": leaf for path, leaf in islice(_leaves(name, value, 0), MAX_LEAVES)}


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    is_numpy = numpy and isinstance(value, numpy.ndarray | numpy.generic)
    return value.dtype.kind in "biufc" if is_numpy else is_tensor(value)


def is_float(array: Any) -> bool:
    return bool(array.is_floating_point() if is_tensor(array) else array.dtype.kind == "f")


def has_values(tensor: Any) -> bool:
    """A distributed tensor has none of its own. To read it could wait for the other ranks."""
    with suppress(Exception):
        return bool(tensor.is_sparse or tensor.is_mkldnn or tensor.untyped_storage().data_ptr())
    return False


def checksum(value: object) -> str | None:
    """Of an array or a list. A cast, or a last digit, leaves it as it is."""
    if found := _parts_of(value):
        numbers = _sample(found[1], KEY_SAMPLE)
        is_whole = _type_of(found[1][0]).startswith(("int", "uint", "bool"))
        return digest(
            repr((math.prod(found[0]), numbers if is_whole else [*map(_coarse, numbers)]))
        )
    if isinstance(value, list) and all(isinstance(one, _PLAIN) for one in value[:KEY_SAMPLE]):
        return digest(ascii((len(value), value[:KEY_SAMPLE])))
    return None


def of_weights(parameters: Iterable[Any]) -> Leaf | None:
    parts = [_flat(one) for one in parameters if has_values(one)]
    sizes = [*map(len, parts)]
    return _leaf([sum(sizes)], parts) | {"sizes": digest(repr(sizes))} if parts else None


def gradient_sums(parameters: Iterable[Any]) -> list[float]:
    """Of their sizes and squares, which stay if weights are merged or put in another order."""
    torch, sums = sys.modules["torch"], [0.0, 0.0]
    for gradient in (one.grad for one in parameters if one.grad is not None):
        if has_values(gradient):
            values = gradient.coalesce().values() if gradient.is_sparse else gradient.detach()
            for part in values.reshape(-1).split(PART):
                part = part.to(torch.promote_types(part.dtype, torch.float32)).abs()
                sums = [sums[0] + float(part.sum()), sums[1] + float((part * part).sum())]
    return sums


def of_gradients(sums: Sequence[float]) -> Leaf:
    """Under a loss scale they may overflow, which is no fault."""
    return _leaf([2], [[math.sqrt(sums[1]), sums[0] / 100]]) | {"is_finite": True}


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Leaf]]:
    with suppress(Exception):
        if found := _parts_of(value):
            yield name, _leaf(*found)
        elif isinstance(value, int | str | bytes):
            yield name, _text(hex(value) if isinstance(value, int) else value)
        elif isinstance(value, set | frozenset) and _are_plain(value):
            yield name, _text(sorted(map(ascii, value)))
        elif isinstance(value, list | tuple) and _are_texts(value):
            yield name, _text(list(value))
        elif depth < MAX_DEPTH:
            for path, item in _items_of(value):
                yield from _leaves(f"{name}{path}", item, depth + 1)


def _items_of(value: Any) -> Iterator[tuple[str, object]]:
    items: list[tuple[str, object]] = []
    if isinstance(value, Mapping):
        named = ((f"[{key!r}]", one) for key, one in value.items() if isinstance(key, _PLAIN))
        items = sorted(named, key=lambda item: item[0])
    elif isinstance(value, list | tuple):
        items = [(f"[{at}]", one) for at, one in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [(f".{one.name}", getattr(value, one.name)) for one in dataclasses.fields(value)]
    elif isinstance(attributes := getattr(value, "__dict__", None), dict):
        items = [
            (f".{k}", one) for k, one in sorted(attributes.items()) if k[0] != "_" and is_array(one)
        ]
    if len(items) > MAX_LEAVES / 2:
        yield "'s length", len(items)
    yield from items[:: 1 + 2 * len(items) // MAX_LEAVES]


def _are_plain(values: Iterable[object]) -> bool:
    return all(isinstance(one, _PLAIN) for one in values)


def _are_texts(values: Iterable[object]) -> bool:
    return all(isinstance(one, str | bytes) for one in values)


def _text(value: object) -> Leaf:
    return {"text": digest(ascii(value))}


def _is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53)


def _parts_of(value: Any, depth: int = 0) -> tuple[list[int], list[Any]] | None:
    """The shape of what is an array, or could be stacked into one, and its flat pieces."""
    if is_array(value):
        is_unreadable = is_tensor(value) and math.prod(value.shape) and not has_values(value)
        return None if is_unreadable else (list(value.shape), [_flat(value)])
    if _is_number(value):
        return [], [[value]]
    if not (isinstance(value, list | tuple) and value and depth < MAX_DEPTH):
        return None
    if all(map(_is_number, value)):
        return [len(value)], [value]
    parts, shape = [], None
    for item in value:
        if not (found := _parts_of(item, depth + 1)) or shape not in (None, found[0]):
            return None
        shape = found[0]
        parts += found[1]
    return [len(value), *(shape or ())], parts


def _flat(array: Any) -> Any:
    if is_tensor(array):
        array = array.detach()
        array = array.dequantize() if array.is_quantized else array.to_dense()
    return (array.real + array.imag / 2 if "complex" in str(array.dtype) else array).reshape(-1)


def _type_of(part: Any) -> str:
    if is_array(part):
        return str(part.dtype).removeprefix("torch.")
    return "float" if any(isinstance(one, float) for one in part) else "int"


def _sample(parts: Sequence[Any], most: int) -> list[float]:
    # An odd stride doesn't fall in step with the array's rows.
    stride, offset, numbers = math.ceil(sum(map(len, parts)) / most) | 1, 0, []
    for part in parts:
        taken = part[-offset % stride :: stride]
        numbers += taken.tolist() if is_array(taken) else taken
        offset += len(part)
    return numbers


def _leaf(shape: list[int], parts: Sequence[Any]) -> Leaf:
    numbers = [one if math.isfinite(one) else 0.0 for one in _sample(parts, SAMPLE)]
    if (
        (mask := min(numbers, default=0)) <= MASK
        and isinstance(mask, float)
        and numbers.count(mask) > 1
    ):
        numbers = [0.0 if one == mask else one for one in numbers]
    sums = [sum(map(mul, numbers[at::SUMS], _WEIGHTS)) for at in range(min(SUMS, len(numbers)))]
    types = {_type_of(part) for part in parts}
    floors = {name: FLOORS.get(name, FLOOR if "float" in name else EXACT) for name in types}
    coarsest = max(sorted(types), key=floors.__getitem__)
    return {
        "shape": shape,
        "type": coarsest,
        "numbers": [float(one) if math.isfinite(one) else 0.0 for one in sums],
        "floor": floors[coarsest],
        "is_finite": all(map(is_finite, parts)),
    }


def is_finite(part: Any) -> bool:
    """Minus infinity is how logits are masked."""
    if is_array(part):
        return not (math.prod(part.shape) and is_float(part)) or float(part.max()) < math.inf
    return all(one < math.inf for one in part)


def _coarse(number: float) -> float:
    """Rounded as to bfloat16."""
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 256), exponent - 8) if abs(number) < 1e300 else 0.0
