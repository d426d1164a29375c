"""Making writes fail, with Landlock: Linux 5.13 has it, and it needs no privilege."""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from . import libc

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
GET_VERSION = PATH_BENEATH = 1
WRITE_FILE, REFER, TRUNCATE = 1 << 1, 1 << 13, 1 << 14
CHANGE_ENTRIES = 0b1_1111_1111 << 4
"""Removing a file or a folder, and making each of the seven kinds of file."""


def restrict_writes(allowed: Iterable[Path]) -> None:
    """For this process and all that it starts. Raises OSError if the kernel can't."""
    version = libc.call("syscall", CREATE_RULESET, None, 0, GET_VERSION)
    rights = WRITE_FILE | CHANGE_ENTRIES
    if version >= 2:
        rights |= REFER
    if version >= 3:
        rights |= TRUNCATE
    ruleset = libc.call("syscall", CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in allowed:
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH)
            own = rights if path.is_dir() else rights & (WRITE_FILE | TRUNCATE)
            rule = struct.pack("=Qi", own, descriptor)
            libc.call("syscall", ADD_RULE, ruleset, PATH_BENEATH, rule, 0)
            os.close(descriptor)
    libc.forgo_new_privileges()
    libc.call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
