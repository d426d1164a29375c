from dataclasses import replace

import pytest
import torch
from sessions import events, session
from torch import nn

from benchmarks import _lstm
from benchmarks.operators import Operators
from benchmarks.recurrent import LSTMs
from torchpace.bench._harness.trees import tensors_in

pytestmark = pytest.mark.slow

SAME_AS_NN_LSTM = [
    *[("cudnn", "eager"), ("aten", "eager"), ("py", "eager")],
    *[
        (model, mode)
        for model in ("jit", "jit_premul", "jit_premul_bias", "jit_simple", "jit_multilayer")
        for mode in ("legacy-none", "profiling-te")
    ],
    ("jit", "legacy-old"),
]


def reference_for(model, layers=1):
    reference = nn.LSTM(256, 256, layers).double()
    with torch.no_grad():
        for theirs, ours in zip(reference.parameters(), model.parameters(), strict=True):
            theirs.copy_(ours)
    return reference


def assert_close(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a.double(), b.double(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("model", "mode"), SAME_AS_NN_LSTM)
def test_a_variant_equals_nn_lstm_in_outputs_and_gradients(model, mode):
    live = session(LSTMs.models[model], "backward", mode)
    outputs = live.outputs()
    reference = reference_for(live.placed.model)
    xs, h, c = (tensor.double() for tensor in tensors_in(live.placed.args))
    expected = tensors_in(reference(xs, (h, c)))[-len(outputs) :]
    torch.autograd.backward(expected, [t.double() for t in live.placed.noise_like(outputs)])

    assert len(outputs) == (2 if model == "jit_simple" else 3)
    assert_close(outputs, expected)
    assert_close(*([p.grad for p in m.parameters()] for m in (live.placed.model, reference)))


def test_the_dropout_lstm_drops_between_two_layers_in_training_only():
    workload = LSTMs.models["jit_dropout"]("small")
    xs, (h, c) = workload.inputs
    expected = reference_for(workload.model, 2)(xs.double(), (h.double(), c.double()))
    _, (last, _) = workload.model(*workload.inputs)
    assert_close([last[0]], [expected[1][0][0]])
    assert not torch.allclose(last[1].double(), expected[1][0][1], atol=1e-3)
    assert_close(tensors_in(workload.model.eval()(*workload.inputs)), tensors_in(expected))


def test_both_layer_norms_compute_the_same():
    built_in = LSTMs.models["jit_layernorm"]("small")
    written_out = _lstm.LayerNormed(256, _lstm.WrittenOutNorm)
    written_out.load_state_dict(built_in.model.state_dict())
    assert_close(*(tensors_in(m(*built_in.inputs)) for m in (written_out, built_in.model)))


def test_packed_and_looped_sequences_give_the_same():
    packed, looped = LSTMs.models["varlen_packed"]("small"), _lstm.OneByOne(256)
    for ours, theirs in zip(looped.parameters(), packed.model.parameters(), strict=True):
        ours.data.copy_(theirs)
    assert_close([looped(packed.inputs)], [packed.model(packed.inputs)])


def test_full_variable_lengths_are_the_published_ones():
    lengths = [len(sequence) for sequence in LSTMs.models["varlen_packed"]("full").inputs]
    assert len(lengths) == 64
    assert 30 <= min(lengths) < max(lengths) <= 99


@pytest.mark.parametrize("model", LSTMs.models)
def test_every_parameter_of_an_lstm_gets_a_gradient(model):
    live = session(LSTMs.models[model], "backward")
    assert all(p.grad.abs().sum() > 0 for p in live.placed.model.parameters())


@pytest.mark.parametrize("pass_name", ["forward", "backward", "inference"])
def test_aten_avoids_the_vendor_kernel_that_cudnn_uses(pass_name):
    def uses_vendor(model):
        live = session(LSTMs.models[model], pass_name)
        return any("mkldnn_rnn" in name for name in events(live))

    assert [uses_vendor("cudnn"), uses_vendor("aten"), uses_vendor("cudnn")] == [True, False, True]


@pytest.mark.parametrize(
    ("model", "culprit"), [("multinomial", "exponential_"), ("sdpa_math", "bmm")]
)
def test_a_known_regression_reaches_the_operator_behind_it(model, culprit):
    assert f"aten::{culprit}" in events(session(Operators.models[model], "forward"))


@pytest.mark.parametrize("model", Operators.models)
def test_an_operator_runs_backward_or_says_why_not(model):
    live = session(Operators.models[model], "forward")
    if not Operators().why_skipped(replace(live.case, model=model, pass_name="backward")):
        live = session(Operators.models[model], "backward")
        assert all(leaf.grad is not None for leaf in live.placed.leaves)
    else:
        assert not any(output.requires_grad for output in live.outputs())
