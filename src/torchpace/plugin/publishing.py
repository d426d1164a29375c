"""`asv publish`: only what was measured, a page that works offline, and never half a site."""

import copy
from pathlib import Path
from typing import Any

import asv.commands.publish
from asv.benchmarks import Benchmarks
from asv.commands.publish import Publish

from ..errors import TorchpaceError
from ..report.relative import write_relative
from ..report.site import install_explorer, staged
from ..store.results import Damaged, Params, read_results, result_paths

_run = Publish.run


def install() -> None:
    Publish.run = staticmethod(publish)
    asv.commands.publish.Benchmarks = _MeasuredBenchmarks


def publish(conf: Any, **kwargs: Any) -> None:
    results_dir = Path(conf.results_dir)
    if not any(result_paths(results_dir)):
        raise TorchpaceError(f"There are no results in {results_dir}/. Run `asv run` first.")
    with staged(Path(conf.html_dir), keep=[Path(), results_dir, Path(conf.benchmark_dir)]) as site:
        scratch = copy.copy(conf)
        scratch.html_dir = str(site)
        _run(scratch, **kwargs)
        install_explorer(site)
        write_relative(site, results_dir)


class _MeasuredBenchmarks:
    @staticmethod
    def load(conf: Any) -> Any:
        """The suite, with only those parameter values for which some result has a case."""
        suite = Benchmarks.load(conf)
        measured: dict[str, set[Params]] = {name: set() for name in suite}
        for path in result_paths(Path(conf.results_dir)):
            try:
                rows = read_results(path).rows
            except Damaged:
                continue  # asv names it when it gets there
            for name in rows.keys() & suite.keys():
                measured[name].update(rows[name].current(suite[name].get("version")))
        narrowed = []
        for name, benchmark in suite.items():
            used = [set(values) for values in zip(*measured[name], strict=False)]
            axes = [
                [value for value in axis if value in wanted]
                for axis, wanted in zip(benchmark["params"], used, strict=False)
            ]
            if measured[name] and len(axes) == len(benchmark["params"]) and all(axes):
                narrowed.append({**benchmark, "params": axes})
        return Benchmarks(conf, narrowed)
