"""The ranks of a data-parallel case, started by torchrun's launcher and driven step by step."""

import logging
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..._util.lifetime import die_with_parent
from ...protocol import channel, env_vars
from ...protocol.channel import Failed, Skipped
from . import ranks
from .ranks import Job

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


class RankGroup:
    def __init__(self, job: Job) -> None:
        self._folder = tempfile.mkdtemp(prefix="ranks-", dir=os.environ.get(env_vars.SCRATCH))
        self._connections: dict[Connection, int] = {}
        self.pids: dict[int, int] = {}
        self._launcher = 0
        with self._closing_on_error(), socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(Path(self._folder, "group")))
            listener.listen(job.ranks)
            self._launcher = _start_launcher(job, self._folder)
            while len(self._connections) < job.ranks:
                self._admit(listener)
            self.rank_info = self._replies()

    def ask(self, do: str) -> list[Any]:
        """Have every rank call this method of its case, and wait for the last of them."""
        with self._closing_on_error():
            for connection in self._connections:
                with suppress(ConnectionError):  # its reply tells which rank has gone
                    channel.send(connection, {"do": do})
            return [reply["value"] for reply in self._replies()]

    def close(self) -> None:
        for pid in self.pids.values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if self._launcher:  # ranks that have not reported yet die with it
            os.kill(self._launcher, signal.SIGKILL)
            os.waitpid(self._launcher, 0)
        for connection in self._connections:
            connection.close()
        self.pids, self._connections, self._launcher = {}, {}, 0
        shutil.rmtree(self._folder, ignore_errors=True)

    def _admit(self, listener: socket.socket) -> None:
        if select.select([listener], [], [], 0.1)[0]:
            connection = Connection(listener.accept()[0].detach())
            hello = channel.receive(connection)
            self._connections[connection], self.pids[hello["rank"]] = hello["rank"], hello["pid"]
        elif os.waitpid(self._launcher, os.WNOHANG)[0]:
            self._launcher = 0
            raise Failed("torch's launcher ended before all ranks had started; see its output")

    def _replies(self) -> list[dict[str, Any]]:
        if not self._connections:
            raise Failed("the ranks have been stopped")
        replies: dict[int, dict[str, Any]] = {}
        while waiting := [c for c, rank in self._connections.items() if rank not in replies]:
            for connection in select.select(waiting, [], [])[0]:
                replies[self._connections[connection]] = self._reply(connection)
            for rank, reply in replies.items():
                if "skipped" in reply:
                    raise Skipped(reply["skipped"])
                if "failed" in reply:
                    self._name_the_dead(waiting)  # the others fail only because it has
                    raise Failed(f"rank {rank}: {reply['failed']}")
        return [replies[rank] for rank in sorted(replies)]

    def _reply(self, connection: Connection) -> dict[str, Any]:
        try:
            return channel.receive(connection)
        except (EOFError, ConnectionError):
            rank = self._connections[connection]
            raise Failed(f"rank {rank} died: it exited, crashed or ran out of memory") from None

    def _name_the_dead(self, connections: list[Connection]) -> None:
        for connection in select.select(connections, [], [], 0.05)[0]:
            self._reply(connection)

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def _start_launcher(job: Job, folder: str) -> int:
    """In a process of its own: it blocks, and handles signals."""
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        return pid
    try:
        die_with_parent(signal.SIGTERM)  # on which it stops the ranks
        _launch(job, folder)
    except Exception as error:
        if type(error).__name__ not in ("ChildFailedError", "SignalException"):  # the group reports
            traceback.print_exc()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _launch(job: Job, folder: str) -> None:
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.update(
        GLOO_SOCKET_IFNAME=_LOOPBACK,
        NCCL_SOCKET_IFNAME=_LOOPBACK,
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
    )
    tempfile.tempdir = folder  # for the launcher's logs
    # A fork saves importing torch again, but inherits neither CUDA nor a pool of threads.
    forkable = job.case.device == "cpu" and os.environ.get(env_vars.THREADS, "1") == "1"
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=job.ranks,
        run_id="torchpace",
        rdzv_backend="c10d",
        rdzv_endpoint=str(Path(folder, "rendezvous")),
        rdzv_configs={"store_type": "file"},
        local_addr="127.0.0.1",
        max_restarts=0,
        monitor_interval=1,
        start_method="fork" if forkable else "spawn",
    )
    elastic_launch(config, ranks.serve)(ranks.PackedJob(job), folder)
