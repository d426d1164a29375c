"""Whether a fork of this process would still work."""

import os
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from . import accelerators


def obstacle() -> str | None:
    """What has been started that a fork would lack: threads, an accelerator or its driver."""
    if started := accelerators.started():
        return next(iter(started)).upper()
    # Some libraries, such as OpenBLAS, end their threads before a fork and start them again when
    # they are needed. Only those count that are still there after one.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (pid := os.fork()):
            os._exit(_is_bad_fork())
    if os.waitpid(pid, 0)[1]:
        return "a GPU's driver"
    threads = threading.active_count()
    with suppress(OSError):  # also those of C libraries, such as OpenMP's and CUDA's driver's
        threads = max(threads, len(list(Path("/proc/self/task").iterdir())))
    return "threads" if threads > 1 else None


def _is_bad_fork() -> bool:
    """`torch.cuda.is_available()` is enough to start the driver, which only a fork can tell."""
    with suppress(Exception):
        modules = accelerators.backends().values()
        return any(getattr(module, "_is_in_bad_fork", bool)() for module in modules)
    return False
