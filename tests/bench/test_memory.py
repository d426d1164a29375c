"""The harness's figures of memory, against a count of storages that knows nothing of profiles."""

import pytest
import torch
from sessions import session
from torch import nn

from torchpace import bench
from torchpace.worker.profiling.storages import StorageWatch


def perceptron():
    return nn.Sequential(nn.Linear(256, 1024), nn.Tanh(), nn.Linear(1024, 256)), torch.ones(64, 256)


def deep():
    return nn.Sequential(
        *(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(8))
    ), torch.ones(2048, 64)


def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 1024, dropout=0.0)
    return bench.Workload(layer, torch.ones(8, 2, 128), optimizer="adam-loop")


class Levels(StorageWatch):
    """The bytes alive after each operator."""

    def __init__(self):
        super().__init__()
        self.levels = []

    def level(self):
        return sum(part["size"] for part in self.alive())

    def __torch_dispatch__(self, *args, **kwargs):
        result = super().__torch_dispatch__(*args, **kwargs)
        self.levels.append(self.level())
        return result


@pytest.mark.parametrize("pass_name", ["forward", "backward", "inference", "train_step"])
@pytest.mark.parametrize("build", [perceptron, deep, transformer])
def test_each_figure_agrees_with_an_independent_count(build, pass_name):
    live = session(build, pass_name)
    figure = live.peak_bytes()
    live.placed.model.zero_grad()
    with Levels() as watch:
        live.prepare()
        start, watch.levels = watch.level(), []
        live.call()
    assert figure == pytest.approx(max(watch.levels) - start, rel=0.1)


def test_a_training_step_holds_at_least_its_gradients():
    live = session(transformer, "train_step")
    assert live.peak_bytes() >= sum(4 * parameter.numel() for parameter in live.placed.parameters)
