"""Image and video models. The first six have the inputs of fastrnns, cresset and SuperBench."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import nn
from torch.nn import functional

from torchpace import bench

from . import _zoo


def classifier(
    make: Callable[[], nn.Module], size: str, classes: int = 1000, **shapes: tuple[int, ...]
) -> bench.Workload:
    images = torch.randn(shapes[size])
    labels = torch.randint(classes, images.shape[:1])
    return bench.Workload(
        make(), images, loss=functional.cross_entropy, target=labels, batch=len(images)
    )


def mnist_cnn(size: str) -> bench.Workload:
    batch = {"small": 16, "full": 32}[size]
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()),
        *(nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(128, 10), nn.LogSoftmax(1)),
    )
    return bench.Workload(
        model,
        torch.randn(batch, 1, 28, 28),
        loss=functional.nll_loss,
        target=torch.randint(10, (batch,)),
        batch=batch,
        # The default epsilon is zero in fp16. Its value doesn't change the time.
        optimizer=partial(torch.optim.AdamW, eps=1e-4),
    )


zoo = torchvision.models
BY_NAME = [
    *["alexnet", "squeezenet1_1", "resnext50_32x4d", "shufflenet_v2_x1_0", "regnet_y_400mf"],
    *["mobilenet_v2", "mobilenet_v3_large", "densenet121", "efficientnet_b0", "convnext_tiny"],
    *["vit_b_16", "swin_t"],
]


class Classifiers(bench.ModelBenchmark):
    models = {
        "resnet18": partial(classifier, zoo.resnet18, small=(2, 3, 64, 64), full=(32, 3, 224, 224)),
        "resnet50": partial(classifier, zoo.resnet50, small=(2, 3, 64, 64), full=(32, 3, 224, 224)),
        "resnet50_512": partial(
            classifier, zoo.resnet50, small=(1, 3, 128, 128), full=(2, 3, 512, 512)
        ),
        "vgg19": partial(classifier, zoo.vgg19, small=(1, 3, 32, 32), full=(2, 3, 256, 256)),
        "r3d_18": partial(
            classifier,
            zoo.video.r3d_18,
            classes=400,
            small=(1, 3, 4, 32, 32),
            full=(1, 3, 64, 64, 64),
        ),
        "mnist_cnn": mnist_cnn,
        **{name: partial(_zoo.by_name, name) for name in BY_NAME},
    }
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]


class Dense(bench.ModelBenchmark):
    models = {"faster_rcnn": _zoo.faster_rcnn, "deeplabv3": _zoo.deeplabv3}
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]

    def why_skipped(self, case: bench.Case) -> str | None:
        if case.model == "faster_rcnn" and case.mode != "eager":
            return "its shapes depend on its data: a trace would fix them, and Dynamo break at each"
        return None


class Zoo(bench.ModelBenchmark):
    """Every other classifier of torchvision, in no preset: `-b "Zoo.*'resnet152'"`."""

    models = {
        name: partial(_zoo.by_name, name)
        for name in _zoo.CLASSIFIERS
        if name not in Classifiers.models
    }
    params = [list(models), bench.DEVICES, ["eager", "compile"], bench.SIZES, ["fp32", "amp-bf16"]]
