"""The process that imports a suite once, and forks a worker from it on request.

Run as `python -m torchpace.worker.forkserver SOCKET_FD SUITE SCRATCH`. It is never stopped
and runs no benchmark, so it is always there to kill its workers when torchpace dies.
"""

import multiprocessing.util
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_modules

from .._util.lifetime import die_with_parent
from ..protocol import channel
from . import layout
from . import serving as worker


def serve(control: socket.socket, suite: str) -> None:
    die_with_parent(signal.SIGKILL)  # in an import that hangs, nothing notices a closed socket
    update_sys_path(suite)
    # A module that fails here fails again in the workers of its own cases, and of no others.
    for _ in disc_modules(Path(suite).name, ignore_import_errors=True):
        pass
    layout.fill_holes()
    layout.reserve_holes()
    die_with_parent(0)
    workers = set()
    try:
        channel.send(control, {})
        while True:
            request, descriptors = channel.receive(control)
            if request["do"] == "fork":
                pid = _fork(control, descriptors, suite, request["seed"])
                workers.add(pid)
                channel.send(control, {"pid": pid})
            else:
                workers.remove(request["pid"])
                channel.send(control, {"exit_code": _reap(request["pid"])})
    except (EOFError, ConnectionError):
        pass
    finally:
        for pid in workers:
            _reap(pid)


def _fork(control: socket.socket, descriptors: Sequence[int], suite: str, seed: int) -> int:
    connection, output = descriptors
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        os.setpgid(pid, pid)  # so that one signal reaches whatever the case starts
        os.close(connection)
        os.close(output)
        return pid
    status = 1
    try:
        die_with_parent(signal.SIGKILL)
        control.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(connection, False)
        with suppress(OSError):  # when memory runs out, the kernel should pick this process
            Path("/proc/self/oom_score_adj").write_text("1000")
        layout.run_scattered(seed, lambda: worker.serve(socket.socket(fileno=connection), suite))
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


def main(descriptor: str, suite: str, scratch: str) -> None:
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    os.environ["TORCHPACE_SCRATCH"] = scratch
    # A loader's processes are killed, and would each leave a folder of sockets behind.
    usual, tempfile.tempdir = tempfile.tempdir, scratch
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = usual
    try:
        serve(control, suite)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # unloading torch takes most of a second


if __name__ == "__main__":
    main(*sys.argv[1:])
