"""Which checks go with the selected cases, and which thresholds they have."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ..config.settings import Settings
from ..protocol.cases import Benchmark, Case, case_of, cases_of, derived_benchmarks
from ..protocol.checks import CHECK, CHECKS, GROUPS, UNLESS, Group, checks_of, checks_of_suite

START_UP_PASSES = ["time_inference", "time_train_step", "time_forward", "time_backward"]
"""The first of these that is selected gets a model's checks of start-up and of threads."""
NEED_A_MODEL = "building, first calls and threads, which need a ModelBenchmark"


def usual_checks(cases: Sequence[Case], has_gpu: bool, reserves: bool = False) -> list[Case]:
    """Those of the suite come last. `reserves` stand in where a pass turns out to be skipped."""
    passes: dict[object, set[str]] = defaultdict(set)
    timed = [case for case in cases if case.timed and not (case.check or case.screened)]
    for case in timed:
        home, _, method = case.function.rpartition(".")
        passes[home, case.params].add(method)
    found = []
    for case in timed:
        home, _, method = case.function.rpartition(".")
        selected = passes[home, case.params]
        in_step = case.self_contained and method in ("time_forward", "time_backward")
        device = case.values.get("device", "").lower()
        on_gpu = device != "cpu" if device else has_gpu
        for derived in (case_of(benchmark, case.params) for benchmark in checks_of(case.benchmark)):
            check = CHECKS[derived.benchmark[CHECK]]
            fits = on_gpu if check.on_gpu else not (check.group == "threads" and on_gpu)
            if check.probe == "memory":
                earlier = ["time_train_step"] * in_step
            elif method in START_UP_PASSES:
                earlier = START_UP_PASSES[: START_UP_PASSES.index(method)]
            else:
                continue
            unless = [f"{home}.{name}" for name in earlier if name in selected]
            if fits and (reserves or not unless):
                found.append(replace(derived, benchmark={**derived.benchmark, UNLESS: unless}))
    return [*found, *(case for one in checks_of_suite() if timed for case in cases_of(one))]


def all_checks(benchmarks: Sequence[Benchmark], pattern: str) -> list[Case]:
    """Of the kinds that `pattern` names. All kinds together may be a million cases."""
    words = re.findall(r"[a-z_]{4,}", pattern)
    kinds = {name for name in CHECKS if name in pattern or any(word in name for word in words)}
    named = (one for one in derived_benchmarks(benchmarks) if one[CHECK] in kinds)
    return [case for benchmark in named for case in cases_of(benchmark)]


def groups_turned_on(settings: Settings, asked: bool | None) -> set[Group]:
    """`--checks` overrides a setting that turns all of them off."""
    groups = {group for group in GROUPS if settings.checks.get(group, True)}
    groups = groups or (set(GROUPS) if asked else set())
    return groups - (set() if sys.platform == "linux" else {"growth", "memory"})


def not_covered(cases: Sequence[Case], groups: Collection[Group], has_gpu: bool) -> Iterator[str]:
    if off := [title for group, title in GROUPS.items() if group not in groups]:
        yield (
            f"{', '.join(off)}: turned off"
            if sys.platform == "linux"
            else f"{', '.join(off)}: turned off, or need Linux"
        )
    timed = [case for case in cases if case.timed and not (case.check or case.screened)]
    if groups and any(not case.self_contained for case in timed):
        yield NEED_A_MODEL
    if groups and any(case.self_contained and "ranks" in case.values for case in timed):
        yield "the processes of DDP and FSDP"
    if groups and not has_gpu:
        yield "a GPU, as this machine has none"


def threshold_of(case: Case, matched: Mapping[Case, float], default: float) -> float:
    """`matched` has what the `thresholds` setting gives cases and their sources.

    A check has a threshold of its own only from a pattern that doesn't match its source.
    """
    own = matched.get(case)
    if own is not None and (case.source == case or own != matched.get(case.source)):
        return own
    return max(matched.get(case.source, default), case.metric.least_threshold or 0)
