"""Data-parallel cases: their ranks, and the process that drives them."""

import importlib.util
import logging
import os
import pickle
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from ..._util.lifetime import die_with_parent
from ...protocol import channel, env_vars
from ...protocol.channel import Failed, Skipped
from ...protocol.harness import BACKENDS, describe_gpu
from .. import Case, compat
from ..table import ModelTable
from ..workload import Builder
from .devices import device_named
from .passes import TrainStep
from .placed import PlacedWorkload
from .prepared import PreparedCase, thread_count

STRATEGIES = ["ddp", "fsdp"]


@dataclass(frozen=True)
class Job:
    """It has to reach spawned ranks, so it names the model's class in place of its function."""

    table: type[ModelTable]
    case: Case
    strategy: str
    ranks: int


class PackedJob:
    """A job for a fresh interpreter, which can't import the suite: asv keeps it off sys.path."""

    def __init__(self, job: Job) -> None:
        self._package = job.table.__module__.partition(".")[0]
        self._file = sys.modules[self._package].__file__
        self._job = pickle.dumps(job)

    def unpack(self) -> Job:
        if self._package not in sys.modules:
            spec = importlib.util.spec_from_file_location(self._package, self._file)
            assert spec is not None and spec.loader is not None
            sys.modules[self._package] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[self._package])
        job: Job = pickle.loads(self._job)
        return job


class RankCase(PreparedCase):
    """The usual training step, on a model that DDP or FSDP wraps."""

    def __init__(self, job: Job, rank: int) -> None:
        self.job = job
        table = job.table()
        case = job.case
        if case.device != "cpu":
            case = replace(case, device=f"{case.device}:{rank}")
        super().__init__(table.models[case.model], case, table.batch_dim, seed=rank)

    def _build(self, build: Builder) -> PlacedWorkload:
        """Each rank has drawn its own batch. The weights are those of the first."""
        placed = super()._build(build)
        model, target = placed.model, self.device.target
        if not placed.parameters:
            raise Skipped("this workload has no parameters to train")
        if self.job.strategy == "ddp":
            gpus = None if target.type == "cpu" else [target.index]
            unused = _has_unused_parameters(placed)
            model = nn.parallel.DistributedDataParallel(model, gpus, find_unused_parameters=unused)
        else:
            for parameter in model.parameters():
                distributed.broadcast(parameter.data, 0)
            compat.shard([*_blocks(model), model], target.type, self.job.ranks)
        placed.use(model)
        return placed

    def _timed_call(self) -> float:
        """The same on all ranks, so that they agree on when the warm-up is over."""
        seconds = torch.tensor(super()._timed_call(), device=self.device.target)
        distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
        return float(seconds)


def _has_unused_parameters(placed: PlacedWorkload) -> bool:
    """DDP would wait for their gradients, and looking for them costs time in every step."""
    step = TrainStep(placed, placed.bind(placed.model))
    step.run()
    step.restore_weights()
    return any(parameter.grad is None for parameter in placed.parameters)


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The units of FSDP: the outermost members of a list that are made of several layers."""
    for child in module.children():
        listed = isinstance(module, nn.ModuleList | nn.Sequential)
        layers = sum(any(True for _ in part.parameters()) for part in child.children())
        if listed and layers > 1 and not isinstance(child, nn.ModuleList):
            yield child
        else:
            yield from _blocks(child)


def serve(packed: PackedJob, folder: str) -> None:
    """The launcher starts this once a rank. It answers requests until the group hangs up."""
    die_with_parent(signal.SIGKILL)
    rank = int(os.environ["RANK"])
    with Client(str(Path(folder, "group"))) as group, suppress(EOFError, ConnectionError):
        try:
            channel.send(group, {"rank": rank, "pid": os.getpid()})
            _answer(group, _join(packed.unpack(), rank, folder))
        except (EOFError, ConnectionError):
            raise
        except Skipped as reason:
            channel.send(group, {"skipped": str(reason)})
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, Failed) else f"{type(error).__name__}: "
            channel.send(group, {"failed": f"{kind}{error}"})
        channel.receive(group)  # leaving first would have the others report a lost connection
    os._exit(0)  # a process group's threads may wait for ranks that have gone


def _join(job: Job, rank: int, folder: str) -> RankCase:
    # A store in a file, because torch's TCP store listens on every interface.
    store = distributed.FileStore(str(Path(folder, "store")), job.ranks)  # type: ignore[attr-defined]
    backend: str | None = "gloo"
    if job.case.device != "cpu":
        device_named(f"{job.case.device}:{rank}").activate()  # or NCCL would start on the first
        backend = BACKENDS[job.case.device].collectives
    distributed.init_process_group(backend, store=store, rank=rank, world_size=job.ranks)
    return RankCase(job, rank)


def _answer(group: Connection, prepared: RankCase) -> None:
    kind = prepared.device.target.type
    reply: dict[str, Any] = {
        "notes": prepared.notes,
        "samples": prepared.samples,
        "flags": compat.backend_flags(),
        "build": compat.build_facts(),
        "gpu": None if kind == "cpu" else describe_gpu(getattr(torch, kind)),
    }
    while True:
        channel.send(group, reply)
        reply = {"value": getattr(prepared, channel.receive(group)["do"])()}


class RankGroup:
    """Started by torchrun's launcher, and driven step by step."""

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
        GLOO_SOCKET_IFNAME="lo",
        NCCL_SOCKET_IFNAME="lo",
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
    )
    tempfile.tempdir = folder  # for the launcher's logs
    # A fork saves importing torch again, but inherits neither CUDA nor a pool of threads.
    forkable = job.case.device == "cpu" and thread_count() == 1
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
    elastic_launch(config, serve)(PackedJob(job), folder)
