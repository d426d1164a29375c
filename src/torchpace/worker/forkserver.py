"""The process that starts the workers of one side, and ends them when torchpace has gone.

Run as `python -m torchpace.worker.forkserver SOCKET SCRATCH SOURCE PATH LAUNCH_METHOD`. With
`forkserver` it imports the source once, and each worker is a fork. With `spawn` it imports nothing,
and each worker is a fresh interpreter. It is never stopped, and runs no case.
"""

import os
import shutil
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from .._util.lifetime import die_with_parent
from ..protocol import env_vars
from ..protocol.outputs import SEED
from . import imports, layout, seeds, serving
from .adapters import adapter_for
from .forks import Start, obstacle_to_forks, serve, without_compile_workers
from .program import autotune_afresh, trace_if_asked


def forking(source: str, path: str, at_exit: ExitStack) -> Start:
    imports.arrange()
    serving.respect_own_threads()
    autotune_afresh()
    seeds.start(SEED)
    adapter = adapter_for(source, path)
    at_exit.callback(adapter.close)
    with without_compile_workers():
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
        serve(control, start, None if spawns else obstacle_to_forks())
        status = 0
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    with suppress(BaseException):
        at_exit.close()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(status)  # unloading torch takes most of a second


if __name__ == "__main__":
    main(*sys.argv[1:])
elif __name__ == "__mp_main__":  # a process that a case has spawned, such as a loader's
    imports.arrange()
    adapter_for(*sys.argv[3:5])
