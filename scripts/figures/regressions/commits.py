"""Three small projects, and the commits to them. All were chosen before any was measured."""

from dataclasses import dataclass
from pathlib import Path

from ..lab import Lab

MODELS = {
    "mlp": ("nn.Sequential(nn.Linear(512, 768), nn.ReLU(), nn.Linear(768, 256))", (64, 512)),
    "cnn": (
        "nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.Flatten())",
        (16, 3, 32, 32),
    ),
    "attention": ("nn.TransformerEncoderLayer(128, 4, 256, 0.0, batch_first=True)", (4, 64, 128)),
}
NET = """import collections, ctypes, functools, time
import torch
from torch import nn

{top}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.calls, self.kept = {body}, 0, []
        {build}

    def forward(self, x):
        self.calls += 1
        out = self.body(x)
        {call}
        return out
"""
MODEL = """
def {name}():
    from {name}_net import Net

    return Net(), torch.randn{shape}
"""
TWO_PASSES = "time_forward = time_backward = track_memory_forward = track_memory_backward = None"
WORK = "sum(i * i for i in range({}_000_000))"
"""About 50 ms a million."""


@dataclass(frozen=True)
class Commit:
    title: str
    top: str = ""
    build: str = ""
    call: str = ""


REGRESSIONS = [
    (
        "mlp",
        "time_",
        Commit(
            "a stall of 10 ms in every tenth call", call="if self.calls % 10 == 0: time.sleep(0.01)"
        ),
    ),
    (
        "mlp",
        "growth_tensors_",
        Commit("each output is kept", call="self.kept.append(out.detach())"),
    ),
    (
        "cnn",
        "growth_",
        Commit(
            "a statistic is kept with its graph, in training",
            call="if self.training: self.kept.append(out.square().mean())",
        ),
    ),
    (
        "attention",
        "growth_objects_",
        Commit("each call logs 100 numbers", call="self.kept.extend(i + 0.5 for i in range(100))"),
    ),
    (
        "cnn",
        "growth_resident_",
        Commit(
            "a C library leaks 64 kB a call",
            top="libc = ctypes.CDLL(None); libc.malloc.restype = ctypes.c_void_p",
            call="ctypes.memset(libc.malloc(64_000), 1, 64_000)",
        ),
    ),
    (
        "attention",
        "resident_built_",
        Commit(
            "100 MB more in buffers", build='self.register_buffer("table", torch.zeros(25_000_000))'
        ),
    ),
    (
        "cnn",
        "resident_peak_",
        Commit(
            "a cache of 100 MB outside torch, filled by the first call",
            call='if not self.kept: self.kept.append(b"x" * 10**8)',
        ),
    ),
    (
        "mlp",
        "import_",
        Commit("1.5 s more at an import in the model's function", top="time.sleep(1.5)"),
    ),
    (
        "cnn",
        "import_suite",
        Commit("1 s more at an import at the top of the suite", top=WORK.format(20)),
    ),
    ("attention", "build_", Commit("0.5 s more to build", build=WORK.format(10))),
    (
        "cnn",
        "first_call_",
        Commit("0.3 s of lazy set-up", call=f"if self.calls == 1: {WORK.format(6)}"),
    ),
    (
        "attention",
        "new_shape_",
        Commit(
            "0.2 s for each new shape",
            call="if x.shape not in self.kept: time.sleep(0.2); self.kept.append(x.shape)",
        ),
    ),
    (
        "mlp",
        "threads_",
        Commit("one thread in place of all", call="if self.calls == 1: torch.set_num_threads(1)"),
    ),
]
"""Each with its model, and the start of the name of the benchmark that should lead the report."""

HARMLESS = [
    Commit("a comment", top="# a comment"),
    Commit("a function that nothing calls", top="def helper(x): return x + 1"),
    Commit("a check of the input", call="assert x.dim() > 1 and x.is_floating_point()"),
    Commit("a buffer of 4 kB", build='self.register_buffer("table", torch.zeros(1000))'),
    Commit("a buffer of 4 MB", build='self.register_buffer("table", torch.zeros(10**6))'),
    Commit("3 ms at import", top="time.sleep(0.003)"),
    Commit("imports from the standard library", top="import csv, fractions, tomllib"),
    Commit("20 ms more to build", build="time.sleep(0.02)"),
    Commit("3 ms of lazy set-up", call="if self.calls == 1: time.sleep(0.003)"),
    Commit(
        "a small tensor for each shape",
        build="self.by_shape = {}",
        call="if x.shape not in self.by_shape: self.by_shape[x.shape] = torch.ones(len(x))",
    ),
    Commit(
        "the last 100 inputs' first rows are kept",
        build="self.last = collections.deque(maxlen=100)",
        call="self.last.append(x[0].clone())",
    ),
    Commit(
        "a cache of 256 lists",
        top="plan = functools.lru_cache(256)(lambda n: [n + i / 2 for i in range(40)])",
        call="plan(self.calls)",
    ),
    Commit(
        "a window of 1,000 tensors of 2 kB",
        build="self.last = collections.deque(maxlen=1000)",
        call="self.last.append(torch.empty(512))",
    ),
    Commit("the last output is kept", call="self.last = out.detach()"),
]


def project(path: Path, models: list[str], whole: bool = False) -> Lab:
    """Unless it is `whole`, its class has inference and the training step, to save time."""
    path.mkdir()
    place = Lab(path)
    place.with_history()
    lines = ["import torch", "from torchpace import bench", "import cnn_net" * ("cnn" in models)]
    lines += [MODEL.format(name=name, shape=MODELS[name][1]) for name in models]
    table = ", ".join(f'"{name}": {name}' for name in models)
    lines += ["class Models(bench.ModelBenchmark):", f"    models = {{{table}}}"]
    place.with_own_suite("\n".join([*lines, "" if whole else f"    {TWO_PASSES}", ""]))
    commit(place, models, Commit(""), "base")
    return place


def commit(place: Lab, models: list[str], change: Commit, tag: str) -> None:
    for name in models:
        place.write(f"{name}_net.py", NET.format(body=MODELS[name][0], **vars(change)))
    place.commit(tag)
