"""Training as it is tuned: optimizers, memory format, a real input pipeline, and several ranks."""

import os
import random
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from torch.nn import functional
from torch.utils import data
from torchvision import transforms

from torchpace import bench

from . import _images, language, vision

resnet18 = vision.Classifiers.models["resnet18"]
gpt2 = language.Sequences.models["gpt2"]


def varied(build: Any, size: str, **changes: Any) -> bench.Workload:
    workload: bench.Workload = build(size)
    return replace(workload, **changes)


class Steps(bench.TrainingBenchmark):
    models = {
        **{f"gpt2-{name}": partial(varied, gpt2, optimizer=name) for name in bench.OPTIMIZERS},
        "resnet18-contiguous": resnet18,
        "resnet18-channels-last": partial(varied, resnet18, channels_last=True),
    }
    params = [list(models), bench.DEVICES, ["eager", "compile"], bench.SIZES, bench.PRECISIONS]
    time_loading = None  # type: ignore[assignment]


def fed(workers: int, size: str, batch: int = 0) -> bench.Workload:
    """ResNet-18 on a fixed draw of images. A pass starts with nothing fetched ahead."""
    usual, batches, side = {"small": (4, 4, 64), "full": (32, 32, 224)}[size]
    batch = batch or usual
    augment = [
        *(transforms.RandomResizedCrop(side), transforms.RandomHorizontalFlip()),
        *(transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.225] * 3)),
    ]
    images = torchvision.datasets.ImageFolder(_images.image_folder(), transforms.Compose(augment))
    # Not torch's generator, whose numbers may change from one release to the next.
    draw = random.Random(0).choices(range(len(images)), k=batch * batches)
    loader = data.DataLoader(
        data.Subset(images, draw), batch, num_workers=workers, persistent_workers=workers > 0
    )
    return bench.Workload(
        torchvision.models.resnet18(num_classes=len(images.classes)),
        torch.randn(batch, 3, side, side),
        loss=functional.cross_entropy,
        target=torch.zeros(batch, dtype=torch.long),
        batch=batch,
        loader=loader,
    )


class ImageFolder(bench.TrainingBenchmark):
    models = {f"workers-{count}": partial(fed, count) for count in (0, 2, 4, 8)}
    params = [list(models), bench.DEVICES, ["eager"], bench.SIZES, bench.PRECISIONS]
    track_step_p50 = track_step_p90 = None  # type: ignore[assignment]
    track_step_p95 = track_step_p99 = None  # type: ignore[assignment]

    def why_skipped(self, case: bench.Case) -> str | None:
        workers, cores = int(case.model.removeprefix("workers-")), os.cpu_count() or 1
        return f"more loader processes than the {cores} cores" if workers > cores else None


class DataParallel(bench.ParallelBenchmark):
    models = {
        "resnet18": resnet18,
        "resnet50": vision.Classifiers.models["resnet50"],
        "bert": language.Sequences.models["bert"],
        "gpt2": gpt2,
        "llama": language.Sequences.models["llama"],
    }
