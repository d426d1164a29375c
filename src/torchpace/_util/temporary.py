"""Temporary folders that outlive no command, however it ends.

Beside each is a lock file. The kernel releases that lock when its process is killed, which tells
the next command that the folder is abandoned.
"""

import fcntl
import os
import shutil
import signal
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX, LOCK_SUFFIX = "torchpace-", ".in-use"
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class TemporaryFolder:
    def __init__(self) -> None:
        while True:
            descriptor, name = tempfile.mkstemp(LOCK_SUFFIX, PREFIX)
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


def remove_abandoned_folders() -> None:
    for lock in Path(tempfile.gettempdir()).glob(f"{PREFIX}*{LOCK_SUFFIX}"):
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
