"""A GPU on a scripted clock. It behaves as these documents say, and no better:

- Launches return at once, kernels run in order, and events are stamped when the queue reaches them
  (torch's "CUDA semantics", under "Asynchronous execution").
- Once the driver is started, also by `is_available()`, a fork can't use it (torch's
  "Multiprocessing best practices", under "Poison fork").
- In exclusive-process mode a second context is refused, and CUDA_VISIBLE_DEVICES is read once
  (NVIDIA's CUDA C++ Programming Guide, under "Compute Modes" and "CUDA Environment Variables").
- All processes share a card's memory, and get theirs back when they end.
- On a nearly full card the allocator frees its cache and tries again, which `memory_stats` counts.
- The first launch of a kernel tries several algorithms, as with `cudnn.benchmark`.

Processes meet in the folder that SIMULATED_GPU names, where machine.json describes the cards.
"""

import fcntl
import json
import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

LAUNCH = 50e-6
AUTOTUNING = 0.5
CYCLES_PER_SECOND = 1.5e9


@dataclass
class Machine:
    cards: list = field(default_factory=lambda: ["Sim A100", "Sim L4"])
    capability: tuple = (8, 0)
    driver: str = "580.65.06"
    cuda: int = 13000
    memory: int = 2**30
    exclusive: bool = False
    synchronizes: bool = True
    """False is as if nobody had called `synchronize`."""
    throttled_readings: int = 0
    """How many of NVML's first answers say that the card is throttled."""
    throttled_by: str = "SwThermalSlowdown"
    strangers: list = field(default_factory=list)
    display: bool = False
    persistent: bool = True
    has_nvml: bool = True
    pid_offset: int = 0
    """In a container, NVML gives other numbers than `getpid`."""

    @classmethod
    def read(cls):
        return cls(**json.loads((folder() / "machine.json").read_text()))


class OutOfMemory(RuntimeError):
    pass


def folder():
    return Path(os.environ["SIMULATED_GPU"])


def plug_in(path, **facts):
    """Returns the variables that make a process find these cards."""
    path.mkdir(exist_ok=True)
    (path / "machine.json").write_text(json.dumps(facts))
    return {"SIMULATED_GPU": str(path)}


def uuid(card):
    return f"0000000{card}-aaaa-bbbb-cccc-dddddddddddd"


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def is_stopped(pid):
    """Or about to be. A busy machine takes a while to deliver the signal."""
    with suppress(OSError):
        masks = re.findall(r"Pnd:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())
        return (
            any(int(mask, 16) >> signal.SIGSTOP - 1 & 1 for mask in masks) or state_of(pid) == "T"
        )


def contexts(card):
    """The bytes that each live process holds."""
    found = {int(path.suffix[1:]): path for path in folder().glob(f"context-{card}.*")}
    return {pid: path.stat().st_size for pid, path in found.items() if state_of(pid) not in "XZ"}


class Gpu:
    """One process's view."""

    def __init__(self):
        self.machine = Machine.read()
        self.now = self.idle_at = 0.0
        self.index, self.card = 0, None
        self.allocated = self.peak = 0
        self.trace = None
        self.out_of_memory, self.retries = OutOfMemory, 0
        self._driver_pid, self._visible, self._tuned, self._queued = None, [], set(), 0

    def clock(self):
        self.now += 1e-7
        return self.now

    def is_in_bad_fork(self):
        return self._driver_pid not in (None, os.getpid())

    def visible(self):
        if self._driver_pid is None:
            self._driver_pid = os.getpid()
            every = ",".join(map(str, range(len(self.machine.cards))))
            listed = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
            self._visible = [int(name) for name in listed if name and name in every.split(",")]
        return self._visible

    def is_available(self):
        return bool(self.visible()) and self.machine.cuda >= 13000

    def init(self):
        if self.is_in_bad_fork():
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        if self.card is not None:
            return
        if not self.visible():
            raise RuntimeError("No CUDA GPUs are available")
        if not self.is_available():
            found = f"found version {self.machine.cuda}"
            raise RuntimeError(f"The NVIDIA driver on your system is too old ({found}).")
        card = self.visible()[self.index]
        if self.machine.exclusive:
            try:
                lock = os.open(folder() / f"lock-{card}", os.O_CREAT)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
                raise RuntimeError(message) from None
        self.card = card
        self._own("context").touch()

    def allocate(self, size):
        """A negative size frees."""
        self.init()
        with (folder() / "machine.json").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if sum(contexts(self.card).values()) + size > self.machine.memory:
                raise self.out_of_memory(f"CUDA out of memory. Tried to allocate {size} bytes.")
            self.retries += sum(contexts(self.card).values()) + size > 0.95 * self.machine.memory
            self.allocated += size
            os.truncate(self._own("context"), self.allocated)
        self.peak = max(self.peak, self.allocated)

    def launch(self, name, seconds, host=LAUNCH):
        self.init()
        if tuple(self.machine.capability) < (7, 5):
            raise RuntimeError(
                "CUDA error: no kernel image is available for execution on the device"
            )
        if name not in self._tuned:
            self._tuned.add(name)
            self.now = max(self.now, self.idle_at) + AUTOTUNING
        called = self.now
        self.now += host
        start = self.enqueue(seconds)
        if self.trace is not None:
            self.trace.kernel(name, called, self.now, start, self.idle_at)

    def enqueue(self, seconds):
        """Returns when it will start."""
        self._queued += 1
        if self._queued % 50 == 1:  # again and again, as stopping a process takes a moment
            self._own("queued").touch()
            others = (path.suffix[1:] for path in folder().glob(f"queued-{self.card}.*"))
            if any(map(is_stopped, others)):
                (folder() / "stopped with a queue").touch()
        start = max(self.now, self.idle_at)
        self.idle_at = start + seconds
        return start

    def wait(self):
        self.now = max(self.now, self.idle_at)
        if self._queued:
            self._queued = 0
            self._own("queued").unlink()

    def synchronize(self, index=None):
        self.init()
        if self.machine.synchronizes:
            self.wait()

    def _own(self, kind):
        return folder() / f"{kind}-{self.card}.{os.getpid()}"


class RealTimeGpu(Gpu):
    """For commands, which are timed from outside."""

    @property
    def now(self):
        return time.monotonic()

    @now.setter
    def now(self, moment):
        if (seconds := moment - time.monotonic()) > 0:
            time.sleep(seconds)

    def launch(self, name, seconds, host=LAUNCH):
        self._tuned.add(name)
        super().launch(name, seconds, host)
