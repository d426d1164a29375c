"""What Linux lets a process arrange with its relatives."""

import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def die_with_parent(signal_number: int) -> None:
    """Have the kernel send this signal when the parent ends. 0 takes that back."""
    pr_set_pdeathsig = 1
    ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal_number)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes this process's child."""
    pr_set_child_subreaper = 36
    ctypes.CDLL(None).prctl(pr_set_child_subreaper, 1)


def allow_profilers() -> None:
    """Many systems let only its ancestors read a process's memory."""
    pr_set_ptracer, anyone = 0x59616D61, ctypes.c_ulong(-1)
    ctypes.CDLL(None).prctl(pr_set_ptracer, anyone)


def end_descendants() -> None:
    """After `adopt_orphans`, they come to this process generation by generation."""
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                kill_children()
                time.sleep(0.001)


def kill_children() -> None:
    for pid in _children_by_parent()[os.getpid()]:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def descendants() -> list[int]:
    children = _children_by_parent()
    for pid in (family := children[os.getpid()]):
        family += children[pid]
    return family


def states_of_descendants() -> set[str]:
    """Of all their threads."""
    return {state for pid in descendants() for state in thread_states(pid)}


def thread_states(pid: int) -> Iterator[str]:
    """Such as R for running and S for sleeping. A thread that has just ended is left out."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                yield from _stat(thread)[:1]


def _children_by_parent() -> defaultdict[int, list[int]]:
    found = defaultdict(list)
    for process in Path("/proc").iterdir():
        with suppress(OSError, ValueError, IndexError):
            pid = int(process.name)
            found[int(_stat(process)[1])].append(pid)
    return found


def _stat(process: Path) -> list[str]:
    """The fields that follow its name."""
    return (process / "stat").read_bytes().rpartition(b")")[2].decode().split()
