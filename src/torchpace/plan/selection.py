"""Selecting cases by presets and patterns."""

import itertools
import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from .._util.errors import TorchpaceError, suggestion
from ..config.settings import Rule, Settings
from ..protocol.cases import Benchmark, Case, cases_of, unquoted
from ..protocol.harness import SIZES
from ..protocol.metrics import OPERATORS
from .check_choice import all_checks, usual_checks

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_CASES = 1_000_000
"""Listing this many takes seconds; measuring them takes weeks."""


BUILT_IN: dict[str, list[Rule]] = {"default": [{"except": []}]}
_PUNCTUATION = re.compile(r"""['"\s]""")
MANY_CASES = 200


def select(
    benchmarks: Iterable[Benchmark],
    patterns: Sequence[str],
    presets: Mapping[str, list[Rule]],
    has_gpu: bool | None = None,
) -> list[Case]:
    """The cases that any pattern matches; with none, the preset `default`.

    A pattern is a preset's name, `preset:regex`, a case's whole name, or a regular expression.
    If `has_gpu` is given, one that matches no case of the suite's own may match checks.
    """
    benchmarks = sorted(benchmarks, key=lambda benchmark: benchmark["name"])
    total = sum(math.prod(map(len, benchmark["params"])) for benchmark in benchmarks)
    if total > MAX_CASES:
        raise TorchpaceError(
            f"The suite has {total:,} cases, and the limit is {MAX_CASES:,}. Shorten its `params`."
        )
    everything = [case for benchmark in benchmarks for case in cases_of(benchmark)]
    presets = {**BUILT_IN, **presets}
    chosen: set[Case] = set()
    checks: dict[Case, None] = {}
    for pattern in patterns or ["default"]:
        preset, _, rest = pattern.partition(":")
        if preset in presets:
            pool = _preset(preset, presets[preset], everything, benchmarks)
            found = matching(rest, pool)
        else:
            found = matching(pattern, everything)
        if not found and has_gpu is not None:
            if preset in presets:
                found = matching(rest, usual_checks(pool, has_gpu))
            else:
                usual = _preset("default", presets["default"], everything, benchmarks)
                found = matching(pattern, usual_checks(usual, has_gpu))
                found = found or matching(pattern, all_checks(benchmarks, pattern))
            checks.update(dict.fromkeys(found))
        if not found:
            raise TorchpaceError(
                f"No case matches {pattern!r}. {_hint(pattern, benchmarks, presets)}"
            )
        chosen.update(found)
    return [*(case for case in everything if case in chosen), *checks]


def warn_if_many(count: int, patterns: Sequence[str], presets: Mapping[str, list[Rule]]) -> None:
    """A preset is as large as its author wanted. A pattern may match more than was meant."""
    if count > MANY_CASES and set(patterns) - presets.keys():
        logger.warning(
            f"{count:,} cases are selected. That may take hours. "
            "`-b default:PATTERN` searches within a preset."
        )


def with_value(cases: Iterable[Case], axis: str, value: str) -> list[Case]:
    """Those of `cases` that have this parameter, with it set to `value`."""
    cases = list(cases)
    known = dict.fromkeys(one for case in cases for one in case.values_of(axis))
    changed = dict.fromkeys(
        case.with_values([(axis, value)])
        for case in cases
        if value.lower() in map(str.lower, case.values_of(axis))
    )
    if not changed:
        remedy = suggestion(value, known) if known else f"None has a parameter {axis!r}."
        raise TorchpaceError(f"No selected benchmark has the {axis} {value!r}. {remedy}")
    return list(changed)


def _is_usual(case: Case) -> bool:
    """Of an axis on which a ModelBenchmark left every value, only the first is usual."""
    marker, benchmark = case.benchmark.get("torchpace"), case.benchmark
    if not isinstance(marker, dict):
        return True
    for axis, values, value in zip(
        benchmark["param_names"], benchmark["params"], case.params, strict=True
    ):
        whole = marker["whole_axes"].get(axis) == len(values)
        whole &= axis != "size" or set(map(unquoted, values)) == set(SIZES)  # it may have its own
        if whole and (value != values[0] or (axis == "mode" and marker["for_compilers"])):
            return False
    return True


def matching(pattern: str, cases: Sequence[Case]) -> list[Case]:
    # Reports put marks after a name, and a shell may have eaten its quotes.
    pasted = re.sub(r"( +\[[^\]]*\])+$", "", pattern.strip().strip("`"))
    if exact := [case for case in cases if case.name == pasted]:
        return exact
    if "(" in pasted:
        start, bare = pasted.partition("(")[0] + "(", _PUNCTUATION.sub("", pasted)
        near = [case for case in cases if start in case.name]
        if found := [case for case in near if _PUNCTUATION.sub("", case.name).endswith(bare)]:
            return found
    regex = _compile(pattern)
    return [case for case in cases if regex.search(case.name)]


