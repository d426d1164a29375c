"""What the page is told about one machine and environment. Revisions go by their place in it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

from ..causes.explanation import differences
from ..config.settings import Settings
from ..history.case_history import CurvePoint, curve_of
from ..history.changes import Change, ChangeFinder
from ..history.reading import MachineHistory, State, StoredCase
from ..history.relative_series import RelativePoint
from ..history.side_files import Step, StoredSweep
from ..history.sweep_findings import SweepFinding, followed, in_a_row
from ..plan.check_choice import threshold_of
from ..plan.selection import by_pattern
from ..protocol.cases import Case
from ..protocol.harness import PASSES
from ..protocol.metrics import Metric
from ..stats.comparison import Comparison, Judgement
from ..stats.samples import GpuRecord
from ..stats.verdicts import DecisionRule
from .mode_standings import ModeCase, mode_rows
from .outline import Outline
from .verdict_table import RevisionPairs

AddSeries = Callable[[MachineHistory, str, Mapping[str, RelativePoint]], None]
Breaks = Mapping[tuple[str, str], set[str]]
"""By machine and case, the commits at which asv's step detection starts a new level."""

FINE = 10_000
"""Logarithms are sent as whole multiples of its inverse, which halves the page's size."""
MAX_OPERATORS = 8
MODE_REVISIONS = 30
"""Modes are shown for the newest so many, and wherever they were paired."""
EXPLAINED = {"cause", "ratio", "delta_seconds", "outside_operators_seconds", "counts"}


