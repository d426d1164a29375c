"""The cases that an unfinished command has done, kept in the cache until it has done them all."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

from .._util.files import DIGEST_NAMES, remove_stale, write_atomically
from .._util.masking import masked
from .._util.text import digest

FORMAT = 2
"""Part of the key, so a journal in another format is never read."""

Entry = TypeVar("Entry", bound=BaseModel)


class Journal(Generic[Entry]):
    def __init__(self, cache: Path, kind: type[Entry], *inputs: object) -> None:
        """`inputs` is all that the command's outcome depends on."""
        self.kind = kind
        self.folder = cache / "journals" / _digest([FORMAT, version("torchpace"), *inputs])
        remove_stale(self.folder.parent.glob(DIGEST_NAMES))

    def get(self, name: str) -> Entry | None:
        try:
            return self.kind.model_validate_json((self.folder / _digest(name)).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, name: str, entry: Entry) -> None:
        write_atomically(self.folder / _digest(name), masked(entry).model_dump_json())

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def source_digest(source: Path) -> str:
    """Changes with the code in a file or a folder. Of data, only size and date are read."""
    parts = []
    for path in [source, *sorted(source.rglob("*"))]:
        if path.is_file() and "__pycache__" not in path.parts:
            stat = path.stat()
            content = path.read_bytes().hex() if path.suffix == ".py" else stat.st_mtime_ns
            parts.append([str(path.relative_to(source)), stat.st_size, content])
    return _digest(parts)


def _digest(value: object) -> str:
    return digest(json.dumps(value, default=repr), length=24)
