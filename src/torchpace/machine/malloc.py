"""Making glibc's allocator behave alike in every process, unless the user has chosen another."""

import platform
import re
from collections.abc import Mapping

_TUNABLES = [
    # Tensors are aligned, and the scraps cut off to align them go to these two caches. There
    # they keep a freed tensor's block from being used again, so the heap grows on random calls.
    "tcache_count=0",
    "mxfast=0",
    # Huge pages. How scattered its small ones happen to be moves a process's copies by 5%.
    "hugetlb=1",
]
TUNING = {
    # By default glibc hands freed memory back or keeps it depending on what a process did
    # before, so one call takes no page fault in one process and thousands in the next.
    # These keep what it keeps at best: every block under its largest threshold, 32 MiB.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _TUNABLES),
}
IS_GLIBC = platform.libc_ver()[0] == "glibc"

_CHOICE = re.compile(
    r"MALLOC_(MMAP_THRESHOLD|TRIM_THRESHOLD|TOP_PAD|MMAP_MAX)_=."
    r"|GLIBC_TUNABLES=.*glibc\.malloc\.(?!arena)|LD_PRELOAD=.*alloc"
)


def is_chosen(variables: Mapping[str, str]) -> bool:
    return any(_CHOICE.match(f"{name}={value}") for name, value in variables.items())


def tuned(variables: Mapping[str, str]) -> dict[str, str]:
    """The same with TUNING added. What they set themselves stays."""
    tunables = variables.get("GLIBC_TUNABLES")
    if tunables and not is_chosen({"GLIBC_TUNABLES": tunables}):
        return {**TUNING, **variables, "GLIBC_TUNABLES": f"{tunables}:{TUNING['GLIBC_TUNABLES']}"}
    return {**TUNING, **variables}
