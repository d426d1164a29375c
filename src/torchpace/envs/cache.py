"""A folder of environments that is safe to share, never half-built, and capped in size."""

import fcntl
import hashlib
import logging
import os
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from .._util.files import write_atomically
from .._util.text import digest
from ..processes.target import Closeable

logger = logging.getLogger(__name__)
C = TypeVar("C", bound=Closeable)

COMPLETE = "torchpace-complete"
"""Written last and removed first. Its modification time is the entry's last use."""
TALLY = "torchpace-size"


class Lease:
    """While it is open its entry is not evicted. The system ends it if the process dies."""

    def __init__(self, path: Path, *, exclusive: bool = False) -> None:
        self.path = path
        self._file = path.with_name(f"{path.name}.lease").open("a+")  # NFS shares only what is read
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except OSError:
            self._file.close()
            raise

    def close(self) -> None:
        self._file.close()


@contextmanager
def closed_on_error() -> Iterator[Callable[[C], C]]:
    """Yields a function to pass leases through. They stay open only if the block succeeds."""
    with ExitStack() as stack:
        yield lambda lease: stack.enter_context(closing(lease))
        stack.pop_all()


class Cache:
    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root = root
        self.max_bytes = max_bytes
        self.entries = root / "environments"

    def obtain(
        self, key: str, build: Callable[[Path], None], evicted: Callable[[Path], None]
    ) -> Lease:
        """Lease the entry `key`, building it first if need be.

        `evicted` is called for each entry that is about to be removed to make room.
        """
        self.entries.mkdir(parents=True, exist_ok=True)
        with closed_on_error() as hold:
            lease = hold(Lease(self.entries / key))
            if not (marker := lease.path / COMPLETE).exists():
                with _alone(lease.path):
                    if not marker.exists():
                        self._build(lease.path, build)
                        with FileLock(self.entries / f"{TALLY}.lock"):
                            self._trim(lease.path, evicted)
            marker.touch()
        return lease

    def complete_entries(self) -> list[Path]:
        """Least recently used first."""
        markers = sorted(self.entries.glob(f"*/{COMPLETE}"), key=lambda m: m.stat().st_mtime)
        return [marker.parent for marker in markers]

    def _build(self, path: Path, build: Callable[[Path], None]) -> None:
        # An entry with no marker that nobody leases was left by a process that was killed.
        # Each entry has a lease file before it exists, so a folder without one is a user's.
        for entry in [lease.with_suffix("") for lease in self.entries.glob("*.lease")]:
            if entry.is_dir() and not (entry / COMPLETE).exists():
                _remove_unless_leased(entry, lambda entry: None)
        try:
            shutil.rmtree(path, ignore_errors=True)
            build(path)  # in place: a virtualenv can't be moved
            (path / COMPLETE).touch()
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)
            raise

    def _trim(self, added: Path, evicted: Callable[[Path], None]) -> None:
        # Walking the whole cache takes seconds, so do it only when a running total says so.
        tally = self.entries / TALLY
        try:
            size = int(tally.read_text()) + disk_usage(added)
        except (OSError, ValueError):
            size = self.max_bytes + 1
        if size > self.max_bytes:
            size = disk_usage(self.root)
        for entry in self.complete_entries():
            if size <= self.max_bytes:
                break
            at_most = disk_usage(entry)  # other entries may link to the same files
            if _remove_unless_leased(entry, evicted):
                size -= at_most
                size = disk_usage(self.root) if size <= self.max_bytes else size
        tally.write_text(str(size))
        if size > self.max_bytes:
            logger.info(
                f"The environments in use take {size / 1e9:.1f} GB, more than the `cache_size` "
                f"setting of {self.max_bytes / 1e9:.1f} GB"
            )


@contextmanager
def _alone(entry: Path) -> Iterator[None]:
    """Other entries may be built meanwhile."""
    lock, holder = FileLock(f"{entry}.lock"), Path(f"{entry}.builder")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        who = holder.read_text() if holder.exists() else "another process"
        logger.info(f"Waiting for {who}, which is building the same environment")
        lock.acquire()
    try:
        holder.write_text(f"process {os.getpid()} on {platform.node()}")
        yield
    finally:
        holder.unlink(missing_ok=True)
        lock.release()


def disk_usage(root: Path) -> int:
    """Bytes on disk, counting a hard-linked file once."""
    blocks = {}
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(FileNotFoundError):
                stat = os.lstat(f"{folder}/{name}")
                blocks[stat.st_ino] = stat.st_blocks
    return 512 * sum(blocks.values())


def _remove_unless_leased(entry: Path, before: Callable[[Path], None]) -> bool:
    try:
        lease = Lease(entry, exclusive=True)
    except BlockingIOError:
        return False
    with closing(lease):
        (entry / COMPLETE).unlink(missing_ok=True)
        before(entry)
        shutil.rmtree(entry)
    return True


def memoized(cache: Path, key: str, compute: Callable[[], str]) -> str:
    """For what a resolver or a lock file's tool says. A rerun gets the same, with no network."""
    if not (path := cache / "pins" / key).exists():
        write_atomically(path, compute())
    return path.read_text()


def kept_copies(files: Sequence[Path], cache: Path) -> Path:
    """A folder that outlasts the checkout, and has another name if a file differs."""
    folder = cache / "files" / digest(*map(_name_and_hash, files))
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        if not (folder / path.name).exists():
            shutil.copy(path, partial := folder / f".{os.getpid()}")
            partial.rename(folder / path.name)
    return folder


def _name_and_hash(path: Path) -> bytes:
    with path.open("rb") as file:  # a wheel may have gigabytes
        return os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest()
