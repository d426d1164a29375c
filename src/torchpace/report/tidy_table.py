"""Stored results as a tidy table: one row for each case on each revision."""

import csv
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

import numpy as np

from ..history.case_history import CaseHistory
from ..history.reading import Entry
from ..history.relative_series import RelativePoint
from ..protocol.metrics import SCALING

FORMAT = 1
PERCENTILES = (0, 25, 50, 75, 90, 95, 99, 100)

ExportRow = dict[str, Any]


def rows_of(
    entries: Sequence[Entry],
    labels: Mapping[str, str],
    swept: Sequence[tuple[Entry, RelativePoint | None]] = (),
) -> list[ExportRow]:
    """`labels` are by commit, oldest first."""
    position = {commit: number for number, commit in enumerate(labels)}
    by_series: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: position[entry.commit]):
        by_series[entry.machine, entry.environment, entry.case.name].append(entry)
    every = [*entries, *(entry for entry, _ in swept)]
    axes = list(dict.fromkeys(n for entry in every for n in entry.case.benchmark["param_names"]))
    rows = []
    for _, series in sorted(by_series.items()):
        stored = {entry.commit: entry.stored for entry in series}
        points = CaseHistory.of(series[0].case, stored).relative(stored)
        rows += [_row(e, labels[e.commit], axes, points.get(e.commit)) for e in series]
    in_order = sorted(swept, key=lambda one: (one[0].case.name, position[one[0].commit]))
    return rows + [_row(entry, labels[entry.commit], axes, point) for entry, point in in_order]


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
