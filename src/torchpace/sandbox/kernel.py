"""What the sandbox asks of Linux beyond Python's own modules.

Landlock makes writes fail, from Linux 5.13. seccomp has the kernel ask the host before a process
makes certain system calls. Neither needs a privilege.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

Effect = Literal["open", "create", "remove", "move", "attributes", "execute", "connect", "read"]
WRITES: tuple[Effect, ...] = ("open", "create", "remove", "move")


class Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    effect: Effect
    arguments: str
    """A letter each. `d` is a descriptor, from which the next path starts. `p` is a path, and `l`
    one whose last link is not followed. `f` is the flags of `open`, and `a` the AT_ flags."""


CALLS = {
    "open": Call(2, None, "open", "pf"),
    "openat": Call(257, 56, "open", "dpf"),
    "creat": Call(85, None, "open", "p"),
    "mkdir": Call(83, None, "create", "l"),
    "mkdirat": Call(258, 34, "create", "dl"),
    "mknod": Call(133, None, "create", "l"),
    "mknodat": Call(259, 33, "create", "dl"),
    "symlink": Call(88, None, "create", "-l"),
    "symlinkat": Call(266, 36, "create", "-dl"),
    "rmdir": Call(84, None, "remove", "l"),
    "unlink": Call(87, None, "remove", "l"),
    "unlinkat": Call(263, 35, "remove", "dl"),
    "link": Call(86, None, "move", "ll"),
    "linkat": Call(265, 37, "move", "dldl"),
    "rename": Call(82, None, "move", "ll"),
    "renameat": Call(264, 38, "move", "dldl"),
    "renameat2": Call(316, 276, "move", "dldl"),
    # Landlock lets these through, the first of them before Linux 6.2.
    "truncate": Call(76, 45, "attributes", "p"),
    "chmod": Call(90, None, "attributes", "p"),
    "fchmod": Call(91, 52, "attributes", "d"),
    "fchmodat": Call(268, 53, "attributes", "dp"),
    "fchmodat2": Call(452, 452, "attributes", "dp-a"),
    "chown": Call(92, None, "attributes", "p"),
    "fchown": Call(93, 55, "attributes", "d"),
    "lchown": Call(94, None, "attributes", "l"),
    "fchownat": Call(260, 54, "attributes", "dp--a"),
    "utime": Call(132, None, "attributes", "p"),
    "utimes": Call(235, None, "attributes", "p"),
    "futimesat": Call(261, None, "attributes", "dp"),
    "utimensat": Call(280, 88, "attributes", "dp-a"),
    "setxattr": Call(188, 5, "attributes", "p"),
    "lsetxattr": Call(189, 6, "attributes", "l"),
    "fsetxattr": Call(190, 7, "attributes", "d"),
    "removexattr": Call(197, 14, "attributes", "p"),
    "lremovexattr": Call(198, 15, "attributes", "l"),
    "fremovexattr": Call(199, 16, "attributes", "d"),
    "execve": Call(59, 221, "execute", "p"),
    "connect": Call(42, 203, "connect", ""),
}
MACHINE = os.uname().machine
BY_NUMBER = {getattr(call, MACHINE, None): call for call in CALLS.values()}
ARCHITECTURES = {"x86_64": (317, 0xC000003E), "aarch64": (277, 0xC00000B7)}
"""The number of the call `seccomp`, and the kernel's code for the architecture."""

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
SET_MODE_FILTER = 1
NEW_LISTENER, SPEC_ALLOW = 8, 4
"""Without the second, some kernels turn off speculation for the process, which slows it down."""
LOAD, JUMP_IF_EQUAL, JUMP_IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
NUMBER_AT, ARCHITECTURE_AT, ARGUMENTS_AT = 0, 4, 16

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
GET_VERSION = PATH_BENEATH = 1
WRITE_FILE, REFER, TRUNCATE = 1 << 1, 1 << 13, 1 << 14
CHANGE_ENTRIES = 0b1_1111_1111 << 4
"""Removing a file or a folder, and making each of the seven kinds of file."""
PR_SET_NO_NEW_PRIVS = 38
QUERY_PERSONALITY, ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000
CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: int | bytes | None) -> int:
    """Raises OSError."""
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _forgo_new_privileges() -> None:
    """Landlock and seccomp ask this of a process that isn't root."""
    call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def drop_capabilities() -> None:
    """Those that a new user namespace gives, as starting a program would. Root keeps its own."""
    if os.getuid():
        call_libc("capset", struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24))


def fix_addresses() -> None:
    """For the next program. A container may not allow it."""
    with suppress(OSError):
        call_libc("personality", call_libc("personality", QUERY_PERSONALITY) | ADDR_NO_RANDOMIZE)


def restrict_writes(allowed: Iterable[Path]) -> None:
    """For this process and all that it starts. Raises OSError if the kernel can't."""
    version = call_libc("syscall", CREATE_RULESET, None, 0, GET_VERSION)
    rights = WRITE_FILE | CHANGE_ENTRIES
    if version >= 2:
        rights |= REFER
    if version >= 3:
        rights |= TRUNCATE
    ruleset = call_libc("syscall", CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in allowed:
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH)
            own = rights if path.is_dir() else rights & (WRITE_FILE | TRUNCATE)
            rule = struct.pack("=Qi", own, descriptor)
            call_libc("syscall", ADD_RULE, ruleset, PATH_BENEATH, rule, 0)
            os.close(descriptor)
    _forgo_new_privileges()
    call_libc("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def notify_of(effects: Collection[Effect]) -> int:
    """For this process and all that it starts. Returns the descriptor to listen on."""
    if MACHINE not in ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"the system calls of {MACHINE} are not known")
    seccomp, architecture = ARCHITECTURES[MACHINE]
    allow, notify = (RETURN, 0, 0, ALLOW), (RETURN, 0, 0, NOTIFY)
    program = [(LOAD, 0, 0, ARCHITECTURE_AT), (JUMP_IF_EQUAL, 1, 0, architecture), allow]
    program.append((LOAD, 0, 0, NUMBER_AT))
    for number, call in BY_NUMBER.items():
        is_read = "read" in effects and call.effect == "open"
        if number is not None and (is_read or call.effect in effects):
            body = [notify]
            if "f" in call.arguments and not is_read:
                flags = (LOAD, 0, 0, ARGUMENTS_AT + 8 * call.arguments.index("f"))
                body = [flags, (JUMP_IF_ANY_BIT, 0, 1, WRITING_FLAGS), notify, allow]
            program += [(JUMP_IF_EQUAL, 0, len(body), number), *body]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _forgo_new_privileges()
    return call_libc("syscall", seccomp, SET_MODE_FILTER, NEW_LISTENER | SPEC_ALLOW, header)
