"""Watching what a command writes and starts. A thread allows or denies each such system call."""

import errno
import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from . import daemons
from .enter import address_in
from .kernel import BY_NUMBER, WRITING_FLAGS, Call
from .mounts import DEVICES, SHARED_MEMORY

RECEIVE, REPLY, CONTINUE = 0xC0502100, 0xC0182101, 1
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
MAX_PATH, MAX_LINKS = 4096, 40


@dataclass(frozen=True)
class Request:
    """A system call that a thread of the command waits to make."""

    pid: int
    call: Call
    arguments: list[int]

    @property
    def open_flags(self) -> int:
        return self._argument("f", default=os.O_CREAT | os.O_TRUNC)

    def named_path(self) -> str:
        """Of `open` or `execve`. It follows no link, as a program may open a million files."""
        path = self.text(self._argument("p", default=0))
        if path.startswith("/"):
            return path
        (descriptor,) = struct.unpack(
            "i4x", struct.pack("Q", self._argument("d", AT_FDCWD % 2**32))
        )
        start = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
        return f"{Path(f'/proc/{self.pid}/{start}').readlink()}/{path}"

    def paths(self) -> list[Path]:
        """Resolved, as far as the call follows links."""
        follows = not self._argument("a", default=0) & AT_SYMLINK_NOFOLLOW
        paths, start = [], "/proc/self/cwd"
        for letter, value in zip(self.call.arguments, self.arguments, strict=False):
            if letter == "d":
                (descriptor,) = struct.unpack("i4x", struct.pack("Q", value))
                own = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
                start = f"/proc/self/{own}"
            elif letter in "pl" and value:
                path = Path(start, self.text(value))
                if letter == "p" and follows:
                    paths.append(self._resolved(path))
                else:
                    paths.append(self._resolved(path.parent) / path.name)
        return paths or [self._resolved(Path(start))]

    def program_words(self) -> list[str]:
        """Of `execve`, with the program's file name first."""
        pointers = (self.read(self.arguments[1] + 8 * number, 8) for number in count(1))
        addresses = takewhile(bool, (int.from_bytes(one, "little") for one in pointers))
        return [Path(self.text(self.arguments[0])).name, *map(self.text, addresses)]

    def socket_address(self) -> Path | int | None:
        """Of `connect`: a file or a port."""
        address = self.read(self.arguments[1], min(self.arguments[2], MAX_PATH))
        family = int.from_bytes(address[:2], "little")
        if family in (socket.AF_INET, socket.AF_INET6):
            return int.from_bytes(address[2:4], "big")
        if family == socket.AF_UNIX and (name := os.fsdecode(address[2:].partition(b"\0")[0])):
            return self._resolved(Path("/proc/self/cwd", name))
        return None

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, MAX_PATH).partition(b"\0")[0])

    def read(self, address: int, size: int) -> bytes:
        with Path(f"/proc/{self.pid}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def _argument(self, letter: str, default: int) -> int:
        return dict(zip(self.call.arguments, self.arguments, strict=False)).get(letter, default)

    def _resolved(self, path: Path) -> Path:
        """`os.path.realpath`, with the links that the process sees."""
        resolved, parts, links = Path("/"), list(path.parts), 0
        while parts and links < MAX_LINKS:
            step = Path(os.path.normpath(resolved / parts.pop(0)))
            if step == Path("/proc/self"):
                step = Path(f"/proc/{self.pid}")
            seen = Path(f"/proc/{self.pid}/root{step}")
            if step.name and os.path.islink(seen):  # noqa: PTH114
                parts[:0], links = seen.readlink().parts, links + 1
            else:
                resolved = step
        return resolved


@dataclass
class Reads:
    paths: set[str] = field(default_factory=set)
    pythons: set[int] = field(default_factory=set)
    """The processes in which an interpreter has started."""

    def add(self, request: Request) -> None:
        self.paths.add(path := request.named_path())
        if "/encodings/__init__." in path.replace("/__pycache__", ""):
            self.pythons.add(request.pid)


class Listener:
    """Each process that enters the sandbox sends its descriptor to a socket in `folder`."""

    def __init__(self, folder: Path, allows: Callable[[Request], bool]) -> None:
        self._allows = allows
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        with address_in(folder) as address:
            self._socket.bind(address)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._socket.shutdown(socket.SHUT_RD)
            self._thread.join()

    def _serve(self) -> None:
        poll, descriptors = select.poll(), set[int]()
        poll.register(self._socket, select.POLLIN)
        try:
            while True:
                for descriptor, events in poll.poll():
                    if descriptor == self._socket.fileno():
                        if not (received := socket.recv_fds(self._socket, 1, 1)[1]):
                            return
                        descriptors.add(received[0])
                        poll.register(received[0], select.POLLIN)
                    elif events & select.POLLIN:
                        with suppress(OSError):  # a signal has interrupted the call
                            self._answer(descriptor)
                    else:  # all its processes have ended
                        poll.unregister(descriptor)
                        descriptors.remove(descriptor)
                        os.close(descriptor)
        finally:
            self._socket.close()
            for descriptor in descriptors:
                os.close(descriptor)

    def _answer(self, descriptor: int) -> None:
        notification = fcntl.ioctl(descriptor, RECEIVE, bytes(NOTIFICATION.size))
        identity, pid, _, number, _, _, *arguments = NOTIFICATION.unpack(notification)
        response = RESPONSE.pack(identity, 0, 0, CONTINUE)
        with suppress(OSError, OverflowError):  # the kernel will refuse such arguments too
            if not self._allows(Request(pid, BY_NUMBER[number], arguments)):
                response = RESPONSE.pack(identity, 0, -errno.EACCES, 0)
        fcntl.ioctl(descriptor, REPLY, response)


class Write(NamedTuple):
    path: Path
    keeps_content: bool
    """False if the file is only overwritten or removed."""
    removes: bool = False
    """Whether the path is gone afterwards."""


class Accesses:
    """`allows` runs in the listener's thread."""

    def __init__(self, writable: list[Path], is_overlay: bool) -> None:
        self.writable, self.is_overlay = writable, is_overlay
        self.writes: dict[Write, None] = {}
        """Those that an overlay takes, in their order."""
        self.refused: dict[Path, None] = {}
        self.withheld: Collection[Path] = ()
        """Writable folders, in which a write is refused for now."""
        self.has_withheld = False
        self.daemon: str | None = None
        self.reads = Reads()
        self._shared_memory = _shared_memory_at_start()

    def allows(self, request: Request) -> bool:
        effect = request.call.effect
        if effect in ("open", "execute"):
            self.reads.add(request)
        if effect == "open" and not request.open_flags & WRITING_FLAGS:
            return True
        if effect in ("execute", "connect"):
            daemon = self._daemon(request)
            self.daemon = self.daemon or daemon
            return daemon is None
        allowed = True
        for write in _writes(request):
            if any(map(write.path.is_relative_to, self.withheld)) and _could_succeed(
                request, write
            ):
                self.has_withheld, allowed = True, False
            if not self._is_protected(write.path):
                continue
            if self.is_overlay and not (effect == "open" and write.path.is_fifo()):
                self.writes[write] = None
            elif _could_succeed(request, write):  # through an overlay, a pipe would have no reader
                self.refused[write.path] = None
                allowed = False
        return allowed

    def _daemon(self, request: Request) -> str | None:
        if request.call.effect == "execute":  # a search of PATH tries each folder
            exists = Path(f"/proc/{request.pid}/root{request.paths()[0]}").exists()
            return daemons.by_program(request.program_words()) if exists else None
        address = request.socket_address()
        if isinstance(address, Path):
            return daemons.by_socket(address) if self._is_protected(address) else None
        return daemons.by_port(address, request.pid) if address else None

    def _is_protected(self, path: Path) -> bool:
        if any(map(path.is_relative_to, self.writable)):
            return False
        if path.is_relative_to(SHARED_MEMORY):
            return not self._shared_memory.isdisjoint([path, *path.parents])
        return not any(map(path.is_relative_to, DEVICES))


@cache
def _shared_memory_at_start() -> frozenset[Path]:
    """People keep data sets there."""
    return frozenset(SHARED_MEMORY.glob("*"))


def _writes(request: Request) -> Iterator[Write]:
    effect, (path, *more) = request.call.effect, request.paths()
    if effect == "move":
        yield Write(path, True, removes=True)
        yield Write(more[0], False)
    elif effect == "open":
        yield Write(path, not request.open_flags & os.O_TRUNC)
    else:
        yield Write(path, effect == "attributes", removes=effect == "remove")


def _could_succeed(request: Request, write: Write) -> bool:
    """Without a sandbox. If not, the kernel's own error is the right one."""
    effect, path = request.call.effect, write.path
    if os.path.lexists(path):
        if effect == "open":
            return os.access(path, os.W_OK) and not path.is_char_device()
        return effect == "attributes" or (effect != "create" and os.access(path.parent, os.W_OK))
    if effect == "open":
        creates = bool(request.open_flags & os.O_CREAT)
    else:
        creates = effect == "create" or (effect == "move" and not write.removes)
    return creates and os.access(path.parent, os.W_OK)
