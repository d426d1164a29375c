"""The host's end of a fork server and of its workers."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import psutil

from .._util.files import TemporaryFolder
from .._util.text import one_line
from ..protocol import channel, env_vars
from ..protocol.commands import Head
from .failures import (
    NO_REASON,
    CaseError,
    CaseFailed,
    CaseSkipped,
    WorkerMessages,
    decoded_output,
    failure_reason,
    timeout_reason,
)
from .target import AdapterSpec, Target

KEPT_OUTPUT = 2**16
MAX_OUTPUT = 2**26
"""A process that prints more than this is timing its output."""
IMPORT_TIMEOUT = 600

Reply = dict[str, Any]


class _Process:
    """Speaks through protocol/channel.py, and drains the process's output while it waits."""

    pid: int

    def __init__(self) -> None:
        self._connection, self._their_connection = Pipe()
        self._pipe, self._their_pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._tail = b""
        self._printed = 0
        self._closed = False

    def send(self, do: str, descriptors: Sequence[int] = (), **arguments: Any) -> None:
        with suppress(ConnectionError):  # `receive` finds out why
            channel.send(self._connection, {"do": do, **arguments})
            for descriptor in descriptors:
                send_handle(self._connection, descriptor, self.pid)

    def receive(self, timeout: float) -> Reply:
        deadline = time.monotonic() + timeout
        watched = [self._connection.fileno(), self._pipe]
        while True:
            ready = wait(watched, 0.25)
            if self._pipe in ready and not self._drain():
                watched.remove(self._pipe)
            if self._connection.fileno() in ready:
                try:
                    return channel.receive(self._connection)
                except (EOFError, OSError):
                    raise self._died() from None
            if self._printed > MAX_OUTPUT:
                raise self._failed(f"printed over {MAX_OUTPUT >> 20} MiB; keep it quiet to time it")
            if time.monotonic() > deadline:
                raise self._failed(timeout_reason(timeout))
            if not ready and not self._is_alive():  # a child of its own holds the socket open
                raise self._died()

    def close(self) -> int | None:
        """Kill the process and all that it started, and return its exit code."""
        if self._closed:
            return None
        self._closed = True
        try:
            return self._kill()
        finally:
            self._drain()
            self._connection.close()
            os.close(self._pipe)

    def _kill(self) -> int:
        raise NotImplementedError

    def _handed_over(self) -> None:
        self._their_connection.close()
        os.close(self._their_pipe)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _drain(self) -> bool:
        """Returns False once nothing can write to the pipe any more."""
        try:
            chunk = os.read(self._pipe, 2**20)
        except BlockingIOError:
            return True
        self._printed += len(chunk)
        self._tail = (self._tail + chunk)[-KEPT_OUTPUT:]
        return bool(chunk)

    def _is_alive(self) -> bool:
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def _failed(self, reason: str) -> CaseFailed:
        self.close()
        return CaseFailed(reason)

    def _died(self) -> CaseFailed:
        deadline = time.monotonic() + 2  # it may still be printing its traceback
        while self._is_alive() and time.monotonic() < deadline:
            self._drain()
            time.sleep(0.005)
        code = self.close()
        output = decoded_output(self._tail, KEPT_OUTPUT)
        return CaseFailed(failure_reason(output, 1 if code is None else code), output)


