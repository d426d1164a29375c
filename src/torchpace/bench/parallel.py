"""The asv class that turns a table of models into data-parallel training benchmarks."""

import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch

from .._util.limits import usable_cores
from ..protocol import channel
from ..protocol.harness import BACKENDS
from ..protocol.metrics import SCALING, Metric
from . import DEVICES, SIZES, Case, compat
from ._harness import prepared
from ._harness.devices import PRECISIONS, hide_gpus
from ._harness.ranks import STRATEGIES, Job, RankGroup
from .table import CurrentCase, Method, ModelTable, announce, why_no_size, with_attributes

RANKS = [1, 2, 4, 8]
SCALING_ROUNDS, SCALING_SECONDS = 5, 1.0
"""At least, of steps in turn on one rank and on all."""

_current: CurrentCase[RankGroup] = CurrentCase()
compat.import_for_ranks()


def _job(owner: ModelTable, *params: Any) -> Job:
    model, device, strategy, ranks, size, precision = params
    case = Case(model, device.lower(), "eager", size, precision, "train_step")
    return Job(type(owner), case, strategy, ranks)


def _why_not(owner: ModelTable, *params: Any) -> str | None:
    job = _job(owner, *params)
    case = job.case
    if reason := why_no_size(owner, case):
        return reason
    if ":" in case.device:
        return "rank n takes GPU n: write `cuda`, and choose the GPUs with CUDA_VISIBLE_DEVICES"
    if case.device != "cpu" and not BACKENDS[case.device].collectives:
        return f"torch.distributed has no backend for {case.device}"
    if not torch.distributed.is_available():
        return "this torch was built without torch.distributed"
    return (
        owner.why_skipped(case)
        or prepared.why_not(case)
        or _why_too_many(job)
        or (compat.why_no_fsdp(case.device) if job.strategy == "fsdp" else None)
    )


def _why_too_many(job: Job) -> str | None:
    if job.case.device != "cpu":
        module = getattr(torch, job.case.device)
        gpus = module.device_count() if module.is_available() else job.ranks  # which then fail
        return f"{job.ranks} ranks need a GPU each, of {gpus}" if job.ranks > gpus else None
    needed = job.ranks * prepared.thread_count()
    cores = usable_cores()
    return f"{job.ranks} ranks need {needed} cores, of {cores}" if needed > cores else None


def _why_no_scaling(owner: ModelTable, *params: Any) -> str | None:
    return _why_not(owner, *params) or ("one rank is the reference" if params[3] == 1 else None)


def _measures(
    why_not: Callable[..., str | None], metric: Metric | None = None
) -> Callable[[Method], Method]:
    """Give a method its setup. asv runs that after the class's `setup`."""

    def setup(*params: Any) -> None:
        owner = _current.owner
        job = _job(owner, *params)
        _current.switch(job, lambda: why_not(owner, *params), lambda: _open(job)).ask("prepare")

    axes = {"size": len(SIZES), "precision": len(PRECISIONS)}
    hooks = {"_why_not": why_not, "_in_other_processes": True}
    return with_attributes(metric, axes, False, None, setup=setup, **hooks)


def _open(job: Job) -> RankGroup:
    if job.case.device == "cpu":
        hide_gpus()
    group = RankGroup(job)
    first = group.rank_info[0]
    samples = first["samples"] and first["samples"] * job.ranks
    # Asking torch for its build here would start CUDA in this process too, beside the ranks.
    announce(first["notes"], first["flags"], samples, lambda: first["build"])
    if first["gpu"]:
        channel.tell(gpu=first["gpu"])
    return group


def _step_seconds(group: RankGroup) -> float:
    group.ask("prepare")
    start = perf_counter()
    group.ask("call")
    return perf_counter() - start


class ParallelBenchmark(ModelTable):
    """Subclass this and set `models`. A workload's batch is that of one rank."""

    _axes = {
        "device": DEVICES,
        "strategy": STRATEGIES,
        "ranks": RANKS,
        "size": SIZES,
        "precision": PRECISIONS,
    }
    param_names = ["model", *_axes]

    def setup(self, *params: Any) -> None:
        _current.owner = self

    def teardown(self, *params: Any) -> None:
        if _current.key is not None and _current.held.pids:
            _current.held.ask("check")

    @_measures(_why_not)
    def time_train_step(self, *params: Any) -> None:
        _current.held.ask("call")

    @_measures(_why_no_scaling, SCALING)
    def track_scaling(self, *params: Any) -> float:
        """A step's time over that on one rank. The scaling efficiency is its inverse."""
        ratios: list[float] = []
        with closing(RankGroup(replace(_current.key, ranks=1))) as single:
            end = perf_counter() + SCALING_SECONDS
            while len(ratios) < SCALING_ROUNDS or perf_counter() < end:
                ratios.append(_step_seconds(_current.held) / _step_seconds(single))
        return statistics.median(ratios)
