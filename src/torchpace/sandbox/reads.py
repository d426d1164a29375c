"""Watching what a program reads that needs no sandbox, such as an asv suite."""

from pathlib import Path

from .._util.files import TemporaryFolder
from .enter import Layout, launcher
from .watcher import Listener, Reads, Request


class ReadWatch:
    def __init__(self) -> None:
        self._temporary, self._reads = TemporaryFolder(), Reads()
        self.scratch = self._temporary.path
        self._listener = Listener(self.scratch, self._allows)

    def launcher(self, scratch: Path, watch: str) -> list[str]:
        """As a sandbox's."""
        layout = Layout(
            scratch=str(scratch),
            folder=str(scratch),
            writable=[],
            overlay=None,
            watched=["read", "execute"],
            listener=str(self.scratch),
            fixed_addresses=False,
        )
        return launcher(layout)

    def take_reads(self) -> Reads:
        """Those since the last time."""
        reads, self._reads = self._reads, Reads()
        return reads

    def close(self) -> None:
        self._listener.close()
        self._temporary.close()

    def _allows(self, request: Request) -> bool:
        self._reads.add(request)
        return True
