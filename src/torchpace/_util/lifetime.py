"""Tying a process's life to its parent's."""

import ctypes
import sys


def die_with_parent(signal_number: int) -> None:
    """Have the kernel send this signal when the parent ends. 0 takes that back."""
    if sys.platform == "linux":
        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal_number)
