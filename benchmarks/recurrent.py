"""The LSTM variants of PyTorch's fastrnns suite, under their published names."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchpace import bench

from . import _lstm


class _Shape(NamedTuple):
    steps: int
    batch: int
    width: int


SHAPES = {"small": _Shape(20, 16, 256), "full": _Shape(100, 64, 512)}


def lstm(make: Callable[[int], nn.Module], size: str, layers: int = 1) -> bench.Workload:
    steps, batch, width = SHAPES[size]
    state = (torch.randn(layers, batch, width), torch.randn(layers, batch, width))
    inputs = torch.randn(steps, batch, width), state
    return bench.Workload(make(width), inputs, batch=batch, script=True)


def cudnn(size: str) -> bench.Workload:
    # Traced: the overloaded `forward` of nn.LSTM can't be scripted as a top-level module.
    return replace(lstm(lambda width: nn.LSTM(width, width), size), script=False)


def aten(size: str) -> bench.Workload:
    return replace(cudnn(size), vendor_library=False)


def simple(size: str) -> bench.Workload:
    nested = lstm(_lstm.Simple, size)
    xs, (h, c) = nested.inputs
    return replace(nested, inputs=(xs, h, c))


def layer_normed(norm: type[nn.Module], size: str) -> bench.Workload:
    return lstm(partial(_lstm.LayerNormed, norm=norm), size)


def dropout(size: str) -> bench.Workload:
    return lstm(partial(_lstm.Multilayer, layers=2, dropout=0.4), size, layers=2)


def variable_length(make: Callable[[int], nn.Module], size: str) -> bench.Workload:
    steps, batch, width = SHAPES[size]
    lengths = torch.randint(3 * steps // 10, steps, (batch,)).tolist()
    sequences = [torch.randn(length, width) for length in lengths]
    return bench.Workload(make(width), sequences, batch=batch, script=True)


BREAK_ONEDNN = ("jit_premul", "jit_premul_bias", "jit_layernorm", "varlen_looped")


class LSTMs(bench.ModelBenchmark):
    models = {
        "cudnn": cudnn,
        "aten": aten,
        "py": partial(lstm, _lstm.Loop),
        "jit": partial(lstm, _lstm.Loop),
        "jit_premul": partial(lstm, _lstm.Premul),
        "jit_premul_bias": partial(lstm, _lstm.PremulBias),
        "jit_simple": simple,
        "jit_multilayer": partial(lstm, _lstm.Multilayer),
        "jit_layernorm": partial(layer_normed, nn.LayerNorm),
        "jit_layernorm_decom": partial(layer_normed, _lstm.WrittenOutNorm),
        "jit_dropout": dropout,
        "varlen_packed": partial(variable_length, _lstm.Packed),
        "varlen_looped": partial(variable_length, _lstm.OneByOne),
    }
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]
    batch_dim = 1
    forms = ["cudnn", "aten", "py", "jit"]

    def why_skipped(self, case: bench.Case) -> str | None:
        compiled = case.mode.startswith("compile")
        scripted = case.mode != "eager" and not compiled
        if case.model == "py" and scripted:
            return "`py` is the loop without TorchScript; with it, it is `jit`"
        if case.model == "jit" and not scripted:
            return "`jit` is the loop under TorchScript; without it, it is `py`"
        if case.model in ("cudnn", "aten") and compiled:
            return "torch.compile doesn't trace nn.LSTM"
        if case.model == "varlen_packed" and case.mode != "eager":
            return "no compiler takes pack_sequence; `varlen_looped` is the scriptable form"
        if case.model == "varlen_looped" and compiled:
            return "torch.compile would unroll every step of every sequence into one graph"
        if case.model in BREAK_ONEDNN and case.mode == "freeze-onednn":
            return "oneDNN Graph raises an internal error on this model's traced loop"
        return None


class Stacked(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(inputs, width, 8, batch_first=True), nn.Linear(width, 100)

    def forward(self, sequences: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(sequences)[0][:, -1])
        return logits


def stacked(size: str) -> bench.Workload:
    """`full` is SuperBench's size."""
    batch, steps, inputs, width = {"small": (8, 32, 64, 96), "full": (32, 512, 256, 1024)}[size]
    sequences, labels = torch.randn(batch, steps, inputs), torch.randint(100, (batch,))
    return bench.Workload(
        Stacked(inputs, width), sequences, loss=functional.cross_entropy, target=labels, batch=batch
    )


class Deep(bench.ModelBenchmark):
    models = {"stacked_lstm": stacked}
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]

    def why_skipped(self, case: bench.Case) -> str | None:
        return "torch.compile doesn't trace nn.LSTM" if case.mode.startswith("compile") else None
