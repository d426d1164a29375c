"""Small models for the data-parallel tests, some with a rank that misbehaves."""

import os
import time

import torch
from torch import nn

from torchpace import bench
from torchpace.bench._harness import ranks

DELAY = 0.1


def without_momentum(parameters):
    """A step then doesn't depend on how many the warm-up took."""
    return torch.optim.SGD(parameters, lr=0.1)


def plain(optimizer=without_momentum):
    blocks = (nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)) for _ in range(2))
    return bench.Workload(nn.Sequential(*blocks), torch.randn(4, 8), batch=4, optimizer=optimizer)


class Dawdling(torch.optim.SGD):
    def step(self):
        super().step()
        time.sleep(DELAY * int(os.environ["RANK"]))


def slowed():
    return plain(lambda parameters: Dawdling(parameters, lr=0.1))


def unused():
    workload = plain()
    workload.model.spare = nn.Parameter(torch.ones(1))
    return workload


def raising():
    if os.environ["RANK"] == "1":
        raise ValueError("no such layer")
    return plain()


def dying():
    workload = plain()
    if os.environ["RANK"] == "1":
        workload.model.register_forward_hook(lambda *_: os.abort())
    return workload


def weights(case):
    """The sum of each whole parameter, as this rank has it."""
    whole = (getattr(p, "full_tensor", p.detach)() for p in case.placed.parameters)
    return [tensor.detach().double().sum().item() for tensor in whole]


ranks.RankCase.weights = weights


class Ranked(bench.ParallelBenchmark):
    models = {
        "plain": plain,
        "slowed": slowed,
        "raising": raising,
        "dying": dying,
        "unused": unused,
    }
