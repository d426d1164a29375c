"""The host's end of a parent process and of its workers."""

import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil

from .._util.text import one_line
from ..envs.revisions import Installation
from .outcomes import NO_REASON, WorkerMessages, failure_reason, timeout_reason

KEPT_OUTPUT = 2**16
MAX_OUTPUT = 2**26
"""A process that prints more than this is timing its output."""
IMPORT_TIMEOUT = 600

_LENGTH = struct.Struct("<I")


class NoNumber(Exception):
    """A process was skipped or has failed."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.output = output

    def __reduce__(self) -> tuple[Any, ...]:
        return NoNumber, (self.status, self.reason, self.output)


class _Process:
    """Speaks through protocol/channel.py, and drains the process's output while it waits."""

    pid: int

    def __init__(self) -> None:
        self._socket, self._their_socket = socket.socketpair()
        self._pipe, self._their_pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._tail = b""
        self._printed = 0
        self._closed = False

    def send(self, do: str, descriptors: Sequence[int] = (), **arguments: Any) -> None:
        body = json.dumps({"do": do, **arguments}).encode()
        with suppress(ConnectionError):  # `receive` finds out why
            if descriptors:
                socket.send_fds(self._socket, [_LENGTH.pack(len(body)) + body], descriptors)
            else:
                self._socket.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self, timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        data = b""
        watched = [self._socket.fileno(), self._pipe]
        while len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
            ready = select.select(watched, [], [], 0.25)[0]
            if self._pipe in ready and not self._drain():
                watched.remove(self._pipe)
            if self._socket.fileno() in ready:
                part = b""
                with suppress(ConnectionError):
                    part = self._socket.recv(2**20)
                if not part:
                    raise self._died()
                data += part
            elif self._printed > MAX_OUTPUT:
                raise self._failed(f"printed over {MAX_OUTPUT >> 20} MiB; keep it quiet to time it")
            elif time.monotonic() > deadline:
                raise self._failed(timeout_reason(timeout))
            elif not ready and not self._is_alive():  # a child of its own holds the socket open
                raise self._died()
        reply: dict[str, Any] = json.loads(data[_LENGTH.size :])
        return reply

    def close(self) -> int | None:
        """Kill the process and all that it started, and return its exit code."""
        if self._closed:
            return None
        self._closed = True
        try:
            return self._kill()
        finally:
            self._drain()
            self._socket.close()
            os.close(self._pipe)

    def _kill(self) -> int:
        raise NotImplementedError

    def _handed_over(self) -> None:
        self._their_socket.close()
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

    def _failed(self, reason: str) -> NoNumber:
        self.close()
        return NoNumber("failed", reason)

    def _died(self) -> NoNumber:
        deadline = time.monotonic() + 2  # it may still be printing its traceback
        while self._is_alive() and time.monotonic() < deadline:
            self._drain()
            time.sleep(0.005)
        code = self.close()
        output = self._tail.decode(errors="replace")
        return NoNumber("failed", failure_reason(output, 1 if code is None else code), output)


class ForkServer(_Process):
    """Imports the suite in the background until `wait_until_ready` is called."""

    def __init__(
        self, installation: Installation, suite: Path, variables: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp(prefix="torchpace-"))
        descriptor = self._their_socket.fileno()
        arguments = [str(descriptor), str(suite.absolute()), str(self.scratch)]
        try:
            self._process = subprocess.Popen(
                [installation.python, "-m", "torchpace.worker.forkserver", *arguments],
                env=installation.environ({**variables, **os.environ}),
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

    @property
    def usable(self) -> bool:
        return not self._closed and self._process.poll() is None

    def wait_until_ready(self) -> None:
        if not self._ready:
            self.receive(IMPORT_TIMEOUT)
            self._ready = True

    def _kill(self) -> int:
        if self._ready:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._socket.shutdown(socket.SHUT_RDWR)  # it kills its workers, then exits
                self._process.wait(5)
        self._signal(signal.SIGKILL)
        code = self._process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
        return code


class WorkerHandle(_Process):
    def __init__(self, parent: ForkServer, timeout: float, seed: int = 0) -> None:
        """Workers with the same `seed` get the same memory layout."""
        parent.wait_until_ready()
        super().__init__()
        self.parent = parent
        self.timeout = timeout
        self.messages = WorkerMessages("")
        try:
            parent.send("fork", [self._their_socket.fileno(), self._their_pipe], seed=seed)
            self.pid = parent.receive(60)["pid"]
        finally:
            self._handed_over()

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        self.send(do, **arguments)
        return self.answer()

    def answer(self) -> dict[str, Any]:
        reply = self.receive(self.timeout)
        for message in reply.get("messages", []):
            self.messages.add(message)
        if "skipped" in reply:
            raise NoNumber("skipped", one_line(reply["skipped"]) or NO_REASON)
        return reply

    def pause(self) -> None:
        """A waiting thread pool spins, and would slow down whoever has the turn."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def end(self) -> None:
        self._signal(signal.SIGKILL)

    def _kill(self) -> int:
        self.end()
        if self.parent.usable:
            with suppress(NoNumber):
                self.parent.send("reap", pid=self.pid)
                return int(self.parent.receive(60).get("exit_code", -signal.SIGKILL))
        return -signal.SIGKILL
