"""Attention models."""

import warnings

import torch
from torch import nn

from torchpace import bench


def transformer(size: str) -> bench.Workload:
    """`nn.Transformer` with its defaults, so inputs are (sequence, batch, width)."""
    shape = {"small": (8, 1, 512), "full": (1, 512, 512)}[size]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "enable_nested_tensor")  # about its own defaults
        model = nn.Transformer()
    return bench.Workload(model, (torch.randn(shape), torch.randn(shape)), batch=shape[1])


class Transformers(bench.ModelBenchmark):
    models = {"transformer": transformer}
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]
