"""How a case is named, grouped and filtered on the page, for any asv suite."""

import re
from collections.abc import Collection
from typing import Any

from ..protocol.cases import Case
from ..protocol.harness import PASSES


def facets_of(case: Case, modules: Collection[str]) -> dict[str, Any]:
    """`modules` are those of the whole suite. If there is but one, its classes are the families."""
    benchmark = case.benchmark
    *path, method = benchmark["name"].split(".")
    subject = case.function.rpartition(".")[2]
    family, model = path[-1 if len(modules) == 1 else 0] if path else method, None
    if case.is_test:
        family, _, model = case.function.partition("::")
        method = case.check.name if case.check else model
    elif case.command:
        family, model = "commands", case.command.partition(".")[2]
    params = {name.lower(): value for name, value in case.values.items()}
    ours = "torchpace" in benchmark
    found = re.search("|".join(PASSES), method)
    usual = ("train_step" if re.search("step|scaling", method) else "inference") if ours else None
    return {
        "name": case.name,
        "benchmark": benchmark["name"],
        "method": method,
        "params": params,
        "family": family,
        "model": model or params.get("model") or ".".join([*path[1:], subject]),
        "device": params.get("device", "").lower() or None,
        "mode": params.get("mode") or params.get("jit"),
        "pass": params.get("pass") or (found[0] if found else usual),
        "unit": case.metric.unit,
        "kind": case.metric.kind,
        "higherIsBetter": case.metric.higher_is_better,
        "isSpeed": case.metric.in_mean,
        **({"check": case.check.title} if case.check else {}),
    }