class ForkServer(_Process):
    """Imports the source in the background until `wait_until_ready` is called."""

    def __init__(
        self,
        target: Target,
        adapter: AdapterSpec,
        variables: Mapping[str, str],
        tuned: bool = False,
    ) -> None:
        super().__init__()
        self._temporary = TemporaryFolder()
        self.scratch = self._temporary.path
        self.spawns = adapter.launch_method == "spawn"
        self.obstacle: str | None = None
        """Once it is ready: what importing has started, if that keeps a fork from working."""
        self.head: Head | None = None
        """Once it is ready, if it is a script."""
        descriptor = self._their_connection.fileno()
        arguments = [descriptor, self.scratch, adapter.kind, adapter.path, adapter.launch_method]
        words = [str(target.python), "-m", "torchpace.worker.forkserver", *map(str, arguments)]
        own = {env_vars.SERVER: str(descriptor)} if adapter.words else {}
        try:
            launcher = adapter.launcher(self.scratch) if adapter.launcher else []
            self._process = subprocess.Popen(
                [*launcher, *(adapter.words or words)],
                env=target.environ({**variables, **os.environ, **own}, tuned),
                cwd=self.scratch,
                stdin=subprocess.DEVNULL,
                stdout=self._their_pipe,
                stderr=self._their_pipe,
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C is for the host, which then cleans up
            )
        finally:
            self._handed_over()
        self.pid = self._process.pid
        self._ready = False
        self._asking = threading.Lock()

    def ask(self, do: str, descriptors: Sequence[int] = (), **arguments: Any) -> Reply:
        """From any thread."""
        with self._asking:
            if self._closed:
                raise CaseFailed("its fork server has ended")
            self.send(do, descriptors, **arguments)
            return self.receive(60)

    def reap(self, pid: int) -> int:
        """Kill one of its forks, and return the exit code."""
        if self.usable:
            with suppress(CaseError):
                return int(self.ask("reap", pid=pid).get("exit_code", -signal.SIGKILL))
        return -signal.SIGKILL

    @property
    def usable(self) -> bool:
        return not self._closed and self._process.poll() is None

    def wait_until_ready(self) -> None:
        if not self._ready:
            said = self.receive(IMPORT_TIMEOUT)
            self.obstacle, self.head = said["obstacle"], said["head"] and Head(*said["head"])
            self._ready = True

    def _kill(self) -> int:
        if self._ready:
            self.send("exit")  # it kills its workers first
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
        self._signal(signal.SIGKILL)
        code = self._process.wait()
        self._temporary.close()
        return code


class WorkerHandle(_Process):
    def __init__(self, server: ForkServer, timeout: float, seed: int = 0) -> None:
        """Workers with the same `seed` get the same memory layout."""
        super().__init__()
        self.server = server
        self.spawned = server.spawns
        self.timeout = timeout
        self.messages = WorkerMessages()
        self._helpers: list[int] = []
        try:
            descriptors = [self._their_connection.fileno(), self._their_pipe]
            self.pid = server.ask("fork", descriptors, seed=seed)["pid"]
        finally:
            self._handed_over()
        self.origin = self.pid if self.spawned else server.pid
        """The process whose addresses it has."""

    def ask(self, do: str, **arguments: Any) -> Reply:
        self.send(do, **arguments)
        return self.answer()

    def answer(self, timeout: float | None = None) -> Reply:
        reply = self.receive(timeout or self.timeout)
        self._helpers = [thread for thread in reply.get("threads", ()) if thread != self.pid]
        for message in reply.get("messages", []):
            self.messages.add(message)
        if "skipped" in reply:
            raise CaseSkipped(one_line(reply["skipped"]) or NO_REASON)
        return reply

    def pause(self) -> None:
        """A waiting thread pool spins, and would slow down whoever has the turn."""
        # The thread that gets the signal stops the others. The main one may wait a tick for a core.
        for thread in self._helpers[:1]:
            with suppress(OSError):
                if Path(f"/proc/{self.pid}/task/{thread}").exists():
                    os.kill(thread, signal.SIGSTOP)
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def end(self) -> None:
        self._signal(signal.SIGKILL)

    def has_children(self) -> bool:
        with suppress(psutil.Error):
            return bool(psutil.Process(self.pid).children())
        return False

    def last_core(self) -> int | None:
        """The scheduler found it free."""
        with suppress(psutil.Error):
            return int(psutil.Process(self.pid).cpu_num())
        return None

    def keep_to(self, cores: Collection[int]) -> None:
        with suppress(OSError):
            os.sched_setaffinity(self.pid, cores)

    def limit_memory(self, more: int) -> None:
        """Allocating so many bytes beyond what it has now fails, and harms nothing else."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + more,) * 2)

    def resident_bytes(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def _kill(self) -> int:
        self.end()
        return self.server.reap(self.pid)
