"""One rank of a data-parallel case: the usual training step, on a model that DDP or FSDP wraps."""

import importlib.util
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from ..._util.lifetime import die_with_parent
from ...protocol import channel
from ...protocol.channel import Failed, Skipped
from ...protocol.harness import BACKENDS, describe_gpu
from .. import compat
from .._harness.devices import device_named
from .._harness.passes import TrainStep
from .._harness.placed import PlacedWorkload
from .._harness.prepared import PreparedCase
from ..case import Case
from ..table import ModelTable
from ..workload import Builder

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
    def __init__(self, job: Job, rank: int) -> None:
        self.job = job
        table = job.table()
        case = (
            job.case
            if job.case.device == "cpu"
            else replace(job.case, device=f"{job.case.device}:{rank}")
        )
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
