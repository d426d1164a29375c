"""Which line made each tensor's storage that is still alive, also one that only autograd holds."""

import sys
from contextlib import suppress
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from ...protocol.frames import Part, part, users_line


class StorageWatch(TorchDispatchMode):
    """Sees the storages that are made within its `with` block."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.at_peak: list[Part] = []
        self._made: dict[StorageWeakRef, Part] = {}
        self._bytes = self._peak = 0

    def alive(self) -> list[Part]:
        self._made = {ref: made for ref, made in self._made.items() if not ref.expired()}
        self._bytes = sum(made["size"] for made in self._made.values())
        return list(self._made.values())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        # `torch.tensor` and `from_numpy` only pass their result through.
        given = {} if "lift_fresh" in str(func) else _storages([*args, *kwargs.values()])
        for ref, tensor in _storages([result]).items():
            if ref not in given and ref not in self._made:
                name = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
                size, line = tensor.untyped_storage().nbytes(), users_line(sys._getframe())
                self._made[ref] = part("tensors", name.replace(" ", ""), *line, size, 1)
                self._bytes += size
        if self._bytes > self._peak and (alive := self.alive()) and self._bytes > self._peak:
            self._peak, self.at_peak = self._bytes, alive
        return result


def _storages(things: Any) -> dict[StorageWeakRef, torch.Tensor]:
    found: dict[StorageWeakRef, torch.Tensor] = {}
    for thing in things:
        if isinstance(thing, list | tuple):
            found |= _storages(thing)
        elif isinstance(thing, torch.Tensor):
            with suppress(RuntimeError):  # a sparse one has no storage
                found[StorageWeakRef(thing.untyped_storage())] = thing
    return found
