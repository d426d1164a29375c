"""Models as users describe them."""

import itertools
from collections import UserDict, namedtuple
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from sessions import gated, session
from torch import nn

from torchpace import bench
from torchpace.protocol.channel import Failed, Skipped

Pair = namedtuple("Pair", "x scale")


@dataclass(frozen=True)
class Output:
    logits: torch.Tensor
    extra: dict
    label: str = "text"


class Net(nn.Linear):
    def __init__(self, wrap=lambda y: y):
        super().__init__(4, 4)
        self.wrap = wrap

    def forward(self, x, scale=2):
        if isinstance(x, dict):
            x = Pair(**x)
        if isinstance(x, Pair):
            x, scale = x
        return self.wrap(super().forward(x) * scale)


def ones():
    return torch.ones(2, 4)


INPUTS = {
    "tensor": lambda: (Net(), ones()),
    "tuple": lambda: (Net(), (ones(), 2)),
    "keywords": lambda: (Net(), {"x": ones(), "scale": 2}),
    "a tokenizer's mapping": lambda: (Net(), UserDict(x=ones())),
    "one dict": lambda: (Net(), ({"x": ones(), "scale": 2},)),
    "named tuple": lambda: (Net(), Pair(ones(), 2)),
    "both": lambda: bench.Workload(Net(), ones(), kwargs={"scale": torch.tensor(2.0)}),
}
OUTPUTS = {
    "tuple": lambda y: (y, None, [y + 1]),
    "dict": lambda y: {"a": y, "b": {"c": y + 1}},
    "dataclass": lambda y: Output(y, {"next": y + 1}),
}


@pytest.mark.parametrize("mode", ["eager", "simple-none"])
@pytest.mark.parametrize("shape", INPUTS)
def test_inputs_of_any_shape_are_cast_and_passed(shape, mode):
    live = session(INPUTS[shape], "forward", mode, "bf16")
    weight, bias = live.placed.parameters
    torch.testing.assert_close(live.outputs(), [2 * (ones().bfloat16() @ weight.T + bias)])


@pytest.mark.parametrize("mode", ["eager", "simple-none"])
@pytest.mark.parametrize("shape", OUTPUTS)
def test_outputs_of_any_shape_are_checked_and_trained(shape, mode):
    live = session(lambda: (Net(OUTPUTS[shape]), ones()), "train_step", mode)
    first, second = live.outputs()
    assert torch.equal(first + 1, second)
    assert live.placed.parameters[0].grad.abs().sum() > 0


def test_a_workloads_own_loss_and_optimizer_are_used():
    def build():
        return bench.Workload(
            Net(OUTPUTS["dataclass"]),
            ones(),
            loss=lambda output: output.logits.sum(),
            optimizer=lambda parameters: torch.optim.SGD(parameters, lr=1),
        )

    live = session(build, "train_step")
    live.prepare()
    before = live.placed.model.bias.detach().clone()
    live.call()
    torch.testing.assert_close(before - live.placed.model.bias, torch.full((4,), 4.0))


def test_a_function_that_returns_something_else_is_told_what_to_return():
    with pytest.raises(Failed, match=r"returned a Net; it must return \(model, inputs\)"):
        session(lambda: Net())


def test_a_model_without_a_size_runs_in_one_size_only():
    class Models(bench.ModelBenchmark):
        models, version = {"m": INPUTS["tensor"]}, "1"

    suite = Models()
    suite.setup()
    suite.time_forward.setup("m", "CPU", "eager", "small", "fp32")
    with pytest.raises(Skipped, match="takes no size"):
        suite.time_forward.setup("m", "cpu", "eager", "full", "fp32")


def test_a_second_torchscript_mode_in_one_process_gives_no_number():
    session(gated, mode="legacy-none")
    with pytest.raises(Skipped, match="keeps its first executor"):
        session(gated, mode="profiling-none")


@pytest.mark.parametrize("mode", ["eager", "simple-none"])
@pytest.mark.parametrize(
    "wrap", [lambda m: m.forward, lambda m: lambda x: m(x), lambda m: partial(m, scale=3)]
)
def test_the_module_behind_a_method_or_closure_is_cast_evaluated_and_trained(wrap, mode):
    net = Net()
    session(lambda: (wrap(net), ones()), "inference", mode, "bf16")
    assert (net.training, net.weight.dtype) == (False, torch.bfloat16)
    session(lambda: (wrap(net), ones()), "train_step", mode, "bf16")
    assert net.training
    assert net.weight.grad is not None


def test_masked_logits_lazy_modules_and_varying_shapes_are_no_failure():
    masked = Net(lambda y: y.masked_fill(torch.eye(2, 4).bool(), -torch.inf))
    assert session(lambda: (masked, ones()), "backward", "simple-none").outputs()[0].isinf().any()
    assert len(session(lambda: (nn.LazyLinear(3), ones()), "train_step").placed.parameters) == 2
    lengths = itertools.cycle([1, 2])
    live = session(lambda: (Net(lambda y: y[: next(lengths)]), ones()), "train_step")
    assert {len(live.outputs()[0]) for _ in range(2)} == {1, 2}


def test_a_class_with_misspelt_models_is_an_error_not_an_empty_suite():
    with pytest.raises(ValueError, match="has `model`; did you mean `models`"):
        type("Typo", (bench.ModelBenchmark,), {"model": {"m": gated}})
