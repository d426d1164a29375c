"""The checks: cases that torchpace derives from a suite's timed benchmarks by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from .commands import TESTS
from .metrics import HELD, TIME, Metric, growth

Group = Literal["growth", "memory", "startup", "first_call", "threads"]
Probe = Literal["memory", "startup", "import_suite", "import_torch"]

GROUPS: dict[Group, str] = {
    "growth": "growth",
    "memory": "resident memory",
    "startup": "start-up",
    "first_call": "first calls",
    "threads": "threads",
}
"""From the name of each one's setting to its name in a report."""
CHECK, SOURCE = "torchpace_check", "torchpace_source"
"""Keys of a derived benchmark: the names of its check, and of the benchmark that it runs."""
UNLESS = "torchpace_unless"
"""Another: the benchmarks that get the check in its place, if they have a number."""


@dataclass(frozen=True)
class Check:
    name: str
    """It takes the place of `time` in the name of the benchmark."""
    title: str
    group: Group
    metric: Metric
    probe: Probe | None
    """The checks of one probe get their values from the same processes. None is timed in turns."""
    follows: bool = False
    """Whether it also changes when other checks do, which then say more about the cause."""
    on_gpu: bool = False

    @property
    def of_suite(self) -> bool:
        return self.probe in ("import_suite", "import_torch")

    @property
    def is_resident_size(self) -> bool:
        return self.group == "memory" and not self.on_gpu


def _time(floor: float, least_threshold: float) -> Metric:
    return replace(TIME, floor=floor, least_threshold=least_threshold, in_mean=False)


_OBJECTS = Metric("objects/call", "growth", exact=True, floor=16, least_threshold=0.1)
_BYTES, _RESIDENT = growth(1e3, "call"), growth(1e4, "call")
"""A floor of 1 kB is a gigabyte in a million calls."""
# What a process does once can't be timed in turns, and is too noisy for a narrow threshold.
_IMPORT, _BUILD, _FIRST = _time(0.1, 0.1), _time(0.1, 0.2), _time(0.05, 0.2)

CHECKS = {
    check.name: check
    for check in (
        Check("growth_tensors", "tensors kept by each call", "growth", _BYTES, "memory"),
        Check("growth_objects", "Python objects kept by each call", "growth", _OBJECTS, "memory"),
        Check(
            "growth_resident",
            "resident memory that each call adds",
            "growth",
            _RESIDENT,
            "memory",
            follows=True,
        ),
        Check(
            "growth_gpu",
            "GPU memory that each call adds",
            "growth",
            _BYTES,
            "memory",
            follows=True,
            on_gpu=True,
        ),
        Check("resident_peak", "the process's peak memory", "memory", HELD, "memory", follows=True),
        Check(
            "resident_built", "resident memory once the model is built", "memory", HELD, "startup"
        ),
        Check(
            "gpu_built",
            "GPU memory once the model is built",
            "memory",
            HELD,
            "startup",
            on_gpu=True,
        ),
        Check("import", "the imports in the model's function", "startup", _IMPORT, "startup"),
        Check("build", "building the model", "startup", _BUILD, "startup"),
        Check("first_call", "the first call", "first_call", _FIRST, "startup", follows=True),
        Check("new_shape", "the first call on a new shape", "first_call", _FIRST, "startup"),
        Check(
            "threads",
            "a call on several threads",
            "threads",
            _time(TIME.floor, 0.15),
            None,
            follows=True,
        ),
        Check(
            "import_suite",
            "importing the suite, and what that imports",
            "startup",
            _IMPORT,
            "import_suite",
        ),
        Check("import_torch", "importing torch", "startup", _IMPORT, "import_torch"),
    )
}


def checks_of(benchmark: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The benchmarks that derive from one whose calls are timed. Only a model can be built."""
    if "torchpace" in benchmark and "ranks" in benchmark["param_names"]:  # other processes
        return
    *path, method = benchmark["name"].split(".")
    for check in CHECKS.values():
        if check.probe == "memory" or ("torchpace" in benchmark and not check.of_suite):
            name = ".".join([*path, f"{check.name}_{method.removeprefix('time_')}"])
            name = f"{benchmark['name']}.{check.name}_test" if TESTS in benchmark else name
            inherited = {k: v for k, v in benchmark.items() if k != "higher_is_better"}
            yield {**inherited, **_own_keys(check, name), SOURCE: benchmark["name"]}


def checks_of_suite() -> Iterator[dict[str, Any]]:
    for check in CHECKS.values():
        if check.of_suite:
            yield {**_own_keys(check, check.name), "params": [], "param_names": [], "version": "1"}


def is_name_of_check(benchmark: str) -> bool:
    """asv's own all start with their kind, such as `time_`."""
    return benchmark.rpartition(".")[2].startswith(tuple(f"{name}_" for name in CHECKS))


def _own_keys(check: Check, name: str) -> dict[str, Any]:
    kind = "track" if check.probe else "time"
    return {"name": name, "type": kind, "unit": check.metric.unit, CHECK: check.name}
