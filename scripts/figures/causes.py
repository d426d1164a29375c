"""Whether `explain` names the true cause of planted slowdowns. Run nothing else meanwhile.

Each slowdown is an edit of one model, on a branch of its own. What counts as its true cause is
written beside the edit, as a pattern that the report's line of cause must start with.
"""

import argparse
import re
from dataclasses import dataclass
from typing import Any

from .lab import Lab, Targets, lab, table

MODEL = """
import time

import torch
from torch import nn
from torch.nn import functional


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(-1, 1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(16, 128, 2, 2)
        self.norm = nn.LayerNorm(128)
        self.qkv = nn.Linear(128, 384)
        self.up = nn.Linear(128, 512)
        self.down = nn.Linear(512, 128)
        self.head = nn.Linear(128, 2000)

    def attend(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.transpose(1, 2).flatten(2)

    def mlp(self, x):
        hidden = functional.gelu(self.up(x))
        return self.down(hidden)

    def forward(self, images):
        x = self.stem(images).flatten(2).transpose(1, 2).contiguous()
        x = x + self.attend(self.norm(x))
        x = x + self.mlp(x)
        if self.training:
            x = Clip.apply(x)
        return self.head(x[:, -8:]).topk(5).values
"""
SUITE = """
import torch
from torchpace import bench

def net():
    from model import Net
    return Net(), torch.randn(2, 16, 32, 32)

class Models(bench.ModelBenchmark):
    models = {"net": net}
"""
HIDDEN = "hidden = functional.gelu(self.up(x))"
OUTSIDE = "time outside operators"


@dataclass(frozen=True)
class Slowdown:
    name: str
    old: str
    new: str
    cause: str
    method: str = "time_inference"
    mode: str = "eager"


SLOWDOWNS = [
    Slowdown(
        "an extra copy",
        "self.down(hidden)",
        "self.down(hidden.mT.contiguous().mT.contiguous())",
        "aten::copy_",
    ),
    Slowdown(
        "a lost fused path",
        "attention(q, k, v, is_causal=True)",
        "attention(q[None], k[None], v[None], is_causal=True)[0]",
        r"aten::.*; aten::_scaled_dot_product_flash\w+ is gone",
    ),
    Slowdown(
        "a layer in float64",
        "self.down(hidden)",
        "functional.linear(hidden.double(), self.down.weight.double(), self.down.bias.double())"
        ".float()",
        "aten::addmm",
    ),
    Slowdown(
        "a slow backward",
        "gradient.clamp(-1, 1)",
        "gradient.clamp(max=gradient.flatten().sort().values[-100])",
        "aten::sort",
        "time_backward",
    ),
    Slowdown(
        "an index, whose backward scatters",
        HIDDEN,
        f"{HIDDEN}.flatten()[torch.arange(2 * 256 * 512)].view(2, 256, 512)",
        "aten::_index_put_impl_",
        "time_backward",
    ),
    Slowdown(
        "a graph break",
        HIDDEN,
        "hidden = torch.compiler.disable(lambda h: h * (1 + (h / 2**0.5).erf()) / 2)(self.up(x))",
        "a new graph break",
        mode="compile",
    ),
    Slowdown("a delay in Python", HIDDEN, f"sum(n * n for n in range(30_000)); {HIDDEN}", OUTSIDE),
    Slowdown("a wait", HIDDEN, f"time.sleep(0.001); {HIDDEN}", OUTSIDE),
    Slowdown("a larger kernel", "128, 2, 2)", "128, 8, 2, 3)", "aten::mkldnn_convolution"),
    Slowdown(
        "a layer run twice",
        "x + self.mlp(x)",
        "x + self.mlp(x) / 2 + self.mlp(x) / 2",
        "aten::addmm.*called more often",
    ),
    Slowdown("a sort for a top-k", ".topk(5).values", ".sort().values[..., -5:]", "aten::sort"),
    Slowdown(
        "dropout left on",
        "self.down(hidden)",
        "self.down(functional.dropout(hidden, 0.1))",
        "aten::bernoulli_",
    ),
    Slowdown(
        "a statistic for a log",
        "return self.down(hidden)",
        "self.typical = hidden.median(); return self.down(hidden)",
        "aten::median",
        "time_train_step",
    ),
]
IDENTICAL = ["time_inference", "time_forward", "time_backward", "time_train_step"]


def explained(place: Lab, tag: str, method: str, mode: str = "eager") -> dict[str, Any]:
    name = f"suite.Models.{method}('net', 'cpu', '{mode}', 'small', 'fp32')"
    case: dict[str, Any] = place.report("explain", "base", tag, "-b", name)[0]["cases"][0]
    return case


def planted(place: Lab, number: int, slowdown: Slowdown) -> dict[str, Any]:
    assert MODEL.count(slowdown.old) == 1, slowdown.name
    place.git("checkout", "--quiet", "base")
    place.write("model.py", MODEL.replace(slowdown.old, slowdown.new))
    place.commit(tag := f"slowdown{number}")
    return explained(place, tag, slowdown.method, slowdown.mode)


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.parse_args()
    with lab() as place:
        place.with_history()
        place.with_own_suite(SUITE)
        place.write("model.py", MODEL)
        place.commit("base")
        place.commit("same")
        unchanged = [explained(place, "same", method) for method in IDENTICAL]
        cases = [planted(place, *numbered) for numbered in enumerate(SLOWDOWNS)]

    rows, right, blamed = [], 0, []
    for slowdown, case in zip(SLOWDOWNS, cases, strict=True):
        found = case["verdict"] == "slower" and bool(re.match(slowdown.cause, case["cause"]))
        right += found
        if slowdown.cause == OUTSIDE:
            blamed.append(not found)
        rows.append(
            [slowdown.name, f"{case['ratio']:.2f}", case["cause"], "yes" if found else "no"]
        )
    table(["planted", "ratio", "the line of cause", "true"], rows)
    accused = sum(bool(case["operators"]) or "outside" in case["cause"] for case in unchanged)
    print(f"On identical code something was blamed in {accused} of {len(unchanged)} cases.\n")
    return {
        "the true cause is first in at least nine of ten": right >= 0.9 * len(SLOWDOWNS),
        "a delay in Python is not blamed on an operator": not any(blamed),
        "on identical code nothing is blamed": not accused,
    }
