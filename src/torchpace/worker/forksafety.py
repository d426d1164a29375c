"""Whether a fork of this process would still work."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from . import accelerators

WARM_POOL = "TORCH_WARM_POOL"


@contextmanager
def without_compile_workers() -> Iterator[None]:
    """Importing some releases' Inductor starts them, and a thread. A fork starts its own anyway."""
    is_ours = WARM_POOL not in os.environ
    os.environ.setdefault(WARM_POOL, "0")
    yield
    if is_ours:
        os.environ.pop(WARM_POOL, None)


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
    """`torch.cuda.is_available()` is enough to start the driver, which only a fork can tell.

    torch calls the fork bad even if it found no device, when nothing is lost.
    """
    with suppress(Exception):
        modules = accelerators.backends().values()
        bad = [module for module in modules if getattr(module, "_is_in_bad_fork", bool)()]
        return any(map(_may_have_a_device, bad))
    return False


def _may_have_a_device(module: Any) -> bool:
    with suppress(Exception):
        return bool(module.device_count())
    return True
