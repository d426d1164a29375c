"""What every fork server does: fork on request, and find out whether a fork would work."""

import gc
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from .._util.lifetime import die_with_parent
from ..protocol import channel
from ..protocol.commands import Head
from . import accelerators, layout, seeds

Start = Callable[[int, int], None]
"""Turns a fresh fork into a worker, given its socket and its seed."""

WARM_POOL = "TORCH_WARM_POOL"


def serve(
    control: Connection, start: Start, obstacle: str | None = None, head: Head | None = None
) -> None:
    """Once the imports are done. The host then hears of the `obstacle`, and a script's `head`."""
    gc.collect()  # or the imports' objects would bring on a full collection in every worker
    seeds.keep_for_forks()
    layout.fill_holes()
    layout.reserve_holes()
    die_with_parent(0)
    workers = set()
    try:
        channel.send(control, {"obstacle": obstacle, "head": head})
        while (request := channel.receive(control))["do"] != "exit":
            if request["do"] == "fork":
                workers.add(pid := _fork(control, start, request["seed"]))
                channel.send(control, {"pid": pid})
            else:
                workers.remove(request["pid"])
                channel.send(control, {"exit_code": _reap(request["pid"])})
    except (EOFError, ConnectionError):
        pass
    finally:
        for pid in workers:
            _reap(pid)


def _fork(control: Connection, start: Start, seed: int) -> int:
    connection, output = recv_handle(control), recv_handle(control)
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        with suppress(PermissionError):  # it has done that itself, and is a new program by now
            os.setpgid(pid, pid)  # so that one signal reaches whatever the case starts
        os.close(connection)
        os.close(output)
        return pid
    status = 1
    try:
        os.setpgid(0, 0)
        die_with_parent(signal.SIGKILL)
        control.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        with suppress(OSError):  # when memory runs out, the kernel should pick this process
            Path("/proc/self/oom_score_adj").write_text("1000")
        start(connection, seed)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _reap(pid: int) -> int:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@contextmanager
def without_compile_workers() -> Iterator[None]:
    """Importing some releases' Inductor starts them, and a thread. A fork starts its own anyway."""
    is_ours = WARM_POOL not in os.environ
    os.environ.setdefault(WARM_POOL, "0")
    yield
    if is_ours:
        os.environ.pop(WARM_POOL, None)


def obstacle_to_forks() -> str | None:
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
