"""What the page is told about one machine and environment. Revisions go by their place in it."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...analysis.changes import Change, Changes, Step
from ...analysis.comparison import Comparison
from ...analysis.explanation import differences
from ...analysis.relative import relative_series
from ...analysis.timeline import Mark, curve_of
from ...analysis.verdicts import Rules
from ...cases import by_pattern
from ...history.outline import Outline
from ...settings import Settings
from ...store.tracks import Course, State, Track
from ..relative import AddSeries
from .facets import facets_of

Breaks = Mapping[tuple[str, str], set[str]]
"""By machine and case, the commits at which asv's step detection starts a new level."""

FINE = 10_000
"""Logarithms are sent as whole multiples of its inverse, which halves the page's size."""
MOST_OPERATORS = 8
EXPLAINED = {"cause", "delta_seconds", "outside_operators_seconds", "counts"}


@dataclass(frozen=True)
class Context:
    outline: Outline
    breaks: Breaks
    explored: Mapping[str, int]
    """Each case's number among those of its benchmark in the explorer."""
    settings: Settings
    add_series: AddSeries


class TrackData:
    def __init__(
        self, track: Track, explained: Mapping[str, dict[Step, Comparison]], context: Context
    ) -> None:
        self.track, self.explained, self.context = track, explained, context
        self.order = [commit for commit in context.outline.commits if commit in track.facts]
        self.place = {commit: at for at, commit in enumerate(self.order)}
        self.lines = self._lines()
        self.states: dict[State, int] = {}
        self.changes: dict[str, list[dict[str, Any]]] = defaultdict(list)
        courses = track.courses.values()
        self._modules = {course.case.benchmark["name"].split(".")[0] for course in courses}
        self._thresholds = by_pattern(context.settings.thresholds, [c.case for c in courses])
        self._measured = Counter(commit for c in courses for commit in c.timeline.readings)
        self._rules = cache(self._rules_at)

    def whole(self) -> dict[str, Any]:
        cases = [self._case(i, c) for i, (_, c) in enumerate(sorted(self.track.courses.items()))]
        heads = self.context.outline.heads
        return {
            "machine": self.track.machine,
            "environment": self.track.environment,
            "revisions": self._revisions(),
            "heads": {name: self.place[c] for name, c in heads.items() if c in self.place},
            "lines": [
                {"name": name, "revisions": [self.place[c] for c in line]}
                | {"changes": self.changes[name]}
                for name, line in self.lines.items()
            ],
            "cases": cases,
            "states": [state._asdict() for state in self.states],
        }

    def _lines(self) -> dict[str, list[str]]:
        lines = {
            name: [commit for commit in line if commit in self.place]
            for name, line in self.context.outline.lines.items()
        }
        return {name: line for name, line in lines.items() if line} or {"": self.order}

    def _rules_at(self, threshold: float) -> dict[str, Rules]:
        """As in a report of `run`, the cases of one revision share the error rate."""
        return {commit: Rules(threshold, count) for commit, count in self._measured.items()}

    def _revisions(self) -> list[dict[str, Any]]:
        """Each has the facts that differ from those of the one before."""
        revisions, earlier = [], dict[str, str]()
        for commit in self.order:
            facts = self.track.facts[commit]
            new = {name: value for name, (_, value) in differences(earlier, facts).items()}
            own = vars(self.context.outline.commits[commit])
            revisions.append({"commit": commit, **own, "facts": new})
            earlier = facts
        return revisions

    def _case(self, index: int, course: Course) -> dict[str, Any]:
        case, timeline = course.case, course.timeline
        threshold = self._thresholds.get(case, self.context.settings.threshold)
        data = facets_of(case, self._modules) | {"explored": self.context.explored.get(case.name)}
        data |= {"threshold": threshold, "batch": course.batch, "states": self._states(course)}
        if not timeline.readings:
            return data
        measured = [commit for commit in self.order if commit in timeline.readings]
        positive = [commit for commit in measured if timeline.readings[commit].value > 0]
        points = relative_series(timeline.rotations.values(), positive)
        self.context.add_series(self.track, case.name, points)
        rules = self._rules(threshold)
        curve = curve_of(timeline, points, rules[measured[-1]])
        explained = self.explained.get(case.name, {})
        changes = Changes(timeline, curve, rules, explained)
        breaks = self.context.breaks.get((self.track.machine, case.name), ())
        for name, line in self.lines.items() if data["kind"] != "count" else ():
            for change in changes.along(line, breaks):
                found = explained.get((change.before, change.after))
                self.changes[name].append({"case": index, **self._change(change, found)})
        data["verdicts"] = [
            [self.place[before], self.place[after], found.verdict, *_interval(found)]
            for (before, after), found in changes.verdicts.items()
        ]
        return data | self._columns(course, curve)

    def _states(self, course: Course) -> list[tuple[int, int | None]]:
        """Only the revisions at which the state changes. None is for a case that was not run."""
        runs: list[tuple[int, int | None]] = []
        last = None
        for at, state in enumerate(map(course.states.get, self.order)):
            if state is not last:
                runs.append((at, state and self.states.setdefault(state, len(self.states))))
                last = state
        return runs

    def _columns(self, course: Course, curve: Mapping[str, Mark]) -> dict[str, list[Any]]:
        values: list[float | None] = [None] * len(self.order)
        halves, drifts, ties = ([0] * len(self.order) for _ in range(3))
        numbers: dict[str, int] = {}
        for commit, (value, half, tie) in curve.items():
            at = self.place[commit]
            values[at], halves[at] = _rounded(value), math.ceil(half * FINE)
            if tie is not None:
                ties[at] = numbers.setdefault(tie, len(numbers) + 1)
                drifts[at] = round(math.log(course.timeline.readings[commit].value / value) * FINE)
        return {"values": values, "halves": halves, "drifts": drifts, "ties": ties}

    def _change(self, change: Change, explained: Comparison | None) -> dict[str, Any]:
        agrees = explained and explained.ratio and math.log(explained.ratio) * change.size > 0
        return {
            "before": self.place[change.before],
            "after": self.place[change.after],
            "size": round(change.size, 5),
            "values": list(map(_rounded, change.values)),
            "interval": change.confirmed and _interval(change.confirmed)[1:],
            "fate": change.fate,
            "undoneAt": change.undone_at and self.place[change.undone_at],
            "why": _explanation(explained) if explained and agrees else None,
        }


def _explanation(case: Comparison) -> dict[str, Any]:
    shown = {"name", "delta_seconds", "change", "calls_before", "calls_after"}
    data = case.model_dump(mode="json", include=EXPLAINED)
    data["operators"] = [
        operator.model_dump(mode="json", include=shown)
        | {
            "site": next(
                (" at ".join(filter(None, (s.module, s.line))) for s in operator.sites), ""
            )
        }
        for operator in case.operators[:MOST_OPERATORS]
    ]
    return data


def _interval(found: Any) -> list[float | None]:
    return [value and _rounded(value) for value in (found.ratio, found.low, found.high)]


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.5g}")
