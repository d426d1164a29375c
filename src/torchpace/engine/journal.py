"""What an unfinished command has measured, kept in the cache until it has measured all."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterable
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
    def __init__(self, cache: Path, inputs: object, folders: Iterable[Path]) -> None:
        """The outcome depends only on `inputs`, the variables, and the files in `folders`."""
        variables = sorted(v for v in os.environ.items() if not _OF_THE_TERMINAL.fullmatch(v[0]))
        key = _digest([FORMAT, version("torchpace"), inputs, variables])
        self._folder, self._began = cache / "journals" / key, time.time_ns()
        remove_stale(self._folder.parent.glob(DIGEST_NAMES))
        if began := self.get("began", int):
            if any(_has_changed(folder, began, cache.resolve()) for folder in folders):
                self.discard()
            else:
                self._began = began

    def get(self, key: object, kind: type[T]) -> T | None:
        try:
            return TypeAdapter(kind).validate_json((self._folder / _digest(key)).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: object, entry: T, kind: type[T]) -> None:
        if not self._folder.exists():
            write_atomically(self._folder / _digest("began"), str(self._began))
        text = TypeAdapter(kind).dump_json(masked(entry)).decode()
        write_atomically(self._folder / _digest(key), text)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _has_changed(folder: Path, since: int, cache: Path) -> bool:
    """Only a command that could resume pays for this walk. Removing a file changes its folder."""
    for place, folders, files in os.walk(folder.resolve()):
        folders[:] = [
            name
            for name in folders
            if name not in (".git", "__pycache__") and Path(place, name) != cache
        ]
        for name in ("", *folders, *files):
            with suppress(OSError):
                if Path(place, name).stat().st_ctime_ns >= since:
                    return True
    return False


def _digest(value: object) -> str:
    return digest(json.dumps(value, default=repr), length=24)
