"""Clearing away what interrupted commands have left behind."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

KEPT_SECONDS = 7 * 86400


def remove_stale(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(folder)
