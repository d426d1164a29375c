"""A stand-alone script of one operator, and a report about it for an upstream bug."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..analysis.comparison import Comparison, Report
from .digits import ratio_of, values_of
from .markdown import escape

SCRIPT = '''"""Times aten::{name} by itself. It needs only torch."""

import statistics
import time

import torch

inputs = {{}}


def setup():
    if not inputs:
        torch.set_num_threads({threads})
        torch.manual_seed(0)
{inputs}


def time_operator():
    torch.ops.aten.{name}.{overload}({arguments}){synchronize}


if __name__ == "__main__":
    setup()
    seconds = []
    while len(seconds) < 10 or sum(seconds) < 2:
        start = time.perf_counter()
        time_operator()
        seconds.append(time.perf_counter() - start)
    print(f"torch {{torch.__version__}}: {{1000 * statistics.median(seconds):.3g}} ms")
'''


def script(recipe: Mapping[str, Any], device: str, threads: int) -> str:
    """Tensors get their shapes and types, with random values; integer ones may index, so zeros."""
    lines: list[str] = []
    arguments: list[str] = []
    for name, argument in recipe["arguments"].items():
        if "dtype" in argument:
            fill = "rand" if re.match("b?float|complex", argument["dtype"]) else "zeros"
            options = f"dtype=torch.{argument['dtype']}, device={device!r}"
            lines.append(f'        inputs["{name}"] = torch.{fill}({argument["shape"]}, {options})')
            value = f'inputs["{name}"]'
        else:
            value = re.sub(r"\b(inf|nan)\b", r'float("\1")', repr(argument["value"]))
        first = name == "self" and not arguments  # torch.ops takes that one by position only
        arguments.append(value if first else f"{name}={value}")
    return SCRIPT.format(
        name=recipe["name"],
        overload=recipe["overload"],
        threads=threads,
        inputs="\n".join(lines),
        arguments=", ".join(arguments),
        synchronize="" if device == "cpu" else f"\n    torch.cuda.synchronize({device!r})",
    )


def bug_report(
    report: Report,
    case: Comparison,
    machine: Mapping[str, Any],
    versions: Sequence[Mapping[str, str | None]],
    link: str | None,
) -> str:
    found = case.reproduction
    assert found is not None
    old, new = (escape(side.label) for side in (report.before, report.after))
    outcome = (
        f"By itself, the script below takes {found.ratio:.3g} times as long on {new}."
        if found.reproduces
        else f"The script below did **not** reproduce this: {escape(found.reason or '')}."
    )
    changes = {name: tuple(side[name] for side in versions) for name in versions[0]}
    rows = [
        f"| {escape(name)} | {' | '.join(escape(str(value or 'none')) for value in values)} |"
        for name, values in (changes | case.environment).items()
    ]
    hardware = ", ".join(
        str(machine[key]) for key in ("cpu", "gpu", "os", "arch", "python") if key in machine
    )
    subject = f"`{found.operator}`" if found.reproduces else escape(case.name)
    parts = [
        f"# {subject} is {case.verdict} in {new} than in {old}",
        f"{escape(case.name)} went from {' to '.join(values_of(case))}: a ratio of "
        f"{ratio_of(case)}, over {case.pairs} pairs of processes that took turns.",
        f"The profile shows {escape(case.cause or '')}.",
        f"## To reproduce\n\n{outcome}\n\n```python\n{found.script}```",
        f"## Environment\n\n{escape(hardware)}",
        "\n".join([f"| | {old} | {new} |", "|---|---|---|", *rows]),
        f"Changes between the two: {link}" if link else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
