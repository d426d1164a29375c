"""Write the table of models in docs/benchmarks.md, from the suite's code."""

import importlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import nn

from torchpace import bench
from torchpace.bench._harness.trees import tensors_in
from torchpace.bench.workload import Builder, workload_from

from .sections import with_sections

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "benchmarks.md"
CLASSES = [
    *["vision.Classifiers", "vision.Dense", "language.Transformers", "language.Sequences"],
    *["generative.Generators", "fields.Fields", "recurrent.Deep", "recurrent.LSTMs"],
]
HEAD = "| class | model | parameters | first input |\n|---|---|--:|---|\n"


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


def small_and_full(values: Iterable[str]) -> str:
    """One value if both sizes have the same."""
    return " / ".join(dict.fromkeys(values))


def page() -> str:
    rows = []
    for name, table in tables():
        alike: dict[tuple[str, str], list[str]] = defaultdict(list)
        for model, build in table.models.items():
            torch.manual_seed(0)
            workloads = [without_weights(build, size) for size in bench.SIZES]
            counts = (f"{parameters(workload):,}" for workload in workloads)
            shapes = ("×".join(map(str, tensors_in(w.inputs)[0].shape)) for w in workloads)
            alike[small_and_full(counts), small_and_full(shapes)].append(f"`{model}`")
        for number, (sizes, models) in enumerate(alike.items()):
            cells = ["" if number else f"`{name}`", ", ".join(models), *sizes]
            rows.append(f"| {' | '.join(cells)} |\n")
    return with_sections(PAGE, {"models": HEAD + "".join(rows)})


def main() -> None:
    PAGE.write_text(page())
    print(f"Wrote {PAGE.relative_to(ROOT)}")
