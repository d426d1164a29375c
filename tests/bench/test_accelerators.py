"""The harness on the simulated GPU. Each test is a fork, so it may change torch."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import simulated_torch
import torch
from sessions import case, session
from simulated_gpu import AUTOTUNING, plug_in
from torch import nn

from torchpace import bench
from torchpace.bench import Workload, compat
from torchpace.bench._harness import modes, prepared
from torchpace.bench._harness.prepared import why_not
from torchpace.protocol.channel import Failed, Skipped


@pytest.fixture
def simulate(tmp_path):
    def install(**machine):
        os.environ.update(plug_in(tmp_path, **machine))
        gpu = simulated_torch.install()
        prepared.perf_counter = gpu.clock
        return gpu

    return install


def launching(gpu, size=4):
    def model(x):
        gpu.launch("mm", 1e-3)
        return x + 1

    return lambda: Workload(model, torch.ones(size))


def test_autotuning_is_in_the_first_call_and_in_no_other(simulate):
    live = session(launching(simulate()), device="cuda")
    assert live.first_call_seconds == pytest.approx(AUTOTUNING, rel=0.01)
    assert live.percentile(99, 20) == pytest.approx(1e-3, rel=0.06)


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"cuda": 12020}, "there is a GPU, but this torch can't use it: .* driver .* too old"),
        ({"capability": (7, 0)}, "has no kernels for this GPU"),
        ({"memory": 8}, "too little free memory"),
    ],
)
def test_a_gpu_that_is_there_and_unusable_fails_the_case(simulate, machine, reason):
    gpu = simulate(**machine)
    assert why_not(case(device="cuda")) is None
    with pytest.raises(Failed, match=reason):
        session(launching(gpu), device="cuda")


def test_without_a_card_the_case_is_skipped(simulate):
    simulate(cards=[])
    assert why_not(case(device="cuda")) == "no CUDA device: torch finds no GPU"


def test_the_gpu_setting_counts_among_the_visible_cards(simulate):
    os.environ.update(CUDA_VISIBLE_DEVICES="1", TORCHPACE_GPU="1")
    gpu = simulate()
    assert why_not(case(device="cuda")) == "GPU 1 was chosen, but the GPUs are 0 to 0"
    session(launching(gpu), device="cuda:0")
    assert gpu.card == 1


def test_a_case_on_the_cpu_cannot_start_the_gpu(simulate):
    os.environ["ASV"] = "true"
    simulate()
    live = session(lambda: Workload(lambda x: x * torch.cuda.device_count(), torch.ones(1)))
    assert live.outputs()[0].item() == 0


def test_a_loss_and_what_functions_have_captured_move_with_the_model(simulate):
    gpu = simulate()
    mask, scale = torch.ones(3), torch.ones(1)
    linear, entropy = nn.Linear(4, 3), nn.CrossEntropyLoss(weight=torch.ones(3))
    for loss in (entropy, lambda output, target: (entropy(output, target) * scale).sum()):
        parts = {"loss": loss, "target": torch.tensor([0, 2])}
        workload = Workload(lambda x: linear(x) * mask, torch.ones(2, 4), **parts)
        session(lambda workload=workload: workload, "train_step", device="cuda")
        assert all(map(gpu.holds, [linear.weight, mask, entropy.weight]))
    assert gpu.holds(scale)


def test_a_losss_weights_take_the_models_precision():
    parts = {"loss": nn.CrossEntropyLoss(weight=torch.ones(3)), "target": torch.tensor([0, 2])}
    workload = Workload(nn.Linear(4, 3), torch.ones(2, 4), **parts)
    live = session(lambda: workload, "train_step", precision="bf16")
    assert live.outputs()[0].dtype == torch.bfloat16


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="before torch 2.9")
def test_tf32_that_the_user_switched_on_the_new_way_is_pinned_off():
    def build():
        torch.backends.fp32_precision = "tf32"
        return Workload(nn.Linear(4, 4), torch.ones(4))

    session(build)
    flags = compat.backend_flags()
    assert (flags["matmul.allow_tf32"], flags["cudnn.allow_tf32"]) == (False, False)
    torch.backends.fp32_precision = "tf32"  # as a model might in its `forward`
    assert compat.backend_flags()["cudnn.allow_tf32"]


@pytest.mark.parametrize(("architecture", "has"), [("gfx90a:sramecc+", False), ("gfx942", True)])
def test_amds_tf32_goes_by_architecture_and_not_by_nvidias_numbers(architecture, has):
    torch.version.hip = "6.4"
    properties = SimpleNamespace(major=9, gcnArchName=architecture)
    torch.cuda.get_device_properties = lambda device: properties
    assert compat.has_tf32(torch.device("cuda")) == has
    assert compat.has_bf16(torch.device("cuda"))


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_another_accelerator_is_waited_for_through_its_row(kind):
    assert f"is built without {kind.upper()}" in why_not(case(device=kind))
    waits = []
    compat.is_built_for = getattr(torch, kind).is_available = lambda *_: True
    torch.accelerator.current_accelerator = lambda: torch.device(kind)
    torch.accelerator.set_device_index = int
    torch.accelerator.synchronize = lambda *index: waits.append(index)
    device = prepared.device_named(kind)
    device.activate()
    device.synchronize()
    assert (device.target.type, waits) == (kind, [(0,) if kind == "xpu" else ()])


def test_memory_under_cuda_graphs_is_skipped_and_not_shown_as_a_saving(simulate):
    class Models(bench.ModelBenchmark):
        models = {"net": launching(simulate())}

    params = "net", "cuda", "compile-reduce-overhead", "small", "fp32"
    Models().setup(*params)
    with pytest.raises(Skipped, match="replayed past the allocator"):
        Models().track_memory_inference.setup(*params)


def compiled(option, gpu):
    """A forward pass in that mode, with everything but the compiler."""
    modes.compile = lambda model, mode: model
    placed = session(launching(gpu), device="cuda").placed
    return modes.MODE_TABLE[option]().apply(placed)


def test_each_step_of_a_pass_is_a_step_of_the_cuda_graph(simulate):
    marks = []
    torch.compiler.cudagraph_mark_step_begin = lambda: marks.append(1)
    forward = compiled("compile-reduce-overhead", simulate())
    forward(), forward(), forward()
    assert len(marks) == 3


def test_each_process_autotunes_for_itself(simulate, tmp_path):
    os.environ["TORCHPACE_SCRATCH"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path)
    compiled("compile-max-autotune", simulate())
    assert not torch._inductor.config.autotune_local_cache
    assert Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).parent == tmp_path
