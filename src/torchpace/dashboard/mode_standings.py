"""Which mode of a model is the fastest on a revision, and how sure that is."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..history.case_history import CurvePoint
from ..history.reading import StoredCase

UNKNOWN_DRIFT = math.log(1.5)
"""Without a few paired revisions there is no telling, and a shared machine is assumed."""
KNOWN_AFTER = 7
DRIFT_MARGIN = 1.5
"""The two cases drift each by itself."""
FIRST_CALL = "track_first_call"


@dataclass
class ModeCase:
    index: int
    """Its place among the page's cases."""
    stored: StoredCase
    curve: Mapping[str, CurvePoint]
    facets: Mapping[str, Any]

    @cached_property
    def name(self) -> str:
        return self.stored.case.variant_name

    def value(self, commit: str) -> float:
        return self.curve[commit].value

    def doubt(self, commit: str) -> float:
        """How far, in the logarithm, its time may be from another case's by chance."""
        return max(self._drift, self.curve[commit].half, math.log1p(self.facets["threshold"]))

    @cached_property
    def _drift(self) -> float:
        tied, raw = (
            (c for c, point in self.curve.items() if point.tie),
            self.stored.history.raw_values,
        )
        drifts = sorted(math.log(raw[commit].value / self.value(commit)) for commit in tied)
        cut = len(drifts) // 10
        known = len(drifts) >= KNOWN_AFTER
        return DRIFT_MARGIN * (drifts[-1 - cut] - drifts[cut]) if known else UNKNOWN_DRIFT


def mode_rows(cases: Sequence[ModeCase], places: Mapping[str, int]) -> list[dict[str, Any]]:
    """For each case that was measured in several modes, its standings on these revisions."""
    rows: dict[tuple[str, str, object], list[ModeCase]] = defaultdict(list)
    for one in cases:
        case = one.stored.case
        if case.variant and case.metric.kind == "time" and not case.check:
            rows[case.function.rpartition(".")[0], case.method, case.work].append(one)
    found = []
    for (home, _, work), own in rows.items():
        own.sort(key=lambda one: ("eager" not in one.name.split(), one.stored.case.index))
        if own[0].facets["isSpeed"] and sum(bool(one.curve) for one in own) > 1:
            is_inference = own[0].facets["pass"] == "inference"
            firsts = rows.get((home, FIRST_CALL, work), []) if is_inference else []
            standings = {at: _standings(own, commit) for commit, at in places.items()}
            found.append(
                {
                    "cases": {one.name: one.index for one in own},
                    "firstCalls": {one.name: one.index for one in firsts},
                    "standings": {at: one for at, one in standings.items() if one},
                }
            )
    return sorted(found, key=lambda row: -len(row["cases"]))


def _standings(cases: list[ModeCase], commit: str) -> dict[str, Any] | None:
    if not (ran := [one for one in cases if commit in one.curve and one.value(commit) > 0]):
        return None
    ranks = [rank for one in ran if (rank := one.stored.among_modes.get(commit)) and rank.ratio]
    baseline = next((o for o in ran if ranks and o.name == ranks[0].baseline), None)
    is_whole = len(ranks) == len(ran) and len({rank.rotation for rank in ranks}) == 1
    if not (baseline and is_whole and any(rank.place == 1 for rank in ranks)):
        return _unpaired(ran, commit)
    first = [rank for rank in ranks if rank.place == 1]
    is_tie = all(rank.tie != "unsure" for rank in first)
    mark = "fastest" if len(first) == 1 else "tied" if is_tie else "may be fastest"
    modes = {
        one.name: {
            "mark": mark if rank.place == 1 else None,
            **rank.model_dump(include={"verdict", "ratio", "low", "high"}),
        }
        for one, rank in zip(ran, ranks, strict=True)
    }
    return {"paired": True, "baseline": ranks[0].baseline, "modes": modes}


def _unpaired(ran: list[ModeCase], commit: str) -> dict[str, Any]:
    def are_close(one: ModeCase, other: ModeCase) -> bool:
        gap = abs(math.log(one.value(commit) / other.value(commit)))
        return gap <= max(one.doubt(commit), other.doubt(commit))

    baseline, best = ran[0], min(ran, key=lambda one: one.value(commit))
    close = [one.index for one in ran if are_close(one, best) and len(ran) > 1]
    mark = "fastest" if len(close) == 1 else "may be fastest"
    modes = {
        one.name: {
            "mark": mark if one.index in close else None,
            "verdict": "unsure" if are_close(one, baseline) else "not paired",
            "ratio": one.value(commit) / baseline.value(commit),
        }
        for one in ran
    }
    return {"paired": False, "baseline": baseline.name, "modes": modes}
