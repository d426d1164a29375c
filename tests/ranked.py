"""Small models for the data-parallel tests, some with a rank that misbehaves."""

import os
import time

import torch
from torch import nn

from torchpace import bench

DELAY = 0.1


def plain(optimizer=None):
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


class Ranked(bench.ParallelBenchmark):
    models = {
        "plain": plain,
        "slowed": slowed,
        "raising": raising,
        "dying": dying,
        "unused": unused,
    }