def by_pattern(values: Mapping[str, T], cases: Sequence[Case]) -> dict[Case, T]:
    """For each case, the value of the first pattern that matches it."""
    return {case: values[key] for key in reversed(list(values)) for case in matching(key, cases)}


def only_explains(case: Case, settings: Settings) -> bool:
    """A count of operators sets no exit code, unless the config gives it a threshold."""
    patterns = (pattern for pattern in settings.thresholds if "operators" in pattern)
    counts = case.metric is OPERATORS or case.method == "track_operators"
    return counts and not any(matching(one, [case]) for one in patterns)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise TorchpaceError(
            f"{pattern!r} is neither a case's whole name nor a regular expression: {error}. "
            "Put a backslash before a bracket that is part of the name."
        ) from None


def _preset(
    name: str, rules: list[Rule], everything: list[Case], benchmarks: list[Benchmark]
) -> list[Case]:
    if not rules:
        raise TorchpaceError(f"The preset {name!r} is empty. Give it a rule in asv.conf.json.")
    found = []
    for rule in rules:
        if not isinstance(rule, str) and set(rule) == {"except"}:  # may well match nothing
            regexes = list(map(_compile, _listed(rule["except"])))
            others = {
                b["name"] for b in benchmarks if not any(r.search(b["name"]) for r in regexes)
            }
            found += [c for c in everything if c.benchmark["name"] in others and _is_usual(c)]
            continue
        if isinstance(rule, str):
            matches = matching(rule, everything)
        else:
            matches = _by_values(name, rule, everything, benchmarks)
        if not matches:
            raise TorchpaceError(
                f"In the preset {name!r}, the rule {rule!r} matches no case. "
                "Correct it in asv.conf.json; `torchpace list -b .` shows every case."
            )
        found += matches
    return found


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _by_values(
    preset: str,
    rule: Mapping[str, str | list[str]],
    everything: list[Case],
    benchmarks: list[Benchmark],
) -> list[Case]:
    wanted = {key: _listed(value) for key, value in rule.items()}
    regexes = [_compile(pattern) for pattern in wanted.pop("benchmark", [""])]
    known = _values_by_parameter(benchmarks)
    for key, values in wanted.items():
        if key not in known:
            remedy = suggestion(key, ["benchmark", *known])
            raise TorchpaceError(f"In the preset {preset!r}, {key!r} is no parameter. {remedy}")
        spelling = {value.lower(): value for value in known[key]}
        wanted[key] = [v if v in known[key] else spelling.get(v.lower(), v) for v in values]
        for value in wanted[key]:
            if value not in known[key]:
                remedy = suggestion(value, known[key])
                if value.lower().startswith("cuda:"):
                    remedy = "Write 'cuda' here, and the GPU's number in the `gpu` setting."
                raise TorchpaceError(f"In the preset {preset!r}, {value!r} is no {key}. {remedy}")

    allowed = {}
    for benchmark in benchmarks:
        names = benchmark["param_names"]
        if set(wanted) <= set(names) and any(r.search(benchmark["name"]) for r in regexes):
            axes = [
                [value for value in values if key not in wanted or unquoted(value) in wanted[key]]
                for key, values in zip(names, benchmark["params"], strict=True)
            ]
            allowed[benchmark["name"]] = set(itertools.product(*axes))
    return [case for case in everything if case.params in allowed.get(case.benchmark["name"], ())]


def _values_by_parameter(benchmarks: list[Benchmark]) -> dict[str, dict[str, None]]:
    known: dict[str, dict[str, None]] = {}
    for benchmark in benchmarks:
        for key, values in zip(benchmark["param_names"], benchmark["params"], strict=True):
            known.setdefault(key, {}).update(dict.fromkeys(map(unquoted, values)))
    return known


def _hint(pattern: str, benchmarks: list[Benchmark], presets: Mapping[str, list[Rule]]) -> str:
    words = dict.fromkeys(presets)
    for benchmark in benchmarks:
        words.update(dict.fromkeys(benchmark["name"].split(".")))
    for values in _values_by_parameter(benchmarks).values():
        words.update(values)
    for word in re.findall(r"[A-Za-z][\w-]+", pattern):
        if not any(word in known for known in words):
            remedy = suggestion(word, words)
            if remedy.startswith("Did"):
                return remedy
    return "`torchpace list` shows the cases and presets."
