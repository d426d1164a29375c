"""Single calls that real models lean on. `full` is eight times the batch of `small`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchpace import bench

Shape = tuple[int, ...]


def batched(size: str, shape: Shape) -> Shape:
    return (shape[0] * {"small": 1, "full": 8}[size], *shape[1:])


def call(function: Callable[..., Any], shapes: list[Shape], size: str) -> bench.Workload:
    inputs = tuple(torch.randn(batched(size, shape), requires_grad=True) for shape in shapes)
    return bench.Workload(function, inputs)


def layer(make: Callable[[], nn.Module], shape: Shape, size: str) -> bench.Workload:
    return call(make(), [shape], size)


def embedding(size: str) -> bench.Workload:
    return bench.Workload(nn.Embedding(8192, 768), torch.randint(8192, batched(size, (16, 512))))


def cross_entropy(size: str) -> bench.Workload:
    logits = torch.randn(batched(size, (128, 32000)), requires_grad=True)
    return bench.Workload(functional.cross_entropy, (logits, torch.randint(32000, (len(logits),))))


def multinomial(size: str) -> bench.Workload:
    """Sampling the next token. `small` is the shape reported in vllm-project/vllm PR 19258."""
    probabilities = torch.randn(batched(size, (32, 50257))).softmax(-1)
    return bench.Workload(lambda p: torch.multinomial(p, 1), probabilities)


def self_attention(q: Tensor) -> Tensor:
    """With five dimensions this takes the math path. See pytorch/pytorch issue 133458."""
    return functional.scaled_dot_product_attention(q, q, q)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def transpose_copy(x: Tensor) -> Tensor:
    return x.transpose(1, 2).contiguous()


def concatenate(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a, b], 1)


IMAGES = (8, 64, 56, 56)
TOKENS = (8, 512, 768)


class Operators(bench.ModelBenchmark):
    models = {
        "linear": partial(layer, partial(nn.Linear, 768, 3072), (128, 768)),
        "bmm": partial(call, torch.bmm, [(24, 256, 64), (24, 64, 256)]),
        "conv2d": partial(layer, partial(nn.Conv2d, 64, 64, 3, padding=1), (2, 64, 56, 56)),
        "conv2d_1x1": partial(layer, partial(nn.Conv2d, 64, 256, 1), (4, 64, 56, 56)),
        "conv2d_depthwise": partial(layer, partial(nn.Conv2d, 64, 64, 7, groups=64), IMAGES),
        "conv_transpose2d": partial(layer, partial(nn.ConvTranspose2d, 64, 32, 2, 2), IMAGES),
        "batch_norm": partial(layer, partial(nn.BatchNorm2d, 64), IMAGES),
        "group_norm": partial(layer, partial(nn.GroupNorm, 32, 64), (16, 64, 56, 56)),
        "layer_norm": partial(layer, partial(nn.LayerNorm, 768), TOKENS),
        "max_pool2d": partial(layer, partial(nn.MaxPool2d, 3, 2, 1), IMAGES),
        "upsample": partial(layer, partial(nn.Upsample, None, 2, "bilinear"), (2, 64, 56, 56)),
        "gelu": partial(layer, nn.GELU, TOKENS),
        "swiglu": partial(call, swiglu, [TOKENS, TOKENS]),
        "softmax": partial(layer, partial(nn.Softmax, -1), TOKENS),
        "dropout": partial(layer, partial(nn.Dropout, 0.1), (2, 512, 768)),
        "embedding": embedding,
        "cross_entropy": cross_entropy,
        "cat": partial(call, concatenate, [TOKENS, TOKENS]),
        "transpose_copy": partial(call, transpose_copy, [(8, 512, 12, 64)]),
        "topk": partial(call, partial(torch.topk, k=50), [(32, 50257)]),
        "multinomial": multinomial,
        "sdpa_causal": partial(call, causal_attention, [(1, 12, 256, 64)] * 3),
        "sdpa_math": partial(call, self_attention, [(2, 4, 16, 196, 32)]),
    }
    # A cast in front of one operator is no mixed precision, so the amp precisions are left out.
    params = [
        list(models),
        bench.DEVICES,
        bench.MODES,
        bench.SIZES,
        ["fp32", "tf32", "bf16", "fp16"],
    ]

    time_train_step = track_memory_train_step = None  # type: ignore[assignment]

    def why_skipped(self, case: bench.Case) -> str | None:
        if case.model == "multinomial" and case.pass_name == "backward":
            return "sampling has no gradient"
        if case.model == "dropout" and case.pass_name == "inference":
            return "dropout does nothing in inference"
        return None
