"""The cases of an asv suite. All use of asv_runner's private names is here."""

import json
import os
import pickle
from collections.abc import Callable, Collection, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, TypeVar

from ..._util.masking import masked
from ...protocol import env_vars
from ...protocol.cases import FORMS, HIGHER_IS_BETTER, SCREENED, Benchmark
from ...protocol.channel import Skipped
from . import BaseAdapter, ColdCase, OpenCase

# An existing environment may have an asv_runner of its own, in a version that this can't drive.
_RUNNER = os.environ.get(env_vars.ASV_RUNNER, "asv_runner")
discovery = import_module(f"{_RUNNER}.discovery")

LISTED = "listed in the benchmark's skip_params"
CACHE = Path("cache.pickle")

T = TypeVar("T")


class Adapter(BaseAdapter):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._benchmarks: dict[str, Any] = {}
        import_module(f"{_RUNNER}._aux").update_sys_path(path)

    def preload(self) -> None:
        # A module that fails here fails again in the workers of its own cases, and of no others.
        for _ in discovery.disc_modules(Path(self.path).name, ignore_import_errors=True):
            pass

    def import_all(self, without: Collection[str]) -> list[str]:
        names, failed = [Path(self.path).name], []
        for name in (name for name in names if name not in without):
            try:
                folders = getattr(import_module(name), "__path__", [])
                names += [module.name for module in iter_modules(folders, f"{name}.")]
            except Exception:  # the cases of that module say more
                failed.append(name)
        return failed

    def discover(self) -> list[Benchmark]:
        described = list(map(_described, discovery.disc_benchmarks(self.path)))
        return list(json.loads(json.dumps(described, skipkeys=True)))

    def load(self, name: str) -> None:
        self._find(name)

    def survey(self, name: str, cases: list[list[str]]) -> list[str | None]:
        benchmark = self._find(name)
        return [_why_not(benchmark, _values(benchmark, params)) for params in cases]

    def fill_cache(self, name: str) -> None:
        try:
            cache = self._find(name).do_setup_cache()
        except NotImplementedError as reason:
            raise Skipped(reason) from None
        CACHE.write_bytes(pickle.dumps(cache))

    def open_cold(self, name: str, params: list[str]) -> ColdCase:
        benchmark = self._with_params(name, params)
        function = benchmark.func
        try:
            for setup in benchmark._setups:
                if setup is not function.setup:  # which would build the model
                    setup(*benchmark._build_params())
        except NotImplementedError as reason:
            raise Skipped(reason) from None
        cold: ColdCase = function._open_cold(function.__self__, *benchmark._current_params)
        return cold

    def open(self, name: str, params: list[str]) -> OpenCase:
        benchmark = self._with_params(name, params)
        function, arguments = benchmark.func, benchmark._build_params()
        build = getattr(function, "_build", None)

        def setup() -> None:
            for step in benchmark._setups:
                (build if build and step is function.setup else step)(*arguments)

        def reset() -> None:
            benchmark.do_teardown()
            setup()

        def may_skip(step: Callable[..., T], *given: Any) -> T:
            try:
                return step(*given)
            except NotImplementedError as reason:
                benchmark.do_teardown()
                raise Skipped(reason) from None

        may_skip(setup)
        case = OpenCase(function, arguments, reset, bool(benchmark._setups))
        if _is_screened(benchmark):
            case = OpenCase(function, arguments)
        case.teardown = benchmark.do_teardown
        case.value, case.output = benchmark.do_run, getattr(function, "_output", None)
        case.counts = getattr(function, "_counts", dict)
        case.first_use = getattr(function, "_first_use", None)
        case.first_call = partial(may_skip, function._first_call) if build else None
        case.launch = getattr(function, "_launch", None)
        if case.output:
            case.inputs, case.is_random = function._inputs, function._is_random
            case.built_from = function._built_from()
        if getattr(function, "_in_other_processes", False):
            case.why_no_profile = (
                "its ranks are other processes; explain the model's own training step"
            )
        if benchmark.type == "time":
            benchmark._load_vars()  # `setup` may have set the timer or the warm-up time
            case.timer = getattr(benchmark, "timer", case.timer)  # a timeraw_ has none
            if benchmark.warmup_time >= 0:
                case.warmup_seconds = benchmark.warmup_time
            # `number = 1` is how a benchmark says that a call uses up its setup.
            case.needs_reset = benchmark.number == 1 or hasattr(benchmark, "torchpace")
            case.first_calls = _first_calls(benchmark)
        return case

    def _with_params(self, name: str, params: list[str]) -> Any:
        benchmark = self._find(name)
        benchmark._current_params = _values(benchmark, params)
        if benchmark._current_params in benchmark._skip_tuples:
            raise Skipped(LISTED)
        if benchmark.setup_cache_key is not None:
            benchmark.set_cache(pickle.loads(CACHE.read_bytes()))
        return benchmark

    def _find(self, name: str) -> Any:
        if name not in self._benchmarks:
            self._benchmarks[name] = discovery.get_benchmark_from_name(self.path, name)
        return self._benchmarks[name]


def _described(benchmark: Any) -> dict[str, Any]:
    """As in asv's benchmarks.json, with what only torchpace reads."""
    plain = (str, int, float, list, dict)
    entry = {k: v for k, v in vars(benchmark).items() if isinstance(v, plain) and k[0] != "_"}
    entry["params"] = masked(entry["params"], is_name=True)
    said = (getattr(source, HIGHER_IS_BETTER, None) for source in benchmark._attr_sources)
    if (higher := next((value for value in said if value is not None), None)) is not None:
        if not isinstance(higher, bool):
            raise TypeError(f"{benchmark.name}: {HIGHER_IS_BETTER} must be True or False")
        entry[HIGHER_IS_BETTER] = higher
    if _first_calls(benchmark):
        entry["one_shot"] = True
    if _is_screened(benchmark):
        entry[SCREENED] = True
    if "torchpace" in entry and (forms := getattr(benchmark._attr_sources[-2], FORMS, None)):
        entry[FORMS] = list(forms)
    return entry


def _is_screened(benchmark: Any) -> bool:
    return any(getattr(source, SCREENED, None) is True for source in benchmark._attr_sources)


def _first_calls(benchmark: Any) -> int:
    """How many calls asv times in a process, if the cold first one is part of its result."""
    if not hasattr(benchmark, "timer") or hasattr(benchmark, "torchpace") or benchmark.warmup_time:
        return 0
    samples = benchmark.repeat[1] if isinstance(benchmark.repeat, Sequence) else benchmark.repeat
    number = benchmark.number or bool(benchmark._setups)  # with 0, asv's calibration warms it up
    return int(number * samples) if samples in (1, 2) else 0  # a median of three leaves it out


def _why_not(benchmark: Any, values: tuple[Any, ...]) -> str | None:
    """Only the harness's classes can tell in advance."""
    if values in benchmark._skip_tuples:
        return LISTED
    ask = getattr(benchmark.func, "_why_not", None)
    return ask(benchmark.func.__self__, *values) if ask else None


def _values(benchmark: Any, params: list[str]) -> tuple[Any, ...]:
    """Parameters go by their repr: their positions may differ from one revision to the next."""
    try:
        axes = zip(benchmark._params, benchmark.params, params, strict=True)
        return tuple(values[_position(name, names)] for values, names, name in axes)
    except ValueError:
        raise Skipped("this revision doesn't have these parameters") from None


def _position(name: str, names: list[str]) -> int:
    names = names if name in names else masked(names, is_name=True)
    if name in names or "{" not in name:
        return names.index(name)
    return [sorted(other) for other in names].index(sorted(name))  # a set, in this process's order
