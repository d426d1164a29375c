"""A case that is built at once, and makes its first call on request, with empty compile caches."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from ...protocol import env_vars
from ...protocol.harness import COMPILE_CACHES
from ..case import Case
from ..workload import Builder
from .prepared import PreparedCase, Timer, wall_seconds


class FirstCallCase(PreparedCase):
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
