"""Runs asv's benchmarks in pytest's own process, and has pytest-benchmark time them."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from asv_runner._aux import update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks

from .._util.errors import TorchpaceError
from ..config.load import load_config
from ..config.settings import settings_of
from ..envs.variables import data_variables, identity_variables
from ..project.selection import select
from ..protocol.cases import Case

MAX_ROUNDS = 10_000


class Suite(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            if not self.config.pluginmanager.hasplugin("benchmark"):
                raise TorchpaceError("This needs pytest-benchmark: `pip install pytest-benchmark`.")
            with contextlib.chdir(self.path.parent):
                conf = load_config(self.path)
                folder = str(Path(conf.benchmark_dir).absolute())
                settings = settings_of(conf)
                os.environ.update(identity_variables(settings) | data_variables(settings))
            update_sys_path(folder)
            found = {benchmark.name: benchmark for benchmark in disc_benchmarks(folder)}
            patterns = self.config.getoption("torchpace")
            cases = select(map(vars, found.values()), patterns, settings.presets)
        except TorchpaceError as error:
            raise self.CollectError(str(error)) from None
        for case in (case for case in cases if case.timed):
            test = _test_for(found[case.benchmark["name"]], case)
            yield pytest.Function.from_parent(self, name=case.name, callobj=test)


def _test_for(source: Any, case: Case) -> Callable[..., None]:
    def test(benchmark: Any, tmp_path: Path, pytestconfig: pytest.Config) -> None:
        if case.params:
            source.set_param_idx(case.index)
        benchmark.group = source.name
        try:
            with contextlib.chdir(tmp_path):
                _measure(source, benchmark, pytestconfig)
        except (NotImplementedError, SkipNotImplemented) as reason:
            pytest.skip(str(reason))

    return test


def _measure(source: Any, benchmark: Any, config: pytest.Config) -> None:
    if source._current_params in source._skip_tuples:
        pytest.skip("listed in the benchmark's skip_params")
    if source.setup_cache_key is not None:
        source.set_cache(source.do_setup_cache())
    arguments = source._build_params()

    def setup() -> None:
        for function in source._setups:
            function(*arguments)

    def one_round() -> float:
        start = time.perf_counter()
        setup()
        source.func(*arguments)
        source.do_teardown()
        return time.perf_counter() - start

    if not source._setups:
        benchmark(source.func, *arguments)
        source.do_teardown()
        return
    one_round()  # builds the model
    affordable = int(float(config.getoption("benchmark_max_time")) / one_round())
    benchmark.pedantic(
        lambda: source.func(*arguments),
        setup=setup,
        teardown=source.do_teardown,
        rounds=max(config.getoption("benchmark_min_rounds"), min(affordable, MAX_ROUNDS)),
    )
