"""Cases, named as asv names them."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Benchmark = Mapping[str, Any]
"""An entry of asv's benchmarks.json."""

SCALING_UNIT = "times one rank"
"""That of a ParallelBenchmark's `track_scaling`."""


def case_name(benchmark: str, params: Sequence[str]) -> str:
    return f"{benchmark}({', '.join(params)})" if params else benchmark


@dataclass(frozen=True)
class Case:
    name: str
    index: int = field(compare=False)
    """Its place in the product of the benchmark's parameters, which is how asv passes them."""
    params: tuple[str, ...] = field(compare=False)
    """The `repr` of each value."""
    benchmark: Benchmark = field(compare=False, repr=False)


def cases_of(benchmark: Benchmark) -> Iterator[Case]:
    for index, params in enumerate(itertools.product(*benchmark["params"])):
        yield Case(case_name(benchmark["name"], params), index, params, benchmark)


def is_timed(case: Case) -> bool:
    """Whether the worker times its calls. Other benchmarks measure themselves."""
    method = case.benchmark["name"].rpartition(".")[2]
    return case.benchmark["type"] == "time" and not re.match("timeraw_|Timeraw[A-Z_]", method)


def unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in "'\"" and value[:1] == value[-1:] else value


def case_of(benchmark: Benchmark, params: tuple[str, ...]) -> Case:
    index = 0
    for values, value in zip(benchmark["params"], params, strict=True):
        index = index * len(values) + values.index(value)
    return Case(case_name(benchmark["name"], params), index, params, benchmark)
