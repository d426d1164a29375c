"""Calls of the C library that Python's own modules lack."""

import ctypes
import os

PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    """Raises OSError."""
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def forgo_new_privileges() -> None:
    """Landlock and seccomp ask this of a process that isn't root."""
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
