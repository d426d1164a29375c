"""Writing a file whole or not at all, and clearing away what interrupted commands left."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

KEPT_SECONDS = 7 * 86400
DIGEST_NAMES = "[0-9a-f]" * 24
"""A glob for the folders that torchpace names by a digest, and for none of a user's."""


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with scratch.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def set_aside(path: Path) -> Path:
    """Move a damaged file to a name that nothing reads and nothing else has."""
    number = 1
    while (target := path.with_name(f"{path.name}.damaged{number}")).exists():
        number += 1
    return path.rename(target)


def remove_stale(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(folder)


def path_of(file_url: str) -> Path:
    return Path(unquote(urlsplit(file_url).path))
