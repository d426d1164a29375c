"""`pytest asv.conf.json`: a suite's timed cases as pytest-benchmark tests, in pytest's process.

pytest loads this wherever torchpace is installed, so it imports nothing until a config is named.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .protocol.cases import Case
    from .worker.adapters import OpenCase

MAX_ROUNDS = 10_000


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--torchpace",
        action="append",
        default=[],
        metavar="REGEX",
        help="With `pytest asv.conf.json`: the cases to collect, as torchpace's -b takes them.",
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not (file_path.match("asv*.json*") and parent.session.isinitpath(file_path)):
        return None
    return Suite.from_parent(parent, path=file_path)


class Suite(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from ._util.errors import TorchpaceError
        from .config.load import load_config
        from .envs.matrix import data_variables, identity_variables
        from .plan.selection import select
        from .worker.adapters import adapter_for

        try:
            if not self.config.pluginmanager.hasplugin("benchmark"):
                raise TorchpaceError("This needs pytest-benchmark: `pip install pytest-benchmark`.")
            config = load_config(self.path)
            os.environ.update(identity_variables(config.settings) | data_variables(config))
            suite, patterns = str(config.benchmark_dir), self.config.getoption("torchpace")
            benchmarks = adapter_for("asv_suite", suite).discover()
            cases = select(benchmarks, patterns, config.settings.presets)
        except TorchpaceError as error:
            raise self.CollectError(str(error)) from None
        for case in cases:
            if case.timed or case.one_shot:
                yield pytest.Function.from_parent(self, name=case.name, callobj=_test(suite, case))


def _test(suite: str, case: "Case") -> Callable[..., None]:
    from asv_runner.benchmarks.mark import SkipNotImplemented

    from .protocol.channel import Skipped
    from .worker.adapters import adapter_for

    def test(benchmark: Any, tmp_path: Path, pytestconfig: pytest.Config) -> None:
        adapter, name = adapter_for("asv_suite", suite), case.benchmark["name"]
        benchmark.group = name
        try:
            with contextlib.chdir(tmp_path):
                if case.cache_key:
                    adapter.fill_cache(name)
                opened = adapter.open(name, list(case.params))
                _measure(opened, benchmark, pytestconfig)
                opened.teardown()
        except (Skipped, SkipNotImplemented) as reason:
            pytest.skip(str(reason))

    return test


def _measure(case: "OpenCase", benchmark: Any, config: pytest.Config) -> None:
    if case.first_calls:
        benchmark.pedantic(case.function, case.arguments, iterations=case.first_calls)
        return
    if not case.reset_each_call:
        benchmark(case.function, *case.arguments)
        return
    start = time.perf_counter()
    case.reset()
    case.function(*case.arguments)
    affordable = int(float(config.getoption("benchmark_max_time")) / (time.perf_counter() - start))
    benchmark.pedantic(
        lambda: case.function(*case.arguments),
        setup=case.reset,
        rounds=max(config.getoption("benchmark_min_rounds"), min(affordable, MAX_ROUNDS)),
    )
