"""What a revision's warm-up run has shown, kept for the next comparison with it."""

import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

from pydantic import BaseModel

from .._util.files import DIGEST_NAMES, PREFIX, remove_stale, write_atomically
from .._util.text import digest
from ..engine.journal import lasting_variables
from ..machine.gpus import gpu_facts
from ..processes.sandboxed import Program, WarmUpRun
from ..sandbox.watcher import Write


class Remembered(BaseModel):
    run: WarmUpRun
    writes: list[Write]

    def is_confirmed_by(self, others: Sequence[WarmUpRun]) -> bool:
        """By the other sides' new runs. The data, which no revision holds, may have changed."""
        own = self.run
        return bool(others) and all(
            (one.kind, one.finished, one.evaluates, one.on_gpu)
            == (own.kind, own.finished, own.evaluates, own.on_gpu)
            and (one.steps == own.steps or not own.finished)
            for one in others
        )


class WarmUpCache:
    def __init__(self, program: Program, window: float) -> None:
        self._program, files, target = program, program.sandbox.files, program.target
        own = sorted(
            one for one in target.variables.items() - os.environ.items() if PREFIX not in one[1]
        )
        code = target.code, target.python, target.packages, files.project, files.folder
        machine = version("torchpace"), platform.node(), gpu_facts(), lasting_variables()
        key = machine, code, program.command, own, window
        self._path = None
        if files.cache and target.code and program.sandbox.is_overlay:
            self._path = files.cache / "warm-ups" / digest(ascii(key), length=24) / "run.json"

    def get(self) -> Remembered | None:
        if self._path:
            with suppress(OSError, ValueError):
                remove_stale(self._path.parents[1].glob(DIGEST_NAMES))
                return Remembered.model_validate_json(self._path.read_bytes())
        return None

    def put(self, run: WarmUpRun) -> None:
        """Not if it compiles, as only a whole run is sure to fill those caches."""
        if self._path and run.step_seconds and not run.compiles:
            kept = Remembered(run=replace(run, trace=None), writes=self._program.sandbox.writes)
            with suppress(OSError, ValueError):
                write_atomically(self._path, kept.model_dump_json())
