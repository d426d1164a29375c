"""Building torchvision's models with random weights that still give ordinary numbers."""

from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from torchpace import bench

_FAMILIES = {
    "alexnet": "",
    "convnext_": "tiny small base large",
    "densenet": "121 161 169 201",
    "efficientnet_": "b0 b1 b2 b3 b4 b5 b6 b7 v2_s v2_m v2_l",
    "googlenet": "",
    "inception_v3": "",
    "maxvit_t": "",
    "mnasnet": "0_5 0_75 1_0 1_3",
    "mobilenet_": "v2 v3_small v3_large",
    "regnet_x_": "400mf 800mf 1_6gf 3_2gf 8gf 16gf 32gf",
    "regnet_y_": "400mf 800mf 1_6gf 3_2gf 8gf 16gf 32gf 128gf",
    "resnet": "18 34 50 101 152",
    "resnext": "50_32x4d 101_32x8d 101_64x4d",
    "shufflenet_v2_": "x0_5 x1_0 x1_5 x2_0",
    "squeezenet": "1_0 1_1",
    "swin_": "t s b v2_t v2_s v2_b",
    "vgg": "11 13 16 19 11_bn 13_bn 16_bn 19_bn",
    "vit_": "b_16 b_32 l_16 l_32 h_14",
    "wide_resnet": "50_2 101_2",
}
CLASSIFIERS = [family + kind for family, kinds in _FAMILIES.items() for kind in kinds.split(" ")]
"""Written out, because asv's `params` must not depend on the version that is installed."""


def settled(model: nn.Module, *inputs: Any) -> nn.Module:
    """Give batch norms the statistics of these inputs.

    With the initial ones, inference fades to denormals in some networks and overflows in others.
    """
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 1.0
    if norms and not norms[0].weight.is_meta:
        with torch.no_grad():
            model.train()(*inputs)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    return model


def by_name(name: str, size: str) -> bench.Workload:
    batch, side = {"small": (2, 64), "full": (32, 224)}[size]
    options: dict[str, Any] = {}
    if name.startswith("vit_"):  # four patches at small
        side = options["image_size"] = 2 * int(name[-2:]) if size == "small" else side
    elif name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": False}
        side = {"small": 128, "full": 299}[size] if name == "inception_v3" else side
    elif name == "maxvit_t":  # its windows fit no smaller image
        side = 224
    images = torch.randn(batch, 3, side, side)
    model = settled(torchvision.models.get_model(name, **options), images[:2])
    if isinstance(model, torchvision.models.VisionTransformer):
        nn.init.normal_(model.heads.head.weight, std=0.02)  # at zero, no gradient would pass it
    labels = torch.randint(1000, (batch,))
    return bench.Workload(model, images, loss=functional.cross_entropy, target=labels, batch=batch)


def faster_rcnn(size: str) -> bench.Workload:
    batch, side, regions = {"small": (1, 64, 16), "full": (2, 800, 1000)}[size]
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None,
        min_size=side,
        max_size=side,
        rpn_post_nms_top_n_train=2 * regions,
        rpn_post_nms_top_n_test=regions,
        box_batch_size_per_image=regions // 2,
        box_score_thresh=1 / 91,  # what random weights give each class, so that some boxes stay
    )
    images = torch.rand(batch, 3, side, side)
    settled(model.backbone, images)
    corners = torch.rand(batch, 4, 2) * side / 2
    targets = [
        {"boxes": torch.cat([low, low + side / 3], 1), "labels": torch.randint(1, 91, (4,))}
        for low in corners
    ]
    return bench.Workload(model, (list(images), targets), loss=_sum_of_losses, batch=batch)


def _sum_of_losses(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack([loss.float() for loss in losses.values()]).sum()


def deeplabv3(size: str) -> bench.Workload:
    batch, side = {"small": (2, 96), "full": (8, 520)}[size]
    make = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large
    images = torch.randn(batch, 3, side, side)
    model = settled(make(weights_backbone=None, aux_loss=True), images[:2])
    masks = torch.randint(21, (batch, side, side))
    return bench.Workload(model, images, loss=_pixel_loss, target=masks, batch=batch)


def _pixel_loss(output: dict[str, Tensor], masks: Tensor) -> Tensor:
    main, auxiliary = (functional.cross_entropy(output[key], masks) for key in ("out", "aux"))
    return main + auxiliary / 2
