"""The process that starts the workers of one side, and ends them when torchpace has gone.

Run as `python -m torchpace.worker.forkserver SOCKET SCRATCH SOURCE PATH LAUNCH_METHOD`. With
`forkserver` it imports the source once, and each worker is a fork. With `spawn` it imports nothing,
and each worker is a fresh interpreter. It is never stopped, and runs no case.
"""

import gc
import os
import shutil
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from .._util.lifetime import die_with_parent
from ..protocol import channel, env_vars
from . import accelerators, imports, layout, serving
from .adapters import adapter_for
from .program import trace_if_asked

Start = Callable[[int, int], None]
"""Turns a fresh fork into a worker, given its socket and its seed."""

WARM_POOL = "TORCH_WARM_POOL"


def serve(control: Connection, start: Start) -> None:
    workers = set()
    try:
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


def forking(source: str, path: str, at_exit: ExitStack) -> Start:
    imports.arrange()
    serving.respect_own_threads()
    adapter = adapter_for(source, path)
    at_exit.callback(adapter.close)
    with _without_compile_workers():
        adapter.preload()

    def start(socket: int, seed: int) -> None:
        os.set_inheritable(socket, False)
        layout.run_scattered(seed, lambda: serving.serve(Connection(socket), adapter))

    return start


def spawning(source: str, path: str) -> Start:
    def start(socket: int, seed: int) -> None:
        os.set_inheritable(socket, True)
        arguments = [str(socket), str(seed), source, path]
        os.execv(sys.executable, [sys.executable, "-m", f"{__package__}.spawned", *arguments])

    return start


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


def main(socket: str, scratch: str, source: str, path: str, launch_method: str) -> None:
    trace_if_asked()
    os.set_inheritable(int(socket), False)
    control = Connection(int(socket))
    os.environ[env_vars.SCRATCH] = scratch
    serving.keep_sockets_in_scratch()
    status, at_exit = 1, ExitStack()
    try:
        die_with_parent(signal.SIGKILL)  # in an import that hangs, nothing notices a closed socket
        spawns = launch_method == "spawn"
        start = spawning(source, path) if spawns else forking(source, path, at_exit)
        obstacle = None if spawns else _fork_obstacle()
        gc.collect()  # or the imports' objects would bring on a full collection in every worker
        layout.fill_holes()
        layout.reserve_holes()
        die_with_parent(0)
        with suppress(ConnectionError):
            channel.send(control, {"obstacle": obstacle})
        serve(control, start)
        status = 0
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    with suppress(BaseException):
        at_exit.close()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(status)  # unloading torch takes most of a second


@contextmanager
def _without_compile_workers() -> Iterator[None]:
    """Importing some releases' Inductor starts them, and a thread. A fork starts its own anyway."""
    is_ours = WARM_POOL not in os.environ
    os.environ.setdefault(WARM_POOL, "0")
    yield
    if is_ours:
        os.environ.pop(WARM_POOL, None)


def _fork_obstacle() -> str | None:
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


if __name__ == "__main__":
    main(*sys.argv[1:])
elif __name__ == "__mp_main__":  # a process that a case has spawned, such as a loader's
    imports.arrange()
    adapter_for(*sys.argv[3:5])