class MachineData:
    def __init__(
        self, machine: MachineHistory, outline: Outline, settings: Settings, add_series: AddSeries
    ) -> None:
        self.machine, self.outline = machine, outline
        self.order = [commit for commit in outline.commits if commit in machine.facts]
        self.place = {commit: at for at, commit in enumerate(self.order)}
        self.lines = self._lines()
        self.cases = [stored for _, stored in sorted(machine.cases.items())]
        cases = [stored.case for stored in self.cases]
        directions = by_pattern(settings.higher_is_better, cases)
        for stored in self.cases:
            stored.case = stored.case.with_direction(directions.get(stored.case))
        self._modules = {
            case.benchmark["name"].split(".")[0]
            for case in cases
            if not (case.check or case.command or case.is_test)
        }
        matched = by_pattern(settings.thresholds, [*cases, *(case.parent for case in cases)])
        self._thresholds = {c: threshold_of(c, matched, settings.threshold) for c in cases}
        self._measured = Counter(commit for c in self.cases for commit in c.history.raw_values)
        self._carried = Counter(commit for c in self.cases for commit in c.history.origins)
        self._rules = cache(self._rules_at)
        self._hardware = _hardware_of({c: machine.facts[c] for c in self.order})
        named = {c for c, one in outline.commits.items() if not c.startswith(one.label)}
        named.update(outline.heads.values())
        self._pairs = RevisionPairs(self.order, self.lines.values(), named, len(cases))
        self._direct = self._pairs.direct(self._measured)
        self._curves = [self._curve(stored, add_series) for stored in self.cases]

    def as_json(
        self,
        explained: Mapping[str, Mapping[Step, Comparison]],
        breaks: Breaks,
        explored: Mapping[str, int],
    ) -> dict[str, Any]:
        cases, states = [], dict[State, int]()
        changes: dict[str, list[dict[str, Any]]] = {name: [] for name in self.lines}
        for index, stored in enumerate(self.cases):
            name = stored.case.name
            own = explained.get(name, {}), breaks.get((self.machine.machine, name), ())
            case, found = self._case(index, *own)
            case |= {"explored": explored.get(name), "states": self._states(stored, states)}
            cases.append(case)
            for line, change in found:
                changes[line].append(change)
        heads = self.outline.heads
        swept, swept_of = self._sweeps({case["name"]: at for at, case in enumerate(cases)})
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
            "cases": cases,
            "complete": self._pairs.complete,
            "morePairs": self._pairs.more,
            "modes": self._modes(cases),
            "swept": swept,
            "states": [state._asdict() for state in states],
        }

    def _sweeps(self, cases: Mapping[str, int]) -> tuple[list[dict[str, Any]], dict[str, int]]:
        """The lines' sweeps, and each line's place among them. Lines may share theirs."""
        rows, steps_of = {}, {}
        for name in self.lines:
            line = [c for c in self.outline.lines.get(name, self.order) if c in self.place]
            row = in_a_row(self.machine.sweeps, line)
            steps_of[name] = tuple(sweep.commits for sweep in row)
            rows[steps_of[name]] = row
        places = {name: list(rows).index(steps) for name, steps in steps_of.items()}
        return [_sweep_data(row, self.place, cases) for row in rows.values()], places

    def _modes(self, facets: list[dict[str, Any]]) -> list[dict[str, Any]]:
        cases = list(map(ModeCase, range(len(facets)), self.cases, self._curves, facets))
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

    def _rules_at(self, threshold: float, metric: Metric) -> dict[str, DecisionRule]:
        """As in a report of `run`, the cases that one revision measured share the error rate."""
        metric = replace(metric, higher_is_better=False)  # the scripts say which way is worse
        if metric.kind == "count":
            threshold = 0  # no count is listed as a regression, so the page may show any change
        return {
            commit: DecisionRule(threshold, max(1, count - self._carried[commit]), metric)
            for commit, count in self._measured.items()
        }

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

    def _curve(self, stored: StoredCase, add_series: AddSeries) -> dict[str, CurvePoint]:
        history = stored.history
        if not (measured := [commit for commit in self.order if commit in history.raw_values]):
            return {}
        points = history.relative(measured)
        add_series(self.machine, stored.case.name, points)
        if stored.case.metric.kind == "count":
            return {c: CurvePoint(history.raw_values[c].value, 0.0, None) for c in measured}
        rules = self._rules(self._thresholds[stored.case], stored.case.metric)
        return curve_of(history, points, rules[history.as_measured((measured[-1],) * 2)[0]])

    def _case(
        self, index: int, explained: Mapping[Step, Comparison], breaks: Collection[str]
    ) -> tuple[dict[str, Any], list[tuple[str, dict[str, Any]]]]:
        """The case, and its changes, each with the name of its line."""
        stored, curve = self.cases[index], self._curves[index]
        threshold = self._thresholds[stored.case]
        data = _facets(stored.case, self._modules)
        data |= {"threshold": threshold, "batch": stored.batch}
        if not curve:
            return data, []
        rules = self._rules(threshold, stored.case.metric)
        stored.history.add_explanations(explained)
        finder = ChangeFinder(stored.history, curve, rules, self._hardware)
        listed, changed_lines = [], []
        for name, line in self.lines.items() if data["kind"] != "count" else ():
            changes = finder.along(line, breaks)
            changed_lines += [(line, changes)] if changes else []
            for change in changes:
                found = explained.get((change.before, change.after))
                listed.append((name, {"case": index, **self._change(change, found)}))
        for step in self._direct:
            if step[0] in curve and step[1] in curve:
                finder.judge_if_paired(step)
        data["verdicts"] = self._pairs.letters(finder, changed_lines)
        data["judged"] = [
            [self.place[before], self.place[after], found.verdict, *_interval(found)]
            for (before, after), found in finder.verdicts.items()
            if not stored.history.is_unchanged((before, after))
        ]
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
        return data | self._columns(stored, curve), listed

    def _states(
        self, stored: StoredCase, numbers: dict[State, int]
    ) -> list[tuple[int, int | None]]:
        """Only the revisions at which the state changes. None is for a case that was not run.

        A state that is not in `numbers` yet gets the next one.
        """
        runs: list[tuple[int, int | None]] = []
        last = None
        for at, state in enumerate(map(stored.states.get, self.order)):
            if state is not last:
                runs.append((at, state and numbers.setdefault(state, len(numbers))))
                last = state
        return runs

    def _columns(self, stored: StoredCase, curve: Mapping[str, CurvePoint]) -> dict[str, list[Any]]:
        values: list[float | None] = [None] * len(self.order)
        halves, drifts, ties = ([0] * len(self.order) for _ in range(3))
        numbers: dict[str, int] = {}
        for at, commit in enumerate(self.order):
            if commit not in curve:
                continue
            value, half, tie = curve[commit]
            values[at], halves[at] = _rounded(value), math.ceil(half * FINE)
            if tie is not None:
                ties[at] = numbers.setdefault(tie, len(numbers) + 1)
                drifts[at] = round(math.log(stored.history.raw_values[commit].value / value) * FINE)
        return {"values": values, "halves": halves, "drifts": drifts, "ties": ties}

    def _change(self, change: Change, explained: Comparison | None) -> dict[str, Any]:
        ratio = explained.ratio if explained and explained.is_profiled else None
        agrees = ratio and math.log(ratio) * change.size > 0
        return {
            "before": self.place[change.before],
            "after": self.place[change.after],
            "size": round(change.size, 5),
            "now": round(change.now, 5),
            "values": list(map(_rounded, change.values)),
            "interval": change.confirmed and _interval(change.confirmed)[1:],
            "fate": change.fate,
            "undoneAt": change.undone_at and self.place[change.undone_at],
            "why": _explanation(explained) if explained and agrees else None,
        }


