"""`python -m pytest tests/bench -m cuda` needs torch, torchvision and pytest, and no network."""

import pytest
import torch
from sessions import case, events, gated, session

from benchmarks.recurrent import LSTMs
from benchmarks.vision import Classifiers
from torchpace.bench import MODES, PRECISIONS, Workload
from torchpace.bench._harness import trace
from torchpace.bench._harness.prepared import why_not

pytestmark = pytest.mark.cuda


def products(size):
    return Workload(lambda x: x @ x @ x @ x, torch.randn(4096, 4096, requires_grad=True))


@pytest.mark.parametrize("pass_name", ["forward", "backward"])
def test_the_gpu_is_idle_before_and_after_a_call(pass_name):
    live = session(products, pass_name, device="cuda")
    live.prepare()
    assert torch.cuda.current_stream().query()
    live.call()
    assert torch.cuda.current_stream().query()
    live.prepare()
    live._pass.run()  # without waiting, the same work is still queued
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("mode", MODES)
def test_a_mode_agrees_with_eager_and_stays_settled(mode):
    live = session(gated, "inference" if "freeze" in mode else "train_step", mode, device="cuda")
    assert all(output.is_cuda for _ in range(5) for output in live.outputs())
    live.check()


@pytest.mark.parametrize("mode", ["legacy-old", "profiling-te"])
def test_a_fuser_fuses_on_the_gpu(mode):
    assert trace.count_fused_kernels(session(gated, mode=mode, device="cuda").call) > 0


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_precision_trains(precision):
    live = session(Classifiers.models["resnet18"], "train_step", "eager", precision, "cuda")
    assert torch.backends.cuda.matmul.allow_tf32 == (precision == "tf32")
    assert live.outputs()[0].isfinite().all()
    live.check()


def test_aten_avoids_cudnn():
    for model in ("cudnn", "aten"):
        names = events(session(LSTMs.models[model], "forward", device="cuda"))
        assert ("aten::_cudnn_rnn" in names) == (model == "cudnn")


def test_peak_memory_is_that_of_the_pass_and_is_freed_afterwards():
    live = session(lambda size: Workload(lambda x: x.exp().sin(), torch.ones(2**20)), device="cuda")
    assert live.device.peak_bytes(live.prepare, live.call) == 2 * 4 * 2**20
    live.close()
    assert torch.cuda.memory_allocated() == 0


def test_a_gpu_that_is_not_there_is_named(monkeypatch):
    session(gated, device="cuda")
    monkeypatch.setenv("TORCHPACE_GPU", "99")
    assert "GPU 99 was chosen" in why_not(case(device="cuda"))
