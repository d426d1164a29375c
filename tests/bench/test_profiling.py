import inspect

import pytest
import torch
from sessions import session
from torch import nn

from torchpace.bench.compat.profiles import Event
from torchpace.worker.profiling import attribution
from torchpace.worker.profiling.profiler import Profiler


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 4)

    def forward(self, x):
        y = self.linear(x)
        return y.exp() + 1


def rows(pass_name):
    live = session(lambda: (nn.Sequential(nn.ReLU(), Block()), torch.ones(2, 8)), pass_name)
    profiler = Profiler(live.prepare, live.call)
    profiler.locate()
    return {(row[1], row[3]): row for row in profiler.profile(3)["rows"]}


def line(offset):
    return f"bench/test_profiling.py:{inspect.getsourcelines(Block.forward)[1] + offset}"


def test_an_operator_has_its_inputs_module_line_and_count():
    found = rows("forward")
    _, _, inputs, _, module, place, seconds, calls = found["aten::addmm", "aten::linear"]
    assert inputs == "float32[4], float32[2,8], float32[8,4]"
    assert (module, place, calls) == ("1.linear (Linear)", line(1), pytest.approx(1))
    assert seconds > 0
    assert found["aten::exp", "aten::exp"][4:6] == ["1 (Block)", line(2)]


def test_a_backward_operator_belongs_where_its_forward_ran():
    found = rows("backward")
    assert found["aten::mul", "ExpBackward0"][4:6] == ["1 (Block)", line(2)]
    assert found["aten::mm", "AddmmBackward0"][4:6] == ["1.linear (Linear)", line(1)]
    assert ("aten::addmm", "aten::linear") not in found


def test_a_recipe_is_given_for_the_operator_and_for_its_caller():
    x = torch.rand(3, 5)
    inner, outer = Profiler(lambda: None, lambda: torch.multinomial(x, 1)).recipes(
        "aten::exponential_", "float32[3,5]"
    )
    assert (inner["name"], outer["name"]) == ("exponential_", "multinomial")
    assert outer["arguments"]["self"] == {"dtype": "float32", "shape": [3, 5]}
    assert outer["arguments"]["num_samples"] == {"value": 1}


EVENTS = [
    Event("my range", 0, 100, annotation=True),
    Event("aten::linear", 10, 60, correlation=1),
    Event("aten::addmm", 20, 50, correlation=2),
    Event("aten::relu", 60, 70, correlation=3),
]


def test_an_operators_own_time_leaves_out_what_it_calls():
    own = {node.name: node.own_ns for node in attribution.operators(EVENTS)}
    assert own == {"aten::linear": 20, "aten::addmm": 30, "aten::relu": 10}


def test_on_a_gpu_an_operators_time_is_that_of_its_kernels():
    more = [
        Event("gemm", 40, 540, on_gpu=True, launched_by=2),
        Event("cudaDeviceSynchronize", 70, 540),
    ]
    own = {node.name: node.own_ns for node in attribution.operators(EVENTS + more)}
    assert own == {"aten::linear": 0, "aten::addmm": 500, "aten::relu": 10}  # which launched none


def test_a_module_has_its_name_under_any_method_and_an_overload_counts_once():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

        def predict(self):
            return self.b(torch.ones(2, 4)).sort(0)

    profiler = Profiler(lambda: None, Pair().predict)
    profiler.locate()
    rows = profiler.profile(1)["rows"]
    assert [row[4] for row in rows if row[1] == "aten::addmm"] == ["b (Linear)"]
    assert sum(row[7] for row in rows if row[1] == "aten::sort") == 1