def _hardware_of(facts: Mapping[str, Mapping[str, str]]) -> dict[str, object]:
    """By commit. Results that don't note the CPU's model are taken to have their neighbour's."""
    model = next((one["cpu_model"] for one in facts.values() if "cpu_model" in one), None)
    hardware: dict[str, object] = {}
    for commit, one in facts.items():
        model = one.get("cpu_model", model)
        hardware[commit] = one.get("cpu"), model, one.get("gpus")
    return hardware


def _explanation(case: Comparison) -> dict[str, Any]:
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


def _interval(found: Judgement) -> list[float | None]:
    return [value and _rounded(value) for value in (found.ratio, found.low, found.high)]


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
        "kind": case.metric.kind,
        "higherIsBetter": case.metric.higher_is_better,
        "isSpeed": case.metric.in_mean,
        **({"check": case.check.title} if case.check else {}),
    }


def _sweep_data(
    row: Sequence[StoredSweep], place: Mapping[str, int], cases: Mapping[str, int]
) -> dict[str, Any]:
    """Of sweeps that follow each other on a branch. `cases` are those that have a history."""
    ends = [[place[commit] for commit in sweep.commits] for sweep in row]
    findings = followed([sweep.cases for sweep in row])
    uses = {name: shares for sweep in row for name, shares in sweep.uses.items() if name in cases}
    return {
        "sweeps": [
            {
                "before": before,
                "after": after,
                "verdicts": Counter(case.verdict for case in sweep.cases),
                "lost": [
                    case.model_dump(include={"name", "verdict", "reason"})
                    for case in sweep.cases
                    if case.verdict == "failed" or case.newly_skipped
                ],
            }
            for sweep, (before, after) in zip(row, ends, strict=True)
        ],
        "findings": [_finding(one, ends) for one in findings],
        "uses": {cases[name]: shares for name, shares in uses.items()},
    }


def _finding(finding: SweepFinding, ends: Sequence[Sequence[int]]) -> dict[str, Any]:
    def by_revision(sizes: Mapping[int, float]) -> list[tuple[int, float]]:
        return [(ends[step][1], round(size, 3)) for step, size in sizes.items()]

    def revision(step: int | None) -> int | None:
        return None if step is None else ends[step][1]

    return {
        "cause": finding.cause,
        "before": ends[finding.step][0],
        "after": ends[finding.step][1],
        "size": round(finding.size, 3),
        "threshold": finding.cases[0].threshold,
        "fate": finding.fate,
        "now": round(finding.now, 3),
        "nowSince": revision(finding.undone_at(finding.now)),
        "reverts": revision(finding.reverted),
        "types": sorted(finding.values("dtype")),
        "operators": finding.operators,
        "cases": [
            {
                **one.model_dump(include={"name", "before", "ratio", "low", "high"}),
                "left": by_revision(finding.left[at]),
                "net": [(revision(step), by_revision(n)) for step, n in finding.net(at).items()],
            }
            for at, one in enumerate(finding.cases)
        ],
    }
