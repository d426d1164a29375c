"""A stand-alone script of one operator."""

import re
from collections.abc import Mapping
from typing import Any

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
