"""Presets for `-b`, and for a run without it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from asv.benchmarks import Benchmarks
from asv.console import log

from .._util.masking import masked
from .._util.text import plural
from ..config.settings import Rule, Settings
from ..history.asv_files import save_suite
from ..plan.selection import matching, select, warn_if_many
from ..protocol.cases import Benchmark, cases_of
from .asv_project import config_of

_discover = Benchmarks.discover

selected_cases: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()
"""For each of asv's config objects, the names of the cases that its command has selected."""


def install() -> None:
    Benchmarks.discover = staticmethod(_discover_and_select)
    Benchmarks.save = _save


def _discover_and_select(
    conf: Any, *args: Any, regex: str | list[str] | None = None, **kwargs: Any
) -> Any:
    if regex == ["just-discover"]:
        return _discover(conf, *args, regex=regex, **kwargs)
    benchmarks = _discover(conf, *args, **kwargs)
    for benchmark in benchmarks.values():  # asv passes parameters on by their index
        benchmark["params"] = masked(benchmark["params"], is_name=True)
    patterns = [regex] if isinstance(regex, str) else regex or []
    presets = _asv_presets(config_of(conf).settings, benchmarks.values())
    cases = select(benchmarks.values(), patterns, presets)
    if kwargs.get("check"):
        select(benchmarks.values(), list(presets), presets)
        return benchmarks

    chosen: dict[str, list[int]] = {}
    for case in cases:
        chosen.setdefault(case.benchmark["name"], []).append(case.index)
    benchmarks = benchmarks.filter_out(benchmarks.keys() - chosen.keys())
    for name, indices in chosen.items():
        if benchmarks[name]["params"]:
            benchmarks.benchmark_selection[name] = indices
    selected_cases[conf] = {case.name for case in cases}

    source = " (preset 'default')" if not patterns and "default" in presets else ""
    log.info(f"Selected {plural(len(cases), 'case')}{source}")
    warn_if_many(len(cases), patterns, presets)
    return benchmarks


def _asv_presets(settings: Settings, benchmarks: Iterable[Benchmark]) -> dict[str, list[Rule]]:
    """Without the rules for commands and tests, which asv can't run without pairs."""
    if not settings.commands and settings.pytest is None:
        return settings.presets
    cases = [case for benchmark in benchmarks for case in cases_of(benchmark)]
    kept = {
        name: [rule for rule in rules if not isinstance(rule, str) or matching(rule, cases)]
        for name, rules in settings.presets.items()
    }
    return {name: rules for name, rules in kept.items() if rules}


def _save(benchmarks: Any) -> None:
    save_suite(Path(benchmarks._conf.results_dir), benchmarks._all_benchmarks)
