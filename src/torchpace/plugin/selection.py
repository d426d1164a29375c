"""Presets for `-b`, and for a run without it."""

from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.console import log

from ..config.settings import settings_of
from ..project.selection import MANY_CASES, MANY_CASES_ADVICE, select
from ..store.suite import save_suite

_discover = Benchmarks.discover


def install() -> None:
    Benchmarks.discover = staticmethod(_discover_and_select)
    Benchmarks.save = _save


def _discover_and_select(
    conf: Any, *args: Any, regex: str | list[str] | None = None, **kwargs: Any
) -> Any:
    if regex == ["just-discover"]:
        return _discover(conf, *args, regex=regex, **kwargs)
    benchmarks = _discover(conf, *args, **kwargs)
    patterns = [regex] if isinstance(regex, str) else regex or []
    presets = settings_of(conf).presets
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
    conf.selected_cases = {case.name for case in cases}

    source = f" (preset {'default'!r})" if not patterns and "default" in presets else ""
    log.info(f"Selected {len(cases)} case{'s' * (len(cases) != 1)}{source}")
    if len(cases) > MANY_CASES and set(patterns) - presets.keys():
        log.warning(MANY_CASES_ADVICE)
    return benchmarks


def _save(benchmarks: Any) -> None:
    save_suite(Path(benchmarks._conf.results_dir), benchmarks._all_benchmarks)
