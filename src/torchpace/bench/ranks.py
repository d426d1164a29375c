"""One rank of a data-parallel case: the usual training step, on a model that DDP or FSDP wraps."""

import os
import signal
import socket
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from . import channel, compat
from .case import Case, Failed, Skipped
from .instance import Instance
from .lifetime import die_with_parent
from .passes import TrainStep
from .session import Session
from .table import ModelTable
from .workload import Builder

STRATEGIES = ["ddp", "fsdp"]


@dataclass(frozen=True)
class Job:
    """It has to reach spawned ranks, so it names the model's class in place of its function."""

    table: type[ModelTable]
    case: Case
    strategy: str
    ranks: int


class RankSession(Session):
    def __init__(self, job: Job, rank: int) -> None:
        self.job = job
        table = job.table()
        case = replace(job.case, device=f"cuda:{rank}") if job.case.device == "cuda" else job.case
        super().__init__(table.models[case.model], case, table.batch_dim, seed=rank)

    def weights(self) -> list[float]:
        """The sum of each whole parameter."""
        sums = [compat.own_part(p).detach().double().sum() for p in self.instance.parameters]
        total = torch.stack(sums)
        if self.job.strategy == "fsdp":
            distributed.all_reduce(total)
        return total.tolist()

    def _build(self, build: Builder) -> Instance:
        """Each rank has drawn its own batch. The weights are those of the first."""
        instance = super()._build(build)
        model, target = instance.model, self.device.target
        if not instance.parameters:
            raise Skipped("this workload has no parameters to train")
        if self.job.strategy == "ddp":
            gpus = [target.index] if target.type == "cuda" else None
            unused = _has_unused_parameters(instance)
            model = nn.parallel.DistributedDataParallel(model, gpus, find_unused_parameters=unused)
        else:
            for parameter in model.parameters():
                distributed.broadcast(parameter.data, 0)
            compat.shard([*_blocks(model), model], target.type, self.job.ranks)
        instance.use(model)
        return instance

    def _timed_call(self) -> float:
        """The same on all ranks, so that they agree on when the warm-up is over."""
        seconds = torch.tensor(super()._timed_call(), device=self.device.target)
        distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
        return float(seconds)


def _has_unused_parameters(instance: Instance) -> bool:
    """DDP would wait for their gradients, and looking for them costs time in every step."""
    step = TrainStep(instance, instance.bind(instance.model))
    step.run()
    step.restore_weights()
    return any(parameter.grad is None for parameter in instance.parameters)


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The units of FSDP: the outermost members of a list that are made of several layers."""
    for child in module.children():
        listed = isinstance(module, nn.ModuleList | nn.Sequential)
        layers = sum(any(True for _ in part.parameters()) for part in child.children())
        if listed and layers > 1 and not isinstance(child, nn.ModuleList):
            yield child
        else:
            yield from _blocks(child)


def serve(job: Job, folder: str) -> None:
    """The launcher starts this once a rank. It answers requests until the team hangs up."""
    die_with_parent(signal.SIGKILL)
    rank = int(os.environ["RANK"])
    with socket.socket(socket.AF_UNIX) as team, suppress(EOFError, ConnectionError):
        team.connect(str(Path(folder, "team")))
        try:
            channel.send(team, {"rank": rank, "pid": os.getpid()})
            _answer(team, _join(job, rank, folder))
        except (EOFError, ConnectionError):
            raise
        except Skipped as reason:
            channel.send(team, {"skipped": str(reason)})
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, Failed) else f"{type(error).__name__}: "
            channel.send(team, {"failed": f"{kind}{error}"})
        channel.receive(team)  # leaving first would have the others report a lost connection
    os._exit(0)  # a process group's threads may wait for ranks that have gone


def _join(job: Job, rank: int, folder: str) -> RankSession:
    # A store in a file, because torch's TCP store listens on every interface.
    store = distributed.FileStore(str(Path(folder, "store")), job.ranks)  # type: ignore[attr-defined]
    backend = "nccl" if job.case.device == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=job.ranks)
    return RankSession(job, rank)


def _answer(team: socket.socket, session: RankSession) -> None:
    reply: dict[str, Any] = {
        "notes": session.notes,
        "samples": session.samples,
        "flags": compat.backend_flags(),
    }
    while True:
        channel.send(team, reply)
        reply = {"value": getattr(session, channel.receive(team)[0]["do"])()}
