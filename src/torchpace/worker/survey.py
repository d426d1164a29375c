"""Why a case can't run here, without building its model."""

from typing import Any


def why_not(benchmark: Any, params: tuple[Any, ...]) -> str | None:
    """`benchmark` is asv_runner's object. Only the harness's classes can tell in advance."""
    if params in benchmark._skip_tuples:
        return "listed in the benchmark's skip_params"
    ask = getattr(benchmark.func, "_why_not", None)
    return ask(benchmark.func.__self__, *params) if ask else None
