"""The parent of one run of a command. It ends all that the command starts, whoever dies first.

It is never stopped. Its argument is a socket, on which any message after `go`, or its end, ends
the run.
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from .._util.lifetime import adopt_orphans
from ..protocol import channel
from . import mounts

NOT_FOUND = 127


def main() -> None:
    control = Connection(int(sys.argv[1]))
    order = channel.receive(control)
    try:
        with suppress(EOFError, ConnectionError):
            mounts.enter(order["view"])
            adopt_orphans()
            channel.send(control, {})
            channel.receive(control)
            _supervise(control, order["words"], order["variables"])
    finally:
        _end_all()
        shutil.rmtree(order["view"]["scratch"], ignore_errors=True)  # the host may have been killed
    os._exit(0)


def _supervise(control: Connection, words: list[str], variables: dict[str, str]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _kill_children())
    start = time.monotonic()
    try:
        program = subprocess.Popen(words, env=variables, process_group=0)
    except OSError as error:
        print(f"{words[0]}: {error.strerror}", flush=True)
        channel.send(control, {"pid": None, "start": start})
        code = NOT_FOUND
    else:
        channel.send(control, {"pid": program.pid, "start": start})
    listener = threading.Thread(target=_end_on_any_word, args=[control], daemon=True)
    listener.start()
    with suppress(ChildProcessError):
        while (reaped := os.wait())[0] != program.pid:
            pass
        code = os.waitstatus_to_exitcode(reaped[1])
    end = time.monotonic()
    _end_all()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, peak = used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss
    channel.send(control, {"code": code, "end": end, "cpu_seconds": cpu_seconds, "peak": peak})
    listener.join()


def _end_on_any_word(control: Connection) -> None:
    with suppress(EOFError, OSError):
        channel.receive(control)
    _kill_children()
    with suppress(EOFError, OSError):
        channel.receive(control)


def _end_all() -> None:
    """The children of those that die come to this process, generation by generation."""
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _kill_children()
                time.sleep(0.001)


def _kill_children() -> None:
    for process in Path("/proc").iterdir():
        with suppress(OSError, ValueError, IndexError):
            pid, stat = int(process.name), (process / "stat").read_bytes()
            if int(stat.rpartition(b")")[2].split()[1]) == os.getpid():
                os.kill(pid, signal.SIGKILL)
