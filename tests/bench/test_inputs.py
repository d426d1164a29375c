"""What a model's function is given, and what its model is given in turn."""

import os
from functools import partial

import pytest
import torch
from sessions import case, session
from torch import nn

from torchpace import bench
from torchpace.bench._harness.cold import ColdCase
from torchpace.bench._harness.prepared import PreparedCase
from torchpace.bench.workload import workload_from


@pytest.mark.parametrize("batch", ["0", "5"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_tensor_that_is_given_several_times_arrives_as_one(precision, batch):
    def build():
        x, model = torch.ones(2, 4), lambda q, k, *, v: q + k + v
        return bench.Workload(model, (x, x), kwargs={"v": x}, target=x, batch=2)

    os.environ["TORCHPACE_BATCH_SIZE"] = batch
    placed = PreparedCase(
        build, bench.Case("m", "cpu", "eager", "small", precision, "inference")
    ).placed
    assert placed.args[0] is placed.args[1] is placed.kwargs["v"] is placed.target


def test_an_input_that_the_model_holds_too_stays_that_object():
    layer = nn.Linear(2, 2)
    assert session(lambda: (layer, layer.weight)).placed.args[0] is layer.weight


def pair(*seen):
    return print, seen


@pytest.mark.parametrize(
    ("build", "options", "seen"),
    [
        (lambda dropout=False, size="small": pair(dropout, size), {}, (False, "full")),
        (lambda *, size: pair(size), {}, ("full",)),
        (lambda dropout=False, size="small", /: pair(dropout, size), {}, (False, "full")),
        (lambda scale, size=224: pair(scale, size), {}, ("full", 224)),
        (lambda batch, size: pair(batch, size), {"batch": 3}, (3, "full")),
        (lambda batch: pair(batch), {"batch": 3}, (3,)),
        (partial(lambda depth=1, size=2: pair(depth, size), size=224), {}, (1, 224)),
        (partial(lambda depth, size: pair(depth, size), depth=7), {}, (7, "full")),
    ],
)
def test_the_size_goes_to_its_own_parameter(build, options, seen):
    assert workload_from(build, "full", **options).inputs == seen


@pytest.mark.parametrize(
    ("first", "batch_dim", "shapes"),
    [
        (torch.ones(4, 8), 0, [(5, 8)]),
        (torch.ones(4, 3, 8, 8), 0, [(5, 3, 8, 8)]),
        (torch.ones(4, 8, dtype=torch.long), 0, [(5, 7), (6, 8)]),
        (torch.ones(8, 4, 2), 1, [(7, 5, 2), (8, 6, 2)]),
    ],
)
def test_a_new_shape_has_more_samples_and_leaves_other_inputs_alone(first, batch_dim, shapes):
    seen = []

    def model(x, scale):
        seen.append((tuple(x.shape), len(scale)))

    cold = ColdCase(lambda: (model, (first.clone(), torch.ones(11))), case(), batch_dim)
    cold.build(), cold.first_call()
    for _ in cold.new_shapes():
        cold.call()
    assert seen == [(shape, 11) for shape in (tuple(first.shape), *shapes)]
