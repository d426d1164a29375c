"""The cases whose start is what is measured."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest import mock

import torch
from torch import Tensor

from ...protocol import env_vars
from ...protocol.harness import COMPILE_CACHES
from .. import Case
from ..workload import Builder
from .devices import device_named
from .modes import MODE_TABLE
from .passes import PASS_TABLE
from .prepared import PreparedCase, Timer, build_and_place, wall_seconds, with_plain_reasons
from .trees import tensors_in


class ColdCase:
    """From nothing to its first calls, in steps that a worker times."""

    def __init__(self, build: Builder, case: Case, batch_dim: int) -> None:
        self._build, self._case, self._batch_dim = build, case, batch_dim
        self._device, self._mode = device_named(case.device), MODE_TABLE[case.mode]()
        self._device.activate()
        self._device.synchronize()  # starting a GPU takes longer than building most models

    def build(self) -> None:
        with with_plain_reasons():
            self._placed = build_and_place(self._build, self._case, self._device, self._batch_dim)

    def first_call(self) -> None:
        """With the further calls in which TorchScript compiles."""
        with with_plain_reasons():
            forward = self._mode.apply(self._placed)
            self._pass = PASS_TABLE[self._case.pass_name](self._placed, forward)
            for _ in range(self._mode.settling_calls):
                self.call()

    def call(self) -> None:
        self._pass.prepare()
        self._pass.run()

    def new_shapes(self) -> Iterator[None]:
        """Gives the inputs one more sample and a shorter sequence, and then only more samples."""
        placed, batch = self._placed, self._batch_dim
        given = tensors_in((placed.args, placed.kwargs, placed.target))
        usual = {tensor: tensor.data for tensor in given}
        first = next((tensor.data for tensor in given if tensor.dim() > batch), None)
        if not self._mode.takes_new_shapes:
            return
        if first is None or not first.numel() or (self._pass.loads and placed.workload.loader):
            return
        is_sequence = first.dim() == 3 or (first.dim() == 2 and not first.is_floating_point())
        # A longer one could index past a table of positions, which takes a GPU's context down.
        length_dim = 1 if batch == 0 else 0
        lengths = [{length_dim: -1}] if is_sequence and first.shape[length_dim] > 2 else []
        for more, changes in enumerate([*lengths, {}], 1):
            for tensor, data in usual.items():
                with suppress(RuntimeError):  # such as a sparse one
                    tensor.data = _resized(data, first, {**changes, batch: more})
            yield


def _resized(tensor: Tensor, first: Tensor, changes: dict[int, int]) -> Tensor:
    """In those dimensions in which it is as long as the first input."""
    for dim, change in changes.items():
        if tensor.dim() > dim and (size := tensor.shape[dim]) == first.shape[dim]:
            rows = torch.arange(size + change, device=tensor.device) % size
            tensor = tensor.index_select(dim, rows)
    return tensor


class FirstCallCase(PreparedCase):
    """It is built at once, and makes its first call on request, with empty compile caches."""

    def __init__(self, build: Builder, case: Case, batch_dim: int = 0) -> None:
        self._folder = tempfile.TemporaryDirectory(dir=os.environ.get(env_vars.SCRATCH))
        with self._own_caches():
            super().__init__(build, case, batch_dim, start=False)

    def start(self, timer: Timer = wall_seconds) -> None:
        with self._folder, self._own_caches():
            super().start(timer)

    @contextmanager
    def _own_caches(self) -> Iterator[None]:
        """Any other variable that the build sets has to last until the first call."""
        usual = {name: os.environ[name] for name in COMPILE_CACHES if name in os.environ}
        os.environ.update(dict.fromkeys(COMPILE_CACHES, self._folder.name))
        try:
            with mock.patch.object(tempfile, "tempdir", self._folder.name):
                yield
        finally:
            for name in COMPILE_CACHES:
                os.environ.pop(name, None)
            os.environ.update(usual)
