"""Comparing two revisions from what a rotation stored of them."""

import math

from ..analysis.comparison import Comparison, Revision, compare
from ..analysis.measurements import Measurement, SideSamples
from ..analysis.verdicts import LOOKS, DecisionRule
from ..protocol.cases import Case
from .machine_results import Stored, rotations_in
from .result_store import ResultStore

NOT_PAIRED = "the two were not measured together; `torchpace compare` pairs them"


def compare_stored(
    shelf: ResultStore, case: Case, before: Revision, after: Revision, rule: DecisionRule
) -> Comparison:
    commits = before.commit, after.commit
    stored = [shelf.get(commit, case) for commit in commits]
    series = [_series(one) for one in stored]
    shared = next((r for r in rotations_in(stored) if set(commits) <= r.keys()), None)
    varies = any(one.cell and one.cell.stats for one in stored)
    medians = [one.cell.value if one.cell else None for one in stored]
    if all(side.status == "ok" for side in series):
        samples = [one.cell.samples or [] for one in stored if one.cell]
        count = min(map(len, filter(None, samples)), default=rule.min_pairs)
        for side, own in zip(series, samples, strict=True):
            side.values = own[:count] or side.values * count
        if shared and varies:
            for side, commit, median in zip(series, commits, medians, strict=True):
                side.log_times = shared[commit]
                side.values = [median or 0.0] * len(side.log_times)
        elif varies and (case.metric.drifts or count < LOOKS[0]):
            return Comparison(
                name=case.name,
                unit=case.metric.unit,
                threshold=rule.threshold,
                verdict="unsure",
                reason=NOT_PAIRED,
                before=medians[0],
                after=medians[1],
            )
        elif min(*series[0].values, *series[1].values) > 0:
            for side in series:
                side.log_times = list(map(math.log, side.values))
    paired = [one.paired for one in stored if one.paired]
    apart = any(one.apart for one in paired)
    measured = Measurement(sides=series, timed=varies, one_at_a_time=apart)
    compared = compare(case.name, measured, (before.label, after.label), rule)
    compared.before, compared.after = medians if compared.pairs else (None, None)
    compared.output_differs = any(set(commits) & set(one.output_differs) for one in paired)
    return compared


def _series(stored: Stored) -> SideSamples:
    cell, note = stored.cell, stored.note
    if stored.measured and cell and cell.value is not None:
        known = note.model_dump(include={"notes", "batch"}) if note else {}
        return SideSamples(values=[cell.value], **known)
    if note and note.status != "ok":
        return SideSamples(status=note.status, reason=note.reason)
    return SideSamples(status="skipped", reason="not measured")
