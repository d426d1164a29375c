"""Giving the processes of a pair one memory layout, and the next pair another.

Where the stack or a tensor starts within its page can move a kernel's time by 25%, and forks of
one server all share its luck. Left alone, that would repeat in every pair and pass for a change.
Drawn anew for each pair, it averages out; drawn from one seed for both sides, most of it cancels.
"""

import ctypes
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

PAGE = 4096
SPAN = 2**16
"""The heap's offset is drawn within this many bytes."""
MAX_HOLES = 200_000
SMALL_SIZES = list(range(24, 136, 16))
"""Every size that glibc rounds to and that fits in what is cut off to align a tensor."""
HOLES_PER_SIZE = 256
PR_SET_THP_DISABLE, M_MMAP_THRESHOLD, RESET_PEAK = 41, -3, "5"

_reserved: list[list[int]] = []

_libc = ctypes.CDLL(None)
_libc.malloc.restype = _libc.sbrk.restype = ctypes.c_size_t
_libc.malloc.argtypes = _libc.free.argtypes = _libc.sbrk.argtypes = [ctypes.c_size_t]


def fill_holes() -> None:
    """Use up what imports have freed, which differs from one fork server to the next."""
    if hasattr(_libc, "gnu_get_libc_version"):
        end = _libc.sbrk(0)
        for size in (SPAN, 4096, 512, 88, 24):
            for _ in range(MAX_HOLES * 24 // (size + 24)):
                if _libc.malloc(size) + size > end:  # no hole was left, so the heap has grown
                    break


def reserve_holes() -> None:
    """Set small blocks aside, apart from each other, for `open_holes` to free."""
    for _ in range(2):
        _reserved.append(blocks := [])
        for size in SMALL_SIZES * HOLES_PER_SIZE + [SPAN // 2] * 32:
            blocks.append(_libc.malloc(size))
            _libc.malloc(24)


def open_holes() -> None:
    """Give small objects somewhere to go other than the scraps around a tensor's block.

    One that stays in such a scrap keeps the block from being used for its like again. A call then
    cycles through more memory than it needs, in some processes and not in others.
    """
    for block in _reserved.pop() if _reserved else []:
        _libc.free(block)


def release_free_memory() -> None:
    """From now on, each page that the heap needs beyond what is in use costs one page fault."""
    if hasattr(_libc, "malloc_trim"):
        _libc.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _libc.malloc_trim(ctypes.c_size_t(0))


def unmap_freed_blocks() -> None:
    """From now on each large block is fresh memory, which goes back to the system when it is freed.

    The process's peak then shows what it needs, whatever holes its heap has.
    """
    release_free_memory()
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(M_MMAP_THRESHOLD, SPAN)
        end = _libc.sbrk(0)
        while 0 < _libc.malloc(SPAN) < end:
            pass
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text(RESET_PEAK)


def run_scattered(seed: int, function: Callable[[], None]) -> None:
    rng = random.Random(seed)
    _call_at(
        rng.randrange(PAGE), rng.randrange(256), lambda: _scatter_heap(rng), open_holes, function
    )


def _scatter_heap(rng: random.Random) -> None:
    blocks = [_libc.malloc(rng.randrange(1, 2 ** rng.randrange(5, 15))) for _ in range(64)]
    for block in blocks[: rng.randrange(64) : 2]:
        _libc.free(block)
    # Last, as some of those went into holes, which differ from one fork server to the next.
    start = _libc.malloc(SPAN // 2) + SPAN // 2
    _libc.malloc(SPAN // 2 + (rng.randrange(SPAN) - start) % SPAN)


def _call_at(offset: int, fallback: int, *functions: Callable[[], None]) -> None:
    """Call with the stack pointer at `offset` within its page, or else `fallback` steps down."""
    errors: list[BaseException] = []
    seen: list[int] = []

    def call() -> None:
        try:
            for function in functions:
                function()
        except BaseException as error:  # ctypes would print it and go on
            errors.append(error)

    _deeper(0, lambda: seen.extend(_stack_pointer()))
    _deeper(1, lambda: seen.extend(_stack_pointer()))
    steps = fallback
    if len(seen) == 2:
        steps = min(range(256), key=lambda n: (seen[0] + n * (seen[1] - seen[0]) - offset) % PAGE)
    _deeper(steps, call)
    if errors:
        raise errors[0]


def _deeper(steps: int, function: Callable[[], object]) -> None:
    """C arguments that nobody reads let Python move the stack by small steps."""
    in_registers = 8
    ctypes.PYFUNCTYPE(None)(function)(*[0] * (in_registers + 2 * steps))


def _stack_pointer() -> list[int]:
    try:
        return [int(Path("/proc/self/syscall").read_text().split()[-2], 16)]
    except (OSError, ValueError, IndexError):
        return []
