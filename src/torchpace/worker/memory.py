"""How much memory this process holds."""

import ctypes
import gc
import os
import resource
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..protocol.metrics import OBJECT_BYTES
from . import accelerators


class _MallocInfo(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_size_t) for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd")),
        *((name, ctypes.c_size_t) for name in ("usmblks", "fsmblks", "uordblks", "fordblks")),
        ("keepcost", ctypes.c_size_t),
    ]


_mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", _MallocInfo)  # since glibc 2.33
_mallinfo.restype = _MallocInfo  # type: ignore[union-attr]


class Usage(NamedTuple):
    objects: float
    """Python's. The others are in bytes."""
    malloc: float
    """In use."""
    heap: float
    """What malloc has from the system."""
    resident: float
    gpu: float

    def rate_since(self, earlier: "Usage", calls: int) -> "Usage":
        return Usage(*((now - then) / calls for now, then in zip(self, earlier, strict=True)))


def usage(children: Iterable[int] = ()) -> Usage:
    """The `children` add their resident memory."""
    gpu, info = accelerators.allocated_bytes(), _mallinfo()
    malloc, heap = info.uordblks + info.hblkhd, info.arena + info.hblkhd
    return Usage(sys.getallocatedblocks(), malloc, heap, resident_bytes(children), gpu)


def in_use() -> float:
    """In bytes, here and on GPUs. What malloc keeps for later is left out, if it is glibc's."""
    now = usage()
    return (now.malloc + OBJECT_BYTES * now.objects if now.malloc > 1e6 else now.resident) + now.gpu


def resident_bytes(children: Iterable[int] = ()) -> int:
    pages = 0
    for pid in ("self", *children):
        with suppress(OSError):  # it has ended
            pages += int(Path(f"/proc/{pid}/statm").read_bytes().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def peak_bytes() -> int:
    """Unlike ru_maxrss, this starts anew in a fork. gVisor has only that."""
    return _status(b"VmHWM:") or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def anonymous(size: int) -> int:
    """A size of this process, less the pages of libraries and other files that it has mapped.

    How many a fault maps depends on how the file came into the page cache. So a torch that was
    just installed would seem to take tens of megabytes more.
    """
    return size - _status(b"RssFile:")


def _status(key: bytes) -> int:
    words = Path("/proc/self/status").read_bytes().partition(key)[2].split()
    return 1024 * int(words[0]) if words else 0


def new_tensor_bytes() -> int:
    """Of the tensors that Python has got hold of since `gc.freeze`, and still holds."""
    if (torch := sys.modules.get("torch")) is None:
        return 0
    sizes = {}
    for thing in gc.get_objects():
        if issubclass(type(thing), torch.Tensor):
            with suppress(RuntimeError):  # a sparse or a fake one has no storage
                storage = thing.untyped_storage()
                sizes[storage.data_ptr()] = storage.nbytes()
    return sum(sizes.values())
