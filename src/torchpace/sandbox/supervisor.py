"""The parent of one run of a command. It ends all that the command starts, whoever dies first.

It is never stopped. Its argument is a socket, on which any message after `go`, or its end, ends
the run.
"""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from .._util.lifetime import adopt_orphans, end_descendants, kill_children
from ..protocol import channel
from .enter import enter

NOT_FOUND = 127


def main() -> None:
    control = Connection(int(sys.argv[1]))
    order = channel.receive(control)
    try:
        with suppress(EOFError, ConnectionError):
            enter(order["layout"])
            adopt_orphans()
            channel.send(control, {})
            channel.receive(control)
            _supervise(control, order["words"], order["variables"])
    finally:
        end_descendants()
    os._exit(0)


def _supervise(control: Connection, words: list[str], variables: dict[str, str]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: kill_children())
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
    end_descendants()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, peak = used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss
    channel.send(control, {"code": code, "end": end, "cpu_seconds": cpu_seconds, "peak": peak})
    listener.join()


def _end_on_any_word(control: Connection) -> None:
    with suppress(EOFError, OSError):
        channel.receive(control)
    kill_children()
    with suppress(EOFError, OSError):
        channel.receive(control)
