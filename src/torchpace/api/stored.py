"""Comparing two revisions from what a rotation stored of them."""

import math

from ..analysis.comparison import Comparison, compare
from ..analysis.measurements import Measurement, SideSamples
from ..analysis.verdicts import LOOKS, DecisionRule
from ..protocol.cases import Case
from ..store.machine_results import Stored, rotations_in
from ..store.result_store import ResultStore

NOT_PAIRED = "the two were not measured together; `torchpace compare` pairs them"


def compare_stored(
    store: ResultStore,
    case: Case,
    commits: tuple[str, str],
    labels: tuple[str, str],
    rule: DecisionRule,
) -> Comparison:
    stored = [store.get(commit, case) for commit in commits]
    sides = [_samples(one) for one in stored]
    shared = next((r for r in rotations_in(stored) if set(commits) <= r.keys()), None)
    varies = any(one.cell and one.cell.stats for one in stored)
    medians = [one.cell.value if one.cell else None for one in stored]
    drifts = case.metric.drifts and not (case.check and 0 in medians)  # a zero has no pairs
    rescaled = stored[0].scale(case) != stored[1].scale(case)
    if all(side.status == "ok" for side in sides):
        if shared and rescaled and not varies:  # the anchor was counted again, in the new way
            medians = [float(f"{math.exp(shared[commit][0]):.5g}") for commit in commits]
            for side, value in zip(sides, medians, strict=True):
                side.values = [value or 0.0]
        samples = [one.cell.samples or [] for one in stored if one.cell]
        count = min(map(len, filter(None, samples)), default=rule.min_pairs)
        for side, own in zip(sides, samples, strict=True):
            side.values = own[:count] or side.values * count
        if shared and varies:
            for side, commit, median in zip(sides, commits, medians, strict=True):
                paired = SideSamples.stored(median or 0.0, shared[commit], len(shared[commit]))
                side.values, side.log_times = paired.values, paired.log_times
        elif (rescaled and not shared) or (varies and (drifts or count < LOOKS[0])):
            return Comparison(
                name=case.name,
                check=case.check.name if case.check else None,
                unit=case.metric.unit,
                higher_is_better=case.metric.higher_is_better,
                threshold=rule.threshold,
                verdict="unsure",
                reason=NOT_PAIRED,
                before=medians[0],
                after=medians[1],
            )
        elif min(*sides[0].values, *sides[1].values) > 0:
            for side in sides:
                side.log_times = list(map(math.log, side.values))
    notes = [one.paired for one in stored if one.paired]
    apart = any(one.apart for one in notes)
    measured = Measurement(sides=sides, timed=varies, one_at_a_time=apart, method=stored[1].method)
    cards = [one.note.gpu for one in stored if one.note and one.note.gpu]
    measured.gpu = cards[-1] if cards else None
    compared = compare(case.name, measured, labels, rule, case.check)
    compared.newly_skipped &= stored[1].done
    compared.before, compared.after = medians if compared.pairs else (None, None)
    calls = [one.note.calls if one.note else None for one in stored]
    compared.calls = min(filter(None, calls)) if compared.pairs and all(calls) else None
    compared.output_differs = any(set(commits) & set(one.output_differs) for one in notes)
    if len({card.uuid for card in cards}) > 1:
        compared.notes.append("their stored values come from two different GPUs")
    return compared


def _samples(stored: Stored) -> SideSamples:
    cell, note = stored.cell, stored.note
    if stored.measured and cell and cell.value is not None:
        known = note.model_dump(include={"notes", "batch"}) if note else {}
        gpu_seconds = [note.gpu_seconds] if note and note.gpu_seconds is not None else []
        return SideSamples(values=[cell.value], gpu_seconds=gpu_seconds, **known)
    if note and note.status != "ok":
        return SideSamples(status=note.status, reason=note.reason)
    return SideSamples(status="skipped", reason="not measured")
