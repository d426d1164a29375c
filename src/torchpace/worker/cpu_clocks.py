"""A fork's CPU clocks start at 0. Those that a script reads go on from its head's."""

import os
import threading
import time
from collections.abc import Callable
from functools import wraps

CLOCKS = ("process_time", "process_time_ns", "thread_time", "thread_time_ns")


class CpuClocks:
    """Is made before the script starts, which may import them by name."""

    def __init__(self) -> None:
        self._usual = {name: getattr(time, name) for name in CLOCKS}
        self._at_fork = dict.fromkeys(CLOCKS, 0)
        self._offsets = dict(self._at_fork)
        self._main = threading.get_ident()
        vars(time).update({name: self._shifted(name) for name in CLOCKS})

    def stop(self) -> None:
        """At the end of the head."""
        self._at_fork = {name: clock() for name, clock in self._usual.items()}

    def go_on(self) -> None:
        """In a fork. Its own forks start at 0, as ever."""
        self._offsets.update(self._at_fork)
        os.register_at_fork(after_in_child=lambda: self._offsets.update(dict.fromkeys(CLOCKS, 0)))

    def _shifted(self, name: str) -> Callable[[], float]:
        usual, offsets, of_all = self._usual[name], self._offsets, name.startswith("process")

        @wraps(usual)
        def clock() -> float:
            now: float = usual()
            return now + offsets[name] if of_all or threading.get_ident() == self._main else now

        return clock
