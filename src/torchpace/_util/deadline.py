"""A limit on a command's whole time, which also ends whatever it is waiting for."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

LONGEST = 1e8
"""In seconds. The kernel's timer takes no more."""


class TimeUp(BaseException):
    """Like Ctrl-C, it passes what handles a failed case or build, and cleans up on its way."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raises TimeUp once, wherever the block is by then. With seconds, it needs the main thread."""
    if seconds is None:
        yield
        return
    usual = signal.signal(signal.SIGALRM, _time_up)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, LONGEST))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def _time_up(number: int, frame: object) -> NoReturn:
    raise TimeUp
