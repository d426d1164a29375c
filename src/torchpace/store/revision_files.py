"""Changing the files of one revision, safely beside other processes that do the same."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from asv.results import get_filename
from filelock import FileLock

from .._util.files import set_aside, write_atomically
from .asv_format import Damaged, ResultFile, read_results
from .notes import SUFFIX, Notes, read_notes

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class RevisionFiles:
    """The result file and notes of one commit, in one environment, on one machine."""

    results_dir: Path
    header: dict[str, Any]

    @property
    def path(self) -> Path:
        header = self.header
        name = get_filename(header["params"]["machine"], header["commit_hash"], header["env_name"])
        return self.results_dir / str(name)

    def read(self) -> tuple[ResultFile, Notes]:
        with self._lock() if self.path.parent.is_dir() else nullcontext():
            return self._read()

    @contextmanager
    def edit(self) -> Iterator[tuple[ResultFile, Notes]]:
        """Yields the files as they are now, so that another process's cases are kept."""
        with self._lock():
            results, notes = self._read()
            yield results, notes
            # Notes first: a number must never stand without the note that qualifies it.
            write_atomically(self.path.with_suffix(SUFFIX), notes.dumps())
            write_atomically(self.path, results.dumps())

    def _lock(self) -> FileLock:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path.parent / ".lock")

    def _read(self) -> tuple[ResultFile, Notes]:
        results = self._unless_damaged(self.path, read_results) or ResultFile({"durations": {}})
        results.header.update(self.header)
        notes = self._unless_damaged(self.path.with_suffix(SUFFIX), read_notes) or Notes()
        return results, notes

    def _unless_damaged(self, path: Path, read: Callable[[Path], T]) -> T | None:
        try:
            return read(path) if path.exists() else None
        except Damaged as damage:
            logger.warning(f"{path} is damaged ({damage}). It is kept as {set_aside(path).name}.")
            return None
