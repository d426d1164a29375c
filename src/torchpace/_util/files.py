"""Atomic writes, temporary folders, and clearing away what interrupted commands left."""

import fcntl
import os
import shutil
import signal
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

KEPT_SECONDS = 7 * 86400
DIGEST_NAMES = "[0-9a-f]" * 24
"""A glob for the folders that torchpace names by a digest, and for none of a user's."""

PREFIX, LOCK_SUFFIX = "torchpace-", ".in-use"
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def drop_from_page_cache(paths: Iterable[Path]) -> None:
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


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


class TemporaryFolder:
    """It outlives no command, however that ends.

    Beside it is a lock file. The kernel releases that lock when its process is killed, which tells
    the next command that the folder is abandoned.
    """

    def __init__(self, parent: Path | None = None, prefix: str = PREFIX) -> None:
        while True:
            descriptor, name = tempfile.mkstemp(LOCK_SUFFIX, prefix, parent)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:  # or another command took it for abandoned just now
                break
            os.close(descriptor)
        lock = Path(name).resolve()
        self._finalizer = weakref.finalize(self, _release, lock, descriptor)
        self.path = lock.with_suffix("")
        self.path.mkdir(mode=0o700)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()


def remove_abandoned_folders(parent: Path | None = None, prefix: str = PREFIX) -> None:
    for lock in Path(parent or tempfile.gettempdir()).glob(f"{prefix}*{LOCK_SUFFIX}"):
        with suppress(OSError):
            if lock.lstat().st_uid == os.getuid():
                with lock.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(lock)


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Around a whole command. SIGTERM and SIGHUP unwind it, as Ctrl-C does, and then end it."""
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends two
            raise SystemExit(128 + number)

    remove_abandoned_folders()
    handled = []
    if threading.current_thread() is threading.main_thread():
        handled = [one for one in ENDING_SIGNALS if signal.getsignal(one) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def remove_tree(folder: Path) -> None:
    """Also what a program has made read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        _unlock(folder)
    shutil.rmtree(folder, ignore_errors=True)


def _unlock(folder: Path) -> None:
    if folder.is_dir() and not folder.is_symlink():
        folder.chmod(0o700)
        for entry in folder.iterdir():
            _unlock(entry)


def _release(lock: Path, descriptor: int) -> None:
    _remove(lock)
    os.close(descriptor)


def _remove(lock: Path) -> None:
    folder = lock.with_suffix("")
    try:
        remove_tree(folder)
    except BaseException:  # a signal, in the midst of it
        remove_tree(folder)
        raise
    finally:
        if not folder.exists():
            lock.unlink(missing_ok=True)
