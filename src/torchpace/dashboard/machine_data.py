"""What the page is told about one machine and environment. Revisions go by their place in it."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Any

from ..causes.explanation import differences
from ..config.settings import Settings
from ..history.case_history import CurvePoint, curve_of
from ..history.changes import Change, ChangeFinder
from ..history.reading import MachineHistory, State, StoredCase
from ..history.relative_series import RelativePoint
from ..history.repeats import StepVerdict
from ..history.side_files import Step
from ..history.sweep_findings import in_a_row
from ..plan.stored_rules import StoredRules
from ..protocol.cases import Case
from ..protocol.harness import PASSES
from ..stats.comparison import Comparison
from ..stats.samples import GpuRecord
from .mode_standings import ModeCase, mode_rows
from .outline import Outline
from .sweep_data import sweep_data
from .verdict_table import DIRECT, RevisionPairs

AddSeries = Callable[[MachineHistory, str, Mapping[str, RelativePoint]], None]
Breaks = Mapping[tuple[str, str], set[str]]
"""By machine and case, the commits at which asv's step detection starts a new level."""

FINE = 10_000
"""Logarithms are sent as whole multiples of its inverse, which halves the page's size."""
MAX_OPERATORS = 8
MODE_REVISIONS = 30
"""Modes are shown for the newest so many, and wherever they were paired."""
MOST_JUDGED = 10_000
"""About so many steps are judged by their own pairs, beside all that may be changes."""
EXPLAINED = {"cause", "delta_seconds", "outside_operators_seconds", "counts"}


