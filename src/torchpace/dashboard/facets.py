"""How a case is named, grouped and filtered on the page, for any asv suite."""

import re
from collections.abc import Collection
from typing import Any

from ..measure.cases import SCALING_UNIT, Case, unquoted

PASSES = re.compile("forward|backward|inference|train_step|loading")
RATE = re.compile(r"/ ?(s|sec|second)$|per.sec|^[fqt]ps$|flops|throughput", re.IGNORECASE)
NEITHER_WAY = ("operators", "kernels")
"""Units of the harness in which more is neither better nor worse."""


def facets_of(case: Case, modules: Collection[str]) -> dict[str, Any]:
    """`modules` are those of the whole suite. If there is but one, its classes are the families."""
    benchmark = case.benchmark
    *path, method = benchmark["name"].split(".")
    names = (name.lower() for name in benchmark["param_names"])
    params = dict(zip(names, map(unquoted, case.params), strict=False))
    ours = "torchpace" in benchmark
    found = PASSES.search(method)
    usual = ("train_step" if re.search("step|scaling", method) else "inference") if ours else None
    return {
        "name": case.name,
        "benchmark": benchmark["name"],
        "method": method,
        "params": params,
        "family": path[-1 if len(modules) == 1 else 0] if path else method,
        "model": params.get("model") or ".".join([*path[1:], method]),
        "device": params.get("device", "").lower() or None,
        "mode": params.get("mode") or params.get("jit"),
        "pass": params.get("pass") or (found[0] if found else usual),
        "unit": benchmark.get("unit", "seconds"),
        "kind": kind_of(case),
    }


def kind_of(case: Case) -> str:
    """The page has words for each kind, and knows which way is better."""
    unit = case.benchmark.get("unit", "seconds")
    if unit in NEITHER_WAY:
        return "count"
    if RATE.search(unit) or (unit == "unit" and "throughput" in case.benchmark["name"]):
        return "rate"
    return {"seconds": "time", "bytes": "memory", SCALING_UNIT: "scaling"}.get(unit, "other")
