"""A command's standard output, however long that is."""

import zlib

from ..protocol.commands import FIRST_STEP_MARK

KEPT = 2**16
"""Bytes at each end."""


class PrintedText:
    def __init__(self) -> None:
        self._early, self._kept, self._checksum = b"", bytearray(), 0

    def add(self, chunk: bytes) -> None:
        early, is_marked, chunk = chunk.rpartition(FIRST_STEP_MARK)
        if is_marked:
            self._early = (self._early + self._kept + early.replace(FIRST_STEP_MARK, b""))[-KEPT:]
            self._kept, self._checksum = bytearray(), 0
        self._kept += chunk
        self._checksum = zlib.crc32(self._kept[KEPT:-KEPT], self._checksum)
        del self._kept[KEPT:-KEPT]

    def result(self) -> str:
        """From the first step on. A checksum stands for what was not kept."""
        if not self._checksum:
            return self._kept.decode(errors="replace")
        middle = f"\nmore lines, with the checksum {self._checksum}\n".encode()
        return (middle + self._kept).decode(errors="replace")

    def whole(self) -> str:
        return (self._early + self._kept).decode(errors="replace")
