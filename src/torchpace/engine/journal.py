"""What an unfinished command has measured, kept in the cache until it has measured all."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from .._util.files import DIGEST_NAMES, remove_stale, write_atomically
from .._util.masking import masked
from .._util.text import digest

T = TypeVar("T")

FORMAT = 3
"""Part of the key, so a journal in another format is never read."""
_OF_THE_TERMINAL = re.compile(
    r"_|OLDPWD|SHLVL|COLUMNS|LINES|DISPLAY|STY|WINDOW\w*|TERM\w*|TMUX\w*"
    r"|(SSH|XDG_SESSION|DBUS|VSCODE|SLURM|GITHUB|RUNNER)_\w+"
)
"""Variables that differ after a new login or in a new job, and change no result."""


class Journal:
    def __init__(
        self, cache: Path, inputs: object, folders: Sequence[Path], outputs: Iterable[Path] = ()
    ) -> None:
        """The outcome depends only on `inputs`, the variables, and the files in `folders`.

        `outputs` are the command's own files, which may lie among those.
        """
        folders = [folder.resolve() for folder in folders]
        own = {path.resolve() for path in (*outputs, Path("/dev/stdout"), Path("/dev/stderr"))}
        homes = {path.parent for path in own if any(map(path.is_relative_to, folders))}
        # Writing them changes their folders, whose lists of names stand in for their times.
        names = sorted(path for home in homes for path in home.glob("*") if path not in own)
        key = _digest([FORMAT, version("torchpace"), inputs, lasting_variables(), names])
        self._folder, self._began = cache / "journals" / key, time.time_ns()
        remove_stale(self._folder.parent.glob(DIGEST_NAMES))
        began = self.get("began", int)
        ignored = own | homes
        files = (f for one in folders for f in _walk(one, cache.resolve()) if f not in ignored)
        times = began or 0, _changed_at(self._folder / _digest("began"))
        if began and not any(_has_changed(f, *times) for f in files):
            self._began = began
        else:
            self.discard()

    def get(self, key: object, kind: type[T]) -> T | None:
        try:
            return TypeAdapter(kind).validate_json((self._folder / _digest(key)).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: object, entry: T, kind: type[T]) -> None:
        text = TypeAdapter(kind).dump_json(masked(entry)).decode()
        with suppress(FileNotFoundError):  # the same command, beside this one, has just ended
            if not (began := self._folder / _digest("began")).exists():
                write_atomically(began, str(self._began))
            write_atomically(self._folder / _digest(key), text)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def lasting_variables() -> list[tuple[str, str]]:
    return sorted(one for one in os.environ.items() if not _OF_THE_TERMINAL.fullmatch(one[0]))


def _walk(folder: Path, cache: Path) -> Iterator[Path]:
    """Only a command that could resume pays for this. Removing a file changes its folder."""
    for place, folders, files in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if name not in (".git", "__pycache__") and Path(place, name) != cache
        ]
        yield from (Path(place, name) for name in ("", *folders, *files))


def _has_changed(path: Path, began: int, first_entry: int) -> bool:
    """A folder has not if the command's first imports have made one for bytecode in it."""
    changed = _changed_at(path)
    return changed >= began and changed > min(_changed_at(path / "__pycache__"), first_entry)


def _changed_at(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_ctime_ns
    return 0


def _digest(value: object) -> str:
    return digest(json.dumps(value, default=repr), length=24)
