"""Write docs/models.md from the suite's code."""

import importlib
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from torchpace import bench
from torchpace.bench._harness.trees import tensors_in
from torchpace.bench.workload import Builder, workload_from

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "models.md"
CLASSES = [
    *["vision.Classifiers", "vision.Dense", "language.Transformers", "language.Sequences"],
    *["generative.Generators", "fields.Fields", "recurrent.Deep", "recurrent.LSTMs"],
]
HEAD = """# Models

`scripts/generate` writes this page from the code. The input is the first tensor that a model takes.
[The suite](suite.md) says what the models are, and how they are run.

| class | model | parameters, `small` | `full` | input, `small` | `full` |
|---|---|--:|--:|---|---|
"""


def tables() -> Iterator[tuple[str, bench.ModelBenchmark]]:
    for name in CLASSES:
        module, _, table = name.partition(".")
        yield name, getattr(importlib.import_module(f"benchmarks.{module}"), table)()


def without_weights(build: Builder, size: str) -> bench.Workload:
    try:
        with torch.device("meta"):
            return workload_from(build, size)
    except (NotImplementedError, RuntimeError):  # its shapes depend on numbers that it computes
        return workload_from(build, size)


def parameters(workload: bench.Workload) -> int:
    assert isinstance(workload.model, nn.Module)
    return sum(parameter.numel() for parameter in workload.model.parameters())


def page() -> str:
    lines = []
    for name, table in tables():
        for number, (model, build) in enumerate(table.models.items()):
            torch.manual_seed(0)
            workloads = [without_weights(build, size) for size in bench.SIZES]
            cells = ["" if number else f"`{name}`", f"`{model}`"]
            cells += [f"{parameters(workload):,}" for workload in workloads]
            cells += ["×".join(map(str, tensors_in(w.inputs)[0].shape)) for w in workloads]
            lines.append(f"| {' | '.join(cells)} |\n")
    return HEAD + "".join(lines)


def main() -> None:
    PAGE.write_text(page())
    print(f"Wrote {PAGE.relative_to(ROOT)}")
