"""What a command tries to write and to start, as far as the sandbox has to know."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from . import daemons
from .listener import Request
from .mounts import DEVICES, SHARED_MEMORY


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
        self.daemon: str | None = None
        self._shared_memory = _shared_memory_at_start()

    def allows(self, request: Request) -> bool:
        effect = request.call.effect
        if effect in ("execute", "connect"):
            daemon = self._daemon(request)
            self.daemon = self.daemon or daemon
            return daemon is None
        allowed = True
        for write in _writes(request):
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
