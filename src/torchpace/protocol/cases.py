"""Cases, named as asv names them, whatever source they come from."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .checks import CHECK, CHECKS, SOURCE, UNLESS, Check, checks_of, checks_of_suite
from .commands import COMMAND, PRINTED, TESTS
from .metrics import TIME, Metric, metric_of

Benchmark = Mapping[str, Any]
"""How a source describes a group of cases, in the form of an entry of asv's benchmarks.json.

It needs `name`, `type` (`time` or `track`), `unit`, `param_names` and `params`. The properties of
Case name the optional keys.
"""

HIGHER_IS_BETTER = "higher_is_better"
SCREENED, FORMS = "screened", "forms"
BUDGET_KEY, ROLE, FOLLOWS = "torchpace_budgets", "torchpace_role", "torchpace_follows"


@dataclass(frozen=True)
class Case:
    name: str
    index: int = field(compare=False)
    """Its place in the product of the benchmark's parameters, which is how asv passes them."""
    params: tuple[str, ...] = field(compare=False)
    """The `repr` of each value."""
    benchmark: Benchmark = field(compare=False, repr=False)

    @property
    def check(self) -> Check | None:
        return CHECKS.get(self.benchmark.get(CHECK, ""))

    @property
    def command(self) -> str | None:
        """The name of the command of which it is one metric."""
        return self.benchmark.get(COMMAND)

    @property
    def printed(self) -> str | None:
        """The name under which that command prints its number."""
        return self.benchmark.get(PRINTED)

    @property
    def is_test(self) -> bool:
        return TESTS in self.benchmark

    @property
    def function(self) -> str:
        """The name of the benchmark that a worker runs for it."""
        return str(self.benchmark.get(SOURCE, self.benchmark["name"]))

    @property
    def method(self) -> str:
        """The last part of that name."""
        return self.function.rpartition(".")[2]

    @property
    def parent(self) -> "Case":
        """Equal to the case from which a check derives. Any other is its own parent."""
        benchmark = {**self.benchmark, "name": self.function, CHECK: ""}
        return replace(self, name=case_name(self.function, self.params), benchmark=benchmark)

    @property
    def superseded_by(self) -> list["Case"]:
        """For a check, the cases that get it in place of its parent, if they have a number."""
        others = ({**self.benchmark, SOURCE: name} for name in self.benchmark.get(UNLESS, ()))
        return [replace(self, benchmark=benchmark).parent for benchmark in others]

    @cached_property
    def metric(self) -> Metric:
        if self.check:
            return self.check.metric
        unit, higher = self.benchmark.get("unit", TIME.unit), self.benchmark.get(HIGHER_IS_BETTER)
        return metric_of(self.benchmark["name"], unit, higher)

    def with_direction(self, higher_is_better: bool | None) -> "Case":
        if higher_is_better is None:
            return self
        return replace(self, benchmark={**self.benchmark, HIGHER_IS_BETTER: higher_is_better})

    def with_timeout(self, seconds: float) -> "Case":
        return replace(self, benchmark={**self.benchmark, "timeout": seconds})

    @property
    def values(self) -> dict[str, str]:
        """Its parameters by name, without quotes."""
        return dict(zip(self.benchmark["param_names"], map(unquoted, self.params), strict=False))

    @property
    def device(self) -> str:
        return self.values.get("device", "cpu").lower()

    def values_of(self, name: str) -> list[str]:
        """All that its benchmark has for this parameter."""
        params = dict(zip(self.benchmark["param_names"], self.benchmark["params"], strict=False))
        return list(map(unquoted, params.get(name, ())))

    def with_values(self, values: Iterable[tuple[str, str]]) -> "Case":
        """With these parameters set, in upper or lower case, as far as its benchmark has them."""
        params = list(self.params)
        for name, value in values:
            known = [one.lower() for one in self.values_of(name)]
            if value.lower() in known:
                at = self.benchmark["param_names"].index(name)
                params[at] = self.benchmark["params"][at][known.index(value.lower())]
        return self if tuple(params) == self.params else case_of(self.benchmark, tuple(params))

    @property
    def variant(self) -> tuple[tuple[str, str], ...]:
        """The parameters that only say how it runs: the mode, and which form of a model it is."""
        is_form = self.values.get("model") in self.benchmark.get(FORMS, ())
        axes = ("mode", "jit", "model") if is_form else ("mode", "jit")
        return tuple(one for one in self.values.items() if one[0].lower() in axes)

    @property
    def work(self) -> tuple[tuple[str, str], ...]:
        """The other parameters."""
        return tuple(one for one in self.values.items() if one not in self.variant)

    @property
    def variant_name(self) -> str:
        return " ".join(value for _, value in self.variant)

    @property
    def role(self) -> str | None:
        """Among cases that describe one run: `main`, or with half the budget `secondary` or
        `start-up`."""
        return self.benchmark.get(ROLE)

    @property
    def follows(self) -> Sequence[str]:
        """If it changes along with one of these cases, it says nothing new."""
        return list(self.benchmark.get(FOLLOWS, ()))

    @property
    def budgets(self) -> float:
        """How many of the usual it gets by default."""
        return float(self.benchmark.get(BUDGET_KEY, 1))

    @property
    def is_start_up(self) -> bool:
        return (
            self.check.group in ("startup", "first_call") if self.check else self.role == "start-up"
        )

    @property
    def has_checks(self) -> bool:
        return self.timed and not (self.check or self.screened)

    @cached_property
    def timed(self) -> bool:
        """Whether its calls are timed in turns. Other cases give one value a process."""
        return is_timed(self.benchmark)

    @property
    def one_shot(self) -> bool:
        """Whether only the first calls of a process are timed."""
        return bool(self.benchmark.get("one_shot"))

    @property
    def screened(self) -> bool:
        """Whether its calls are short and leave nothing behind, so cases may share a process."""
        return bool(self.benchmark.get(SCREENED)) and self.timed and not self.check

    @property
    def timeout(self) -> float | None:
        return self.benchmark.get("timeout")

    @property
    def warms_itself(self) -> bool:
        return self.benchmark.get("warmup_time") == 0

    @property
    def self_contained(self) -> bool:
        """Whether it is known to share nothing with other processes, and can say if it will run."""
        return "torchpace" in self.benchmark

    @property
    def setup_key(self) -> tuple[str, ...] | None:
        """A process that has set up one case with this key has set up all of them."""
        marker = self.benchmark.get("torchpace")
        prepares = marker.get("prepares") if isinstance(marker, dict) and not self.check else None
        return (self.function.rpartition(".")[0], *self.params, prepares) if prepares else None

    @property
    def cache_key(self) -> str | None:
        """Cases with one key share a preparation that is made once a side."""
        return self.benchmark.get("setup_cache_key")

    @property
    def cache_timeout(self) -> float | None:
        return self.benchmark.get("setup_cache_timeout")


