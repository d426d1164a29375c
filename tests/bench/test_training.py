"""Optimizers, the batch size, the memory format, percentiles and loaders."""

import itertools
import os

import pytest
import torch
from sessions import case, events, session
from torch import nn
from torchvision.transforms.functional import to_pil_image

from benchmarks import _images, training
from benchmarks.recurrent import LSTMs
from torchpace import bench
from torchpace.bench._harness import prepared as session_module
from torchpace.protocol.channel import Failed, Skipped


def convolution(**fields):
    return lambda: bench.Workload(
        nn.Conv2d(3, 4, 3),
        torch.randn(2, 3, 8, 8),
        loss=nn.functional.mse_loss,
        target=torch.randn(2, 4, 6, 6),
        **{"batch": 2, **fields},
    )


@pytest.mark.parametrize("name", bench.OPTIMIZERS)
def test_an_optimizer_runs_the_kernels_of_its_name(name):
    os.environ["TORCHPACE_OPTIMIZER"] = name
    seen = " ".join(events(session(convolution(), "train_step"))).lower()
    algorithm, how = name.split("-")
    assert f"optimizer.step#{algorithm}.step" in seen
    assert (f"_fused_{algorithm}_" in seen) == (how == "fused")
    assert ("_foreach_" in seen) == (how == "foreach") or how == "fused"


def test_an_optimizer_that_a_workload_names_outranks_the_setting():
    os.environ["TORCHPACE_OPTIMIZER"] = "sgd-loop"
    seen = events(session(convolution(optimizer="adam-fused"), "train_step"))
    assert "aten::_fused_adam_" in seen
    with pytest.raises(Failed, match="choose from sgd-loop"):
        session(convolution(optimizer="adam"), "train_step")


@pytest.mark.parametrize("wanted", [False, True])
def test_channels_last_reaches_weights_inputs_and_outputs(wanted):
    os.environ["TORCHPACE_CHANNELS_LAST"] = "1" * wanted
    live = session(convolution(), "train_step")
    for tensor in (live.placed.model.weight, *live.placed.args, *live.outputs()):
        assert tensor.is_contiguous(memory_format=torch.channels_last) == wanted


def test_the_batch_size_changes_inputs_target_and_the_count_of_samples():
    os.environ["TORCHPACE_BATCH_SIZE"] = "5"
    live = session(convolution(), "train_step")
    assert (len(live.outputs()[0]), len(live.placed.target), live.samples) == (5, 5, 5)
    lstm = session_module.PreparedCase(LSTMs.models["cudnn"], case(), LSTMs.batch_dim)
    assert lstm.outputs()[0].shape == (20, 5, 256)
    own = session(lambda batch=1: (torch.relu, torch.ones(7, batch)))
    assert own.outputs()[0].shape == (7, 5)


@pytest.mark.parametrize("build", [convolution(batch=None), LSTMs.models["cudnn"]])
def test_the_batch_size_is_never_guessed(build):
    os.environ["TORCHPACE_BATCH_SIZE"] = "5"
    with pytest.raises(Skipped, match="let its function take `batch`"):
        session(build)


def test_percentiles_are_those_of_single_steps():
    class Steps(bench.TrainingBenchmark):
        models = {"net": convolution()}

    steps, params = Steps(), ("net", "cpu", "eager", "small", "fp32")
    steps.setup(*params)
    steps.track_step_p50.setup(*params)
    lengths = [(37 * n) % 200 + 1 for n in range(200)]  # 1 to 200, shuffled
    ticks = itertools.cycle(tick for length in lengths for tick in (0, length))
    session_module.perf_counter = ticks.__next__
    found = [getattr(steps, f"track_step_p{n}")(*params) for n in (50, 90, 95, 99)]
    assert found == [100, 180, 190, 198]


def test_a_training_call_takes_a_step_on_each_batch_of_the_loader():
    batches = [(torch.full((2, 3, 8, 8), n), torch.zeros(2, 4, 6, 6)) for n in (1.0, 2.0, 3.0)]
    live, seen = session(convolution(loader=batches), "train_step"), []
    live.placed.model.register_forward_pre_hook(lambda _, x: seen.append(float(x[0].mean())))
    assert events(live).count("Optimizer.step#SGD.step") == 3
    assert (seen, live.samples) == ([1, 2, 3], 6)
    assert session(convolution(loader=batches), "forward").samples == 2
    assert "aten::conv2d" not in events(session(convolution(loader=batches), "loading"))


def test_a_short_batch_is_an_error_and_no_loader_a_skip():
    with pytest.raises(Failed, match="drop_last"):
        session(convolution(loader=[(torch.ones(1, 3, 8, 8), torch.ones(1, 4, 6, 6))]), "loading")
    with pytest.raises(Skipped, match="no loader"):
        session(convolution(), "loading")


@pytest.mark.slow
def test_jpegs_are_generated_once_and_feed_a_real_loader(tmp_path):
    os.environ["TORCHPACE_DATA"] = str(tmp_path)
    live = session(training.ImageFolder.models["workers-2"], "train_step")
    written = {path: path.stat().st_mtime_ns for path in _images.image_folder().rglob("*.jpg")}
    assert (len(written), live.samples, live.outputs()[0].shape) == (128, 16, (4, 8))
    session(training.ImageFolder.models["workers-0"], "loading")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.jpg")} == written


def test_the_users_own_images_are_used(tmp_path):
    for name in ("cat", "dog", "owl"):
        (tmp_path / name).mkdir()
        to_pil_image(torch.ones(3, 40, 50)).save(tmp_path / name / "white.png")
    os.environ["TORCHPACE_IMAGES"] = str(tmp_path)
    live = session(training.ImageFolder.models["workers-0"], "train_step")
    assert live.outputs()[0].shape == (4, 3)
    assert live.placed.args[0].min() > 2
