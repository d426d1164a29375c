"""The limits on this process: a command's whole time, and its container's cores and memory."""

import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from .errors import TorchpaceError

MAX_TIMER_SECONDS = 1e8
"""The kernel's timer takes no more."""
RARE_GC = 100_000
"""Each full collection goes through all that is imported, and the project's syntax trees."""

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


class TimeUp(BaseException):
    """Like Ctrl-C, it passes what handles a failed case or build, and cleans up on its way."""


class OutOfTime(TorchpaceError):
    exit_code = 3


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        """`seconds` are those of `--total`. With them, it needs the main thread."""
        self.seconds, self.at = seconds, time.time() + (seconds or math.inf)

    @property
    def has_passed(self) -> bool:
        return time.time() >= self.at

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Raises TimeUp once, wherever the block is by then. If that ends the block, OutOfTime."""
        if self.seconds is None:
            yield
            return
        usual = signal.signal(signal.SIGALRM, _time_up)
        try:
            if (left := self.at - time.time()) <= 0:
                raise TimeUp
            signal.setitimer(signal.ITIMER_REAL, min(left, MAX_TIMER_SECONDS))
            yield
        except TimeUp:
            raise OutOfTime(
                f"--total {self.seconds:g}s ran out while the sides were being installed or "
                "imported. Raise it. What was installed is kept."
            ) from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, usual)


def _time_up(number: int, frame: object) -> NoReturn:
    raise TimeUp


def usable_cores(allowed: int | None = None) -> int:
    """How many it can keep busy without being throttled. `allowed` is how many it may run on."""
    if allowed is None:
        allowed = len(os.sched_getaffinity(0))
    quotas = [_words(folder, "cpu.max") for folder in _groups("")]
    quotas += [
        _words(f, "cpu.cfs_quota_us") + _words(f, "cpu.cfs_period_us") for f in _groups("cpu")
    ]
    shares = [int(one[0]) // int(one[1]) for one in quotas if one[1:] and one[0].isdecimal()]
    return max(1, min([allowed, *shares]))


def memory_limits() -> Iterator[tuple[int, int]]:
    """For each limit, the bytes that are left and those that it allows. Caches count as free."""
    files = {
        "": ("memory.max", "memory.current", ""),
        "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    }
    for controller, (most, current, prefix) in files.items():
        for folder in _groups(controller):
            limit, used = _words(folder, most), _words(folder, current)
            if limit and used and limit[0].isdecimal():
                words = _words(folder, "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=False))
                cached = sum(
                    int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive")
                )
                yield int(limit[0]) - int(used[0]) + cached, int(limit[0])


def oom_kills_cgroup() -> bool:
    """Whether running out of memory ends all its processes, as in Kubernetes since 1.28."""
    return any(_words(folder, "memory.oom.group") == ["1"] for folder in _groups(""))


def _groups(controller: str) -> Iterator[Path]:
    """Its own and those above it. Version 2 of cgroups has one tree, with no controller's name."""
    for line in _words(MEMBERSHIP.parent, MEMBERSHIP.name):
        _, controllers, path = [*line.split(":", 2), "", ""][:3]
        if path and controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / controller / folder for folder in (own, *own.parents))


def _words(folder: Path, name: str) -> list[str]:
    try:
        return (folder / name).read_text().split()
    except OSError:
        return []
