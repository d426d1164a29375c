"""The harness on a real card. `scripts/gpu` runs these, and can put the CPU in its place."""

import time

import pytest
import torch
from sessions import CARD, case, events, gated, session

from benchmarks.recurrent import LSTMs
from benchmarks.vision import Classifiers
from torchpace.bench import MODES, PRECISIONS, Workload
from torchpace.bench._harness.prepared import why_not
from torchpace.bench.compat import profiles
from torchpace.worker import accelerators

pytestmark = pytest.mark.cuda
needs_a_card = pytest.mark.skipif(CARD == "cpu", reason="needs a card")


def products(size):
    return Workload(lambda x: x @ x @ x @ x, torch.randn(4096, 4096, requires_grad=True))


@needs_a_card
@pytest.mark.parametrize("pass_name", ["forward", "backward"])
def test_the_gpu_is_idle_before_and_after_a_call(pass_name):
    live = session(products, pass_name, device="cuda")
    live.prepare()
    assert torch.cuda.current_stream().query()
    live.call()
    assert torch.cuda.current_stream().query()
    live.prepare()
    live.launch()  # without waiting, the same work is still queued
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("mode", MODES)
def test_a_mode_agrees_with_eager_and_stays_settled(mode):
    live = session(gated, "inference" if "freeze" in mode else "train_step", mode, device=CARD)
    assert all(output.device.type == CARD for _ in range(5) for output in live.outputs())
    live.check()


@pytest.mark.parametrize("mode", ["legacy-old", pytest.param("profiling-te", marks=needs_a_card)])
def test_a_fuser_fuses_on_the_gpu(mode):
    assert profiles.count_fused_kernels(session(gated, mode=mode, device=CARD).call) > 0


@needs_a_card
def test_reduce_overhead_records_a_cuda_graph():
    from torch._inductor.cudagraph_trees import get_manager

    session(gated, mode="compile-reduce-overhead", device="cuda")
    assert list(get_manager(0, create_if_none_exists=False).get_roots())


@needs_a_card
def test_the_gpus_own_time_leaves_out_the_gaps_between_launches():
    x = session(gated, device="cuda").outputs()[0]

    def launch():
        x.exp()
        time.sleep(0.2)
        x.exp()

    launch()
    stop = accelerators.start_busy_timer(wall_seconds=0.4)
    launch()
    assert 0 < stop() < 0.1


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_precision_trains(precision):
    live = session(Classifiers.models["resnet18"], "train_step", "eager", precision, CARD)
    assert torch.backends.cuda.matmul.allow_tf32 == (precision == "tf32")
    assert live.outputs()[0].isfinite().all()
    live.check()


@needs_a_card
def test_aten_avoids_cudnn():
    for model in ("cudnn", "aten"):
        names = events(session(LSTMs.models[model], "forward", device="cuda"))
        assert ("aten::_cudnn_rnn" in names) == (model == "cudnn")


@needs_a_card
def test_peak_memory_is_that_of_the_pass_and_is_freed_afterwards():
    live = session(lambda size: Workload(lambda x: x.exp().sin(), torch.ones(2**20)), device="cuda")
    assert live.device.peak_bytes(live.prepare, live.call) == 2 * 4 * 2**20
    live.close()
    assert torch.cuda.memory_allocated() == 0


@needs_a_card
def test_a_gpu_that_is_not_there_is_named(monkeypatch):
    session(gated, device="cuda")
    monkeypatch.setenv("TORCHPACE_GPU", "99")
    assert "GPU 99 was chosen" in why_not(case(device="cuda"))
