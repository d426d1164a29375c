"""Stored results as a tidy table: one row for each case on each revision."""

import csv
import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

import numpy as np

from ..config.settings import Settings
from ..history.reading import Entry, StoredResults
from ..history.relative_series import RelativePoint
from ..history.repeats import StepVerdict
from ..plan.stored_rules import StoredRules
from ..protocol.metrics import SCALING
from ..stats.comparison import CHANGED

FORMAT = 1
PERCENTILES = (0, 25, 50, 75, 90, 95, 99, 100)

ExportRow = dict[str, Any]


def rows_of(results: StoredResults, settings: Settings) -> list[ExportRow]:
    position = {commit: number for number, commit in enumerate(results.labels)}
    by_series: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
    for entry in sorted(results.entries, key=lambda entry: position[entry.commit]):
        by_series[entry.machine, entry.environment, entry.case.name].append(entry)
    every = [*results.entries, *(one.entry for one in results.swept)]
    axes = list(dict.fromkeys(n for entry in every for n in entry.case.benchmark["param_names"]))
    machines = {(m.machine, m.environment): (m, StoredRules(m, settings)) for m in results.machines}
    rows = []
    for (*where, name), series in sorted(by_series.items()):
        machine, rules = machines[where[0], where[1]]
        case, history = machine.cases[name].case, machine.cases[name].history
        points = history.relative(entry.commit for entry in series)
        steps = {step[1]: step for step in results.steps_of(frozenset(history.raw_values))}
        for entry in series:
            row = _row(entry, results.labels[entry.commit], axes, points.get(entry.commit))
            step = steps.get(entry.commit)
            found = history.judge(step, rules.of(case)[entry.commit]) if step else None
            rows.append(row | _verdict(step[0] if step else None, found))
    for entry, before, one in sorted(
        results.swept, key=lambda one: (one.entry.case.name, position[one.entry.commit])
    ):
        point = RelativePoint(one.ratio, math.nan, before) if one.before and one.ratio else None
        # A suspect is measured a second time, without the times that it was suspected for.
        found = StepVerdict(**one.fields(), confirmed=one.verdict in CHANGED) if point else None
        rows.append(
            _row(entry, results.labels[entry.commit], axes, point) | _verdict(before, found)
        )
    return rows


def _verdict(before: str | None, found: StepVerdict | None) -> ExportRow:
    keys = "verdict", "ratio", "low", "high", "confirmed"
    return {"previous": before, **{key: getattr(found, key, None) for key in keys}}


def _row(entry: Entry, label: str, axes: list[str], point: RelativePoint | None) -> ExportRow:
    cell, note, benchmark = entry.stored.cell, entry.stored.note, entry.case.benchmark
    value = cell.value if cell and cell.measured else None
    rate = 1 / value if value and benchmark["type"] == "time" else None
    params, method = entry.case.values, entry.stored.method
    date = datetime.fromtimestamp(entry.header["date"] / 1000, UTC)
    origin = entry.stored.carried_from if value is not None else None
    samples = cell.samples if cell and value is not None and not origin else None
    status = "failed" if value is None else "carried" if origin else "ok"
    return {
        "format": FORMAT,
        "machine": entry.machine,
        "environment": entry.environment,
        "commit": entry.commit,
        "revision": label,
        "date": date.isoformat(),
        "torch": entry.facts.get("torch") or entry.facts.get("packages", {}).get("torch"),
        "name": entry.case.name,
        "benchmark": benchmark["name"],
        **{f"param_{axis}": params.get(axis) for axis in axes},
        "status": "skipped" if cell is None else status,
        "reason": note and note.reason,
        "notes": "; ".join(note.notes) or None if note else None,
        "unit": benchmark["unit"],
        "value": value,
        "calls_per_second": rate,
        "items_per_second": rate * note.batch if rate and note and note.batch else None,
        "samples": len(samples) if samples else None,
        **{f"p{p}": float(np.percentile(samples, p)) if samples else None for p in PERCENTILES},
        "relative": point and point.ratio,
        "relative_error": point and point.error,
        "relative_to": point and point.reference,
        "scaling_efficiency": 1 / value if value and entry.case.metric is SCALING else None,
        "gpu": note and note.gpu and note.gpu.name,
        "gpu_seconds": note and note.gpu_seconds,
        "mean": note and note.mean,
        "statistic": method and method.statistic,
        "allocator": method and method.allocator,
        "carried_from": origin,
        "caveat": entry.stored.caveat,
    }


def write_jsonl(rows: Sequence[ExportRow], file: TextIO) -> None:
    for row in rows:
        file.write(json.dumps({key: _finite(value) for key, value in row.items()}) + "\n")


def write_csv(rows: Sequence[ExportRow], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(rows[0])
    writer.writerows([_inert(_finite(value)) for value in row.values()] for row in rows)


WRITERS = {"csv": write_csv, "jsonl": write_jsonl}


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value)
    return f"'{value}" if risky and not re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", value) else value
