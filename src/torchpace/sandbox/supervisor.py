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

from .._util.lifetime import adopt_orphans, end_descendants, kill_children, states_of_descendants
from ..protocol import channel
from .enter import enter

NOT_FOUND = 127
IDLE_SECONDS, POLL_SECONDS = 0.25, 0.005
"""What the command leaves running is part of it, until all of that has slept for so long."""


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
    is_ended = threading.Event()
    listener = threading.Thread(target=_end_on_any_word, args=[control, is_ended], daemon=True)
    listener.start()
    with suppress(ChildProcessError):
        while (reaped := os.wait())[0] != program.pid:
            pass
        code = os.waitstatus_to_exitcode(reaped[1])
    end = time.monotonic()
    while not code and not is_ended.is_set() and time.monotonic() < end + IDLE_SECONDS:
        states = states_of_descendants()
        if not states:
            break
        end = time.monotonic() if states - {"S", "Z"} else end
        time.sleep(POLL_SECONDS)
    end_descendants()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, peak = used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss
    channel.send(control, {"code": code, "end": end, "cpu_seconds": cpu_seconds, "peak": peak})
    listener.join()


def _end_on_any_word(control: Connection, is_ended: threading.Event) -> None:
    with suppress(EOFError, OSError):
        channel.receive(control)
    is_ended.set()
    kill_children()
    with suppress(EOFError, OSError):
        channel.receive(control)