class MachineData:
    def __init__(
        self, machine: MachineHistory, outline: Outline, settings: Settings, add_series: AddSeries
    ) -> None:
        """It does all the work that doesn't need asv's step detection."""
        self.machine, self.outline = machine, outline
        self.order = [commit for commit in outline.commits if commit in machine.facts]
        self.place = {commit: at for at, commit in enumerate(self.order)}
        self.lines = self._lines()
        self.cases = [stored for _, stored in sorted(machine.cases.items())]
        self._rules = StoredRules(machine, settings)
        self._modules = {
            case.benchmark["name"].split(".")[0]
            for case in (stored.case for stored in self.cases)
            if not (case.check or case.command or case.is_test)
        }
        self._hardware = _hardware_of({c: machine.facts[c] for c in self.order})
        named = {c for c, one in outline.commits.items() if not c.startswith(one.label)}
        named.update(outline.heads.values())
        self._pairs = RevisionPairs(self.order, self.lines.values(), named, len(self.cases))
        self._direct = self._pairs.direct(machine.comparisons)
        self._states: dict[State, int] = {}
        self._finders = [self._finder(stored, add_series) for stored in self.cases]
        self._data = list(map(self._case, self.cases, self._finders))

    def as_json(self, breaks: Breaks) -> dict[str, Any]:
        changes = {name: self._changes(line, breaks) for name, line in self.lines.items()}
        for data, finder in zip(self._data, self._finders, strict=True):
            data["judged"] = [self._judged(*one) for one in finder.verdicts.items()]
        heads = self.outline.heads
        swept, swept_of = self._sweeps({case["name"]: at for at, case in enumerate(self._data)})
        return {
            "machine": self.machine.machine,
            "environment": self.machine.environment,
            "revisions": self._revisions(),
            "heads": {name: self.place[c] for name, c in heads.items() if c in self.place},
            "lines": [
                {
                    "name": name,
                    "revisions": [self.place[c] for c in line],
                    "changes": changes[name],
                    "swept": swept_of[name],
                }
                for name, line in self.lines.items()
            ],
            "cases": self._data,
            "complete": self._pairs.complete,
            "morePairs": self._pairs.more,
            "modes": self._modes(),
            "notRun": {
                axis: self._not_run(axis) for axis in ("device", "mode", "size", "precision")
            },
            "swept": swept,
            "states": [state._asdict() for state in self._states],
        }

    def _not_run(self, axis: str) -> list[str]:
        """The values that its benchmarks have for this parameter, and no case with a number has."""
        benchmarks = {one.case.function: one.case for one in self.cases}.values()
        known = (value for case in benchmarks for value in case.values_of(axis))
        ran = {one.case.values.get(axis) for one in self.cases if one.history.raw_values}
        return [value for value in dict.fromkeys(known) if value not in ran]

    def _sweeps(self, cases: Mapping[str, int]) -> tuple[list[dict[str, Any]], dict[str, int]]:
        """The lines' sweeps, and each line's place among them. Lines may share theirs."""
        rows, steps_of = {}, {}
        for name in self.lines:
            line = [c for c in self.outline.lines.get(name, self.order) if c in self.place]
            row = in_a_row(self.machine.sweeps, line)
            steps_of[name] = tuple(sweep.commits for sweep in row)
            rows[steps_of[name]] = row
        places = {name: list(rows).index(steps) for name, steps in steps_of.items()}
        return [sweep_data(row, self.place, cases) for row in rows.values()], places

    def _modes(self) -> list[dict[str, Any]]:
        curves = (finder.curve for finder in self._finders)
        cases = list(map(ModeCase, range(len(self.cases)), self.cases, curves, self._data))
        shown = {commit for stored in self.cases for commit in stored.among_modes}
        shown.update(commit for line in self.lines.values() for commit in line[-MODE_REVISIONS:])
        return mode_rows(cases, {c: at for c, at in self.place.items() if c in shown})

    def _lines(self) -> dict[str, list[str]]:
        """Without the revisions that only a sweep has, unless there are no others."""
        tried = set().union(*(stored.states for stored in self.machine.cases.values()))
        tried = tried & self.place.keys() or set(self.place)
        lines = {
            name: [commit for commit in line if commit in tried]
            for name, line in self.outline.lines.items()
        }
        return {name: line for name, line in lines.items() if line} or {"": self.order}

    def _revisions(self) -> list[dict[str, Any]]:
        """Each has the facts that differ from those of the one before."""
        revisions, earlier = [], dict[str, str]()
        for commit in self.order:
            facts = self.machine.facts[commit]
            new = {name: value for name, (_, value) in differences(earlier, facts).items()}
            own = vars(self.outline.commits[commit])
            revisions.append({"commit": commit, **own, "facts": new})
            earlier = facts
        return revisions

    def _finder(self, stored: StoredCase, add_series: AddSeries) -> ChangeFinder:
        """With the case's curve, and its verdicts on the steps of each line."""
        history, rules, curve = stored.history, self._rules.of(stored.case), {}
        if measured := [commit for commit in self.order if commit in history.raw_values]:
            add_series(self.machine, stored.case.name, points := history.relative(measured))
            if stored.case.metric.kind == "count":
                curve = {c: CurvePoint(history.raw_values[c].value, 0.0, None) for c in measured}
            else:
                points = history.relative(measured, repeats=True) if history.repeats else points
                curve = curve_of(
                    history, points, rules[history.as_measured((measured[-1],) * 2)[0]]
                )
        finder = ChangeFinder(history, curve, rules, self._hardware)
        for line in self.lines.values():
            finder.judge_along(line, max(DIRECT, MOST_JUDGED // len(self.cases)))
        for step in self._direct:
            is_measured = step[0] in curve and step[1] in curve and not history.is_unchanged(step)
            if is_measured and (finder.is_short or history.shared(*step)):
                finder.judge(step)
        return finder

    def _changes(self, line: list[str], breaks: Breaks) -> list[dict[str, Any]]:
        return [
            {
                "case": index,
                "before": self.place[change.before],
                "after": self.place[change.after],
                "size": round(change.size, 5),
                "now": round(change.now, 5),
                "fate": change.fate,
                "undoneAt": change.undone_at and self.place[change.undone_at],
                "why": _explanation(stored.explanations.get((change.before, change.after)), change),
            }
            for index, (stored, finder) in enumerate(zip(self.cases, self._finders, strict=True))
            if stored.case.metric.kind != "count" and finder.curve
            for change in finder.along(
                line, breaks.get((self.machine.machine, stored.case.name), ())
            )
        ]

    def _judged(self, step: Step, found: StepVerdict) -> list[Any]:
        """The last entry has what few verdicts have."""
        interval = [value and _rounded(value) for value in (found.ratio, found.low, found.high)]
        ratios = list(map(_rounded, found.ratios))
        more = {"confirmed": found.confirmed, "reason": found.reason, "ratios": ratios}
        ends = self.place[step[0]], self.place[step[1]]
        return [*ends, found.verdict, *interval, {key: one for key, one in more.items() if one}]

    def _case(self, stored: StoredCase, finder: ChangeFinder) -> dict[str, Any]:
        data, curve = _facets(stored.case, self._modules), finder.curve
        data |= {"threshold": self._rules.thresholds[stored.case], "batch": stored.batch}
        data["states"] = self._runs_of_states(stored)
        if not curve:
            return data
        data["verdicts"] = self._pairs.letters(finder)
        data["outputDiffers"] = sorted(
            [
                *sorted(map(self.place.__getitem__, pair)),
                *([text] if text and not stored.case.metric.is_score else []),
            ]
            for pair, text in stored.history.output_differs.items()
            if pair <= self.place.keys()
        )
        if origins := stored.history.origins:  # only where they differ from the revision before
            places = [self.place.get(origins[c], -1) if c in origins else None for c in self.order]
            data["origins"] = [
                [at, new] for at, (old, new) in enumerate(pairwise([None, *places])) if old != new
            ]
        if on_gpu := {self.place[c]: one for c, one in stored.on_gpu.items() if c in self.place}:
            data["onGpu"] = {at: _gpu_facts(*one) for at, one in on_gpu.items()}
        scales = [
            (self.place[c], stored.history.raw_values[c].scale) for c in self.order if c in curve
        ]
        if changed := [at for (_, old), (at, new) in pairwise(scales) if old != new]:
            data["newMethod"] = changed
        return data | self._columns(stored, curve)

    def _runs_of_states(self, stored: StoredCase) -> list[tuple[int, int | None]]:
        """Only the revisions at which the state changes. None is for a case that was not run."""
        runs: list[tuple[int, int | None]] = []
        last = None
        for at, state in enumerate(map(stored.states.get, self.order)):
            if state is not last:
                runs.append((at, state and self._states.setdefault(state, len(self._states))))
                last = state
        return runs

    def _columns(self, stored: StoredCase, curve: Mapping[str, CurvePoint]) -> dict[str, list[Any]]:
        values: list[float | None] = [None] * len(self.order)
        halves, offsets, ties = ([0] * len(self.order) for _ in range(3))
        numbers: dict[str, int] = {}
        for at, commit in enumerate(self.order):
            if commit not in curve:
                continue
            value, half, tie = curve[commit]
            values[at], halves[at] = _rounded(value), math.ceil(half * FINE)
            if tie is not None:
                ties[at] = numbers.setdefault(tie, len(numbers) + 1)
                offsets[at] = round(
                    math.log(stored.history.raw_values[commit].value / value) * FINE
                )
        return {"values": values, "halves": halves, "offsets": offsets, "ties": ties}


def _hardware_of(facts: Mapping[str, Mapping[str, str]]) -> dict[str, object]:
    """By commit. Results that don't note the CPU's model are taken to have their neighbour's."""
    model = next((one["cpu_model"] for one in facts.values() if "cpu_model" in one), None)
    hardware: dict[str, object] = {}
    for commit, one in facts.items():
        model = one.get("cpu_model", model)
        hardware[commit] = one.get("cpu"), model, one.get("gpus")
    return hardware


def _explanation(case: Comparison | None, change: Change) -> dict[str, Any] | None:
    if not (case and case.is_profiled and case.ratio and math.log(case.ratio) * change.size > 0):
        return None
    shown = {"name", "delta_seconds", "share", "change", "calls_before", "calls_after"}
    data = case.model_dump(mode="json", include=EXPLAINED)
    data["operators"] = []
    for operator in case.operators[:MAX_OPERATORS]:
        sites = (" at ".join(filter(None, (site.module, site.line))) for site in operator.sites)
        data["operators"].append(operator.model_dump(include=shown) | {"site": next(sites, "")})
    return data


def _gpu_facts(record: GpuRecord, seconds: float | None) -> dict[str, Any]:
    shown = {"name", "sm_clock_mhz", "temperature_c", "power_w"}
    return record.model_dump(include=shown, exclude_none=True) | {"seconds": seconds}


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.5g}")


def _facets(case: Case, modules: Collection[str]) -> dict[str, Any]:
    """How a case of any asv suite is named, grouped and filtered on the page.

    `modules` are those of the whole suite. If there is but one, its classes are the families.
    """
    benchmark = case.benchmark
    *path, method = benchmark["name"].split(".")
    subject = case.function.rpartition(".")[2]
    family, model = path[-1 if len(modules) == 1 else 0] if path else method, None
    if case.is_test:
        family, _, model = case.function.partition("::")
        method = case.check.name if case.check else model
    elif case.command:
        family, model = "commands", case.command.partition(".")[2]
    params = {name.lower(): value for name, value in case.values.items()}
    ours = "torchpace" in benchmark
    found = re.search("|".join(PASSES), method)
    usual = ("train_step" if re.search("step|scaling", method) else "inference") if ours else None
    return {
        "name": case.name,
        "benchmark": benchmark["name"],
        "method": method,
        "params": params,
        "family": family,
        "model": model or params.get("model") or ".".join([*path[1:], subject]),
        "device": params.get("device", "").lower() or None,
        "mode": params.get("mode") or params.get("jit"),
        "pass": params.get("pass") or (found[0] if found else usual),
        "unit": case.metric.unit,
        "floor": case.metric.floor,
        "kind": case.metric.kind,
        "higherIsBetter": case.metric.higher_is_better,
        "isSpeed": case.metric.in_mean,
        "drifts": case.metric.drifts,
        **({"check": case.check.title} if case.check else {}),
    }