def is_timed(benchmark: Benchmark) -> bool:
    raw = re.match("timeraw_|Timeraw[A-Z_]", benchmark["name"].rpartition(".")[2])
    return benchmark["type"] == "time" and not (raw or benchmark.get("one_shot"))


def derived_benchmarks(benchmarks: Iterable[Benchmark]) -> Iterator[Benchmark]:
    """Those of all checks that a suite can have."""
    for benchmark in benchmarks:
        if is_timed(benchmark) and not benchmark.keys() & {CHECK, SCREENED}:
            yield from checks_of(benchmark)
    yield from checks_of_suite()


def case_name(benchmark: str, params: Sequence[str]) -> str:
    return f"{benchmark}({', '.join(params)})" if params else benchmark


def cases_of(benchmark: Benchmark) -> Iterator[Case]:
    for index, params in enumerate(itertools.product(*benchmark["params"])):
        yield Case(case_name(benchmark["name"], params), index, params, benchmark)


def case_of(benchmark: Benchmark, params: tuple[str, ...]) -> Case:
    index = 0
    for values, value in zip(benchmark["params"], params, strict=True):
        index = index * len(values) + values.index(value)
    return Case(case_name(benchmark["name"], params), index, params, benchmark)


def unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in "'\"" and value[:1] == value[-1:] else value
