"""Which checks go with the selected cases, when they apply, and which thresholds they have."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from ..protocol.cases import Benchmark, Case, case_of, cases_of, derived_benchmarks
from ..protocol.checks import CHECK, CHECKS, UNLESS, checks_of, checks_of_suite

START_UP_PASSES = ["time_inference", "time_train_step", "time_forward", "time_backward"]
"""The first of these that is selected gets a model's checks of start-up and of threads."""


def usual_checks(cases: Sequence[Case], has_gpu: bool, fallbacks: bool = False) -> list[Case]:
    """Those of the suite come last. `fallbacks` stand in where a pass turns out to be skipped."""
    passes: dict[object, set[str]] = defaultdict(set)
    timed = [case for case in cases if case.has_checks]
    for case in timed:
        passes[case.function.rpartition(".")[0], case.params].add(case.method)
    found = []
    for case in timed:
        home, _, method = case.function.rpartition(".")
        in_step = case.self_contained and method in ("time_forward", "time_backward")
        for derived in (case_of(benchmark, case.params) for benchmark in checks_of(case.benchmark)):
            check = CHECKS[derived.benchmark[CHECK]]
            if check.probe == "memory":
                earlier = ["time_train_step"] if in_step else []
            elif method in START_UP_PASSES:
                earlier = START_UP_PASSES[: START_UP_PASSES.index(method)]
            else:
                continue
            others = [f"{home}.{name}" for name in earlier if name in passes[home, case.params]]
            if fits_device(derived, has_gpu) and (fallbacks or not others):
                found.append(replace(derived, benchmark={**derived.benchmark, UNLESS: others}))
    return [*found, *(case for one in checks_of_suite() if timed for case in cases_of(one))]


def fits_device(case: Case, has_gpu: bool) -> bool:
    """Some checks are only for a GPU, and one is only for the CPU."""
    if not (check := case.check):
        return True
    on_gpu = case.device != "cpu" if "device" in case.values else has_gpu
    return on_gpu if check.on_gpu else not (check.group == "threads" and on_gpu)


def all_checks(benchmarks: Sequence[Benchmark], pattern: str) -> list[Case]:
    """Of the kinds that `pattern` names. All kinds together may be a million cases."""
    words = re.findall(r"[a-z_]{4,}", pattern)
    kinds = {name for name in CHECKS if name in pattern or any(word in name for word in words)}
    named = (one for one in derived_benchmarks(benchmarks) if one[CHECK] in kinds)
    return [case for benchmark in named for case in cases_of(benchmark)]


def applies(case: Case, selected: Collection[Case], has_number: Callable[[Case], bool]) -> bool:
    """A case that was skipped or has failed says why, and its checks would only repeat it.

    `selected` are the cases that are no checks.
    """
    if case.check and case.check.of_suite:
        return not selected or any(map(has_number, selected))
    if not case.check or case.parent not in selected:
        return True
    return has_number(case.parent) and not any(map(has_number, case.superseded_by))


def is_deferred(case: Case) -> bool:
    """Whether it waits until it is known to apply. A check of memory goes with its parent."""
    return case.check is not None and (case.check.probe != "memory" or bool(case.superseded_by))


def threshold_of(case: Case, matched: Mapping[Case, float], default: float) -> float:
    """`matched` has what the `thresholds` setting gives cases and their parents.

    A check has a threshold of its own only from a pattern that doesn't match its parent.
    """
    own = matched.get(case)
    if own is not None and (case.parent == case or own != matched.get(case.parent)):
        return own
    return max(matched.get(case.parent, default), case.metric.least_threshold or 0)
