"""What reaches a worker of a function that uses torch."""

import os
import warnings

import pytest
import torch
from torch import nn

import torchpace
from torchpace.bench.compat import compilers
from torchpace.protocol.channel import Failed
from torchpace.worker.adapters import function as source


@pytest.fixture
def sent(tmp_path):
    def sent(function, meanwhile=lambda: None):
        source.save(function, "case", tmp_path / "saved", [])
        meanwhile()
        return source.Adapter(str(tmp_path / "saved")).open("case", []).function

    return sent


def test_views_still_share_their_memory(sent):
    whole = torch.zeros(8)
    half = whole[4:]
    assert sent(lambda: half.data_ptr() - whole.data_ptr())() == 16


def test_an_optimizer_has_its_gradients(sent):
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    optimizer = torch.optim.SGD([weight], lr=1)
    assert sent(lambda: (optimizer.step(), weight.item())[1])() == -2
    assert weight.item() == 0


def test_a_tensors_hooks_still_run(sent):
    weight = nn.Parameter(torch.ones(1))
    weight.register_hook(lambda gradient: gradient * 3)
    weight.register_post_accumulate_grad_hook(
        lambda tensor: setattr(tensor, "grad", tensor.grad + 1)
    )
    assert sent(lambda: (weight.sum().backward(), weight.grad.item())[1])() == 8


def test_denormals_are_flushed_if_the_caller_flushes_them(sent):
    torch.set_flush_denormal(True)
    function = sent(
        lambda: (torch.tensor(1e-37) * 1e-3).item(), lambda: torch.set_flush_denormal(False)
    )
    assert function() == 0


def test_a_function_that_only_returns_a_generator_fails(sent):
    with pytest.raises(Failed, match="whose body has not run"):
        sent(lambda: (n for n in range(9)))


def test_a_cached_function_of_the_script_is_sent_whole(sent):
    script = {"__name__": "__main__"}
    exec(
        "import functools\n@functools.cache\ndef f(n): return n if n < 2 else f(n - 1) + f(n - 2)",
        script,
    )
    cached = script["f"]
    assert sent(lambda: cached(50))() == 12586269025


def test_backward_through_a_graph_that_stayed_behind_fails(sent):
    loss = nn.Linear(2, 2)(torch.ones(2)).sum()
    with pytest.raises(Failed, match="Run the forward pass inside the function"):
        sent(lambda: loss.backward())


class Witness(nn.Module):
    def forward(self, x):
        return x + torch.compiler.is_compiling()


@pytest.mark.parametrize("kind", ["function", "module", "in place"])
def test_what_was_compiled_is_compiled_there_too(sent, kind):
    model = Witness()
    if kind == "in place":
        model.compile(backend="eager")
    else:
        model = torch.compile(model if kind == "module" else model.forward, backend="eager")
    assert sent(lambda: model(torch.zeros(1)).item())() == 1


def test_a_scripted_module_arrives(sent):
    traced = compilers.jit("trace", nn.ReLU(), torch.ones(1))
    with warnings.catch_warnings(action="ignore"):
        assert sent(lambda: traced(-torch.ones(1)).item())() == 0


def test_the_callers_settings_apply(sent):
    def settings():
        flags = torch.is_grad_enabled(), torch.backends.mkldnn.enabled
        return torch.get_num_threads(), (torch.ones(1, 1) @ torch.ones(1, 1)).dtype, *flags

    def as_in_a_fresh_process():
        torch.set_num_threads(1)
        torch.set_grad_enabled(True)
        torch.set_autocast_enabled("cpu", False)
        torch.backends.mkldnn.enabled = True

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    torch.set_autocast_enabled("cpu", True)
    torch.backends.mkldnn.enabled = False
    assert sent(settings, as_in_a_fresh_process)() == (2, torch.bfloat16, False, False)


@pytest.mark.slow
def test_a_new_operator_is_named_after_torch_has_started_its_threads(tmp_path):
    """The change is a hundredfold."""
    os.environ["HOME"] = str(tmp_path)
    torch.set_num_threads(2)
    x = torch.ones(300_000).exp()
    report = torchpace.compare(
        lambda: x[0], lambda: x.clone().exponential_(), threshold="100%", budget=3, explain=True
    )
    assert report.cases[0].operators[0].name == "aten::exponential_"
