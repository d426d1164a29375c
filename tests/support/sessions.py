"""Shorthands for the tests of the harness."""

import os

import pytest
import torch
from torch import nn

from torchpace.bench import Case, Workload
from torchpace.bench._harness.prepared import PreparedCase, why_not
from torchpace.bench.compat import profiles

CARD = os.environ.get("TORCHPACE_TEST_DEVICE", "cuda")
"""The device of the tests marked `cuda`."""


def case(pass_name="inference", mode="eager", precision="fp32", device="cpu"):
    return Case("model", device, mode, "small", precision, pass_name)


def session(build, *args, **kwargs):
    wanted = case(*args, **kwargs)
    if reason := why_not(wanted):
        pytest.skip(reason)
    return PreparedCase(build, wanted)


def events(live):
    """The names in a profile of one timed call."""
    live.prepare()
    with profiles.profiled() as seen:
        live.call()
    return [event.name for event in seen]


class Gated(nn.Module):
    """A matrix product, then a chain that every fuser joins."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        y = torch.relu(self.linear(x))
        return torch.sigmoid(y) * torch.tanh(y) + y


def gated(size):
    return Workload(Gated(), torch.randn(4, 16), script=True)
