"""The settings `optimizer`, `batch_size` and `channels_last`, applied to any workload."""

import inspect
import os
from dataclasses import replace

import torch

from ...protocol import env_vars
from ...protocol.channel import Skipped
from ..workload import Builder, Workload, workload_from
from .trees import map_tensors, tensors_in


def tuned_workload(build: Builder, size: str, batch_dim: int) -> Workload:
    batch = int(os.environ.get(env_vars.BATCH_SIZE, "0"))
    if batch and "batch" in inspect.signature(build).parameters:
        workload = workload_from(build, size, batch=batch)
    else:
        workload = workload_from(build, size)
        workload = with_batch(workload, batch, batch_dim) if batch else workload
    # An optimizer that was chosen by name is what its case is about.
    if not isinstance(workload.optimizer, str) and (name := os.environ.get(env_vars.OPTIMIZER)):
        workload = replace(workload, optimizer=name)
    if os.environ.get(env_vars.CHANNELS_LAST):
        workload = replace(workload, channels_last=True)
    return workload


def with_batch(workload: Workload, batch: int, dim: int) -> Workload:
    """Repeats or drops samples, but only where there is no doubt about what a sample is."""
    given = workload.inputs, workload.kwargs, workload.target
    tensors = tensors_in(given)
    sizes = {tensor.shape[dim] if tensor.dim() > dim else 0 for tensor in tensors}
    if workload.batch is None or sizes != {workload.batch} or workload.loader is not None:
        raise Skipped(
            f"`batch_size` is set, but this workload's tensors don't all have its `batch` as "
            f"dimension {dim}, or a loader makes them; let its function take `batch`"
        )
    rows = torch.arange(batch) % workload.batch
    inputs, kwargs, target = map_tensors(
        lambda t: t.detach().index_select(dim, rows).requires_grad_(t.requires_grad), given
    )
    return replace(workload, inputs=inputs, kwargs=kwargs, target=target, batch=batch)
