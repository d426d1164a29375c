"""What a script's model is called with, and whether it is generating text."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from ..protocol.commands import PROMPT, TOKEN, VALUES, Role

NOT_THE_INPUT = ("mask", "position", "label", "type", "past", "cache", "encoder_outputs")
MAX_ITEMS = 8


def first_tensor(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, tuple[int, ...]]:
    """With its shape. A list of tensors, as detectors take, is a batch of such."""
    tensor = sys.modules["torch"].Tensor
    for value in _candidates([*args, kwargs], 0):
        if isinstance(value, tensor):
            return value, () if value.is_nested else tuple(value.shape)
        is_list = isinstance(value, list) and value and isinstance(value[0], tensor)
        if is_list and value[0].dim() == getattr(value[-1], "dim", int)():
            return value[0], (len(value), value[0].numel())
    return None, ()


def _candidates(value: Any, depth: int) -> Iterator[Any]:
    if depth:
        yield value
    if depth < 3 and isinstance(value, list | tuple):
        for item in value[:MAX_ITEMS]:
            yield from _candidates(item, depth + 1)
    elif depth < 3 and isinstance(value, Mapping):
        for name, item in islice(value.items(), 4 * MAX_ITEMS):
            if item is not None and not any(word in str(name) for word in NOT_THE_INPUT):
                yield from _candidates(item, depth + 1)


def takes_a_cache(model: Any) -> bool:
    code = getattr(getattr(model, "forward", model), "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return any(word in name for name in names for word in ("past", "cache", "_pos"))


class Decoding:
    """Tells the calls of one model that continue a text from those that begin one.

    With a cache, a further call has one token. Without, it has one more than the call before, or
    as many once the text has filled the model's window.
    """

    def __init__(self, takes_a_cache: bool = False) -> None:
        """Only if its model `takes_a_cache` can a text go on from a prompt of one token."""
        self._takes_a_cache = takes_a_cache
        self.begin_text(is_sure=False)

    def begin_text(self, is_sure: bool = True) -> None:
        """`is_sure` if the next call is known to be a prompt's."""
        self._last: Any = None
        self._is_sure, self._has_cache, self._has_grown = is_sure, False, False

    def role_of(self, tensor: Any, shape: tuple[int, ...], trains: bool) -> Role:
        if len(shape) not in (1, 2) or not shape[-1] or "int" not in str(tensor.dtype):
            return VALUES
        if trains or shape != tuple(tensor.shape):
            return PROMPT
        last = self._last
        if last is None or not self._continues(last, tensor):
            self.begin_text(is_sure=self._is_sure and last is None)
            self._last = tensor
            return PROMPT
        self._last = tensor
        return TOKEN

    def _continues(self, last: Any, tensor: Any) -> bool:
        before, now = last.shape[-1], tensor.shape[-1]
        if now == 1:
            may_follow = (before > 1 or self._takes_a_cache) and not self._has_grown
            self._has_cache |= self._is_sure or (
                may_follow and last.shape[:-1] == tensor.shape[:-1]
            )
            return self._has_cache
        has_room = now == before + 1 or (now == before and self._has_grown)
        if self._has_cache or not has_room or last.shape[:-1] != tensor.shape[:-1]:
            return False
        # To look at a GPU's tensor would wait for its queue.
        is_known = self._is_sure or not tensor.is_cpu
        self._has_grown = is_known or bool(tensor[..., :-1].equal(last[..., 1 - now :]))
        return self._has_grown
