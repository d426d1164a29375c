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
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

from .._util.lifetime import adopt_orphans, end_descendants, kill_children, states_of_descendants
from ..protocol import channel
from .enter import enter, watch

NOT_FOUND = 127
POLL_SECONDS, POLLS = 0.005, 50
"""What the command leaves behind is part of it, until it sleeps in most of so many polls."""


Order = dict[str, Any]


class Fork(NamedTuple):
    pid: int


Launch = Callable[[Order], "Fork | subprocess.Popen[bytes]"]
"""Starts the command, in a process group of its own."""


def main() -> None:
    def launch(order: Order) -> "subprocess.Popen[bytes]":
        first = partial(watch, order["layout"]) if _watches_reads(order) else None
        words, variables = order["words"], order["variables"]
        return subprocess.Popen(words, env=variables, process_group=0, preexec_fn=first)

    serve(Connection(int(sys.argv[1])), launch)


def serve(control: Connection, launch: Launch) -> NoReturn:
    order = channel.receive(control)
    with open(order["stdout"], "wb") as pipe:  # noqa: PTH123
        os.dup2(pipe.fileno(), 1)
    try:
        with suppress(EOFError, ConnectionError):
            if order["layout"]:
                enter(order["layout"] | ({"watched": []} if _watches_reads(order) else {}))
            adopt_orphans()
            channel.send(control, {})
            channel.receive(control)
            _supervise(control, order, launch)
    finally:
        end_descendants()
    os._exit(0)


def _watches_reads(order: Order) -> bool:
    """Then only the command is watched. Or without a host, this process couldn't read /proc."""
    return "read" in order["layout"]["watched"]


def _supervise(control: Connection, order: Order, launch: Launch) -> None:
    start, pid = time.monotonic(), None
    try:
        program = launch(order)  # once a Popen is freed, it reaps its process
        pid = program.pid
    except OSError as error:
        print(f"{order['words'][0]}: {error.strerror}", flush=True)
        code = NOT_FOUND
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: kill_children())
    channel.send(control, {"pid": pid, "start": start})
    is_ended = threading.Event()
    listener = threading.Thread(target=_end_on_any_word, args=[control, is_ended], daemon=True)
    listener.start()
    own_seconds = 0.0
    with suppress(ChildProcessError):
        while (reaped := os.wait4(-1, 0))[0] != pid:
            pass
        code, own_seconds = os.waitstatus_to_exitcode(reaped[1]), reaped[2].ru_utime
    end = time.monotonic()
    if not code:
        code, end = _wait_for_background(own_seconds, is_ended)
    end_descendants()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, peak = used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss
    channel.send(control, {"code": code, "end": end, "cpu_seconds": cpu_seconds, "peak": peak})
    listener.join()


def _wait_for_background(own_seconds: float, is_ended: threading.Event) -> tuple[int, float]:
    """Returns an exit code, and when the work ended.

    The code of a process counts only if it did more than the command, which then was its launcher.
    """
    end, working = time.monotonic(), []
    try:
        while not is_ended.is_set():
            pid, status, used = os.wait4(-1, os.WNOHANG)
            if pid and os.waitstatus_to_exitcode(status) > 0 and used.ru_utime > own_seconds:
                return os.waitstatus_to_exitcode(status), time.monotonic()
            if not pid and "T" not in (states := states_of_descendants()):  # the other side's turn
                working.append(bool(states - {"S", "Z"}))
            if len(working) == POLLS:
                if sum(working) < POLLS / 2:
                    break
                end, working = time.monotonic(), []
            time.sleep(0 if pid else POLL_SECONDS)
    except ChildProcessError:
        end = time.monotonic()
    return 0, end


def _end_on_any_word(control: Connection, is_ended: threading.Event) -> None:
    with suppress(EOFError, OSError):
        channel.receive(control)
    is_ended.set()
    kill_children()
    with suppress(EOFError, OSError):
        channel.receive(control)
