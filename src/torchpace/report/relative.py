"""relative.json in the published site: the drift-free series of each case."""

import json
from collections import defaultdict
from pathlib import Path

from ..analysis.relative import relative_series
from ..store.archive import read_archive
from ..store.series import Stored, rotations_in

FORMAT = 1


def write_relative(site: Path, results_dir: Path) -> None:
    revisions = json.loads((site / "index.json").read_text())["revision_to_hash"]
    position = {commit: int(number) for number, commit in revisions.items()}
    stored: dict[tuple[str, str, str], dict[str, Stored]] = defaultdict(dict)
    for entry in read_archive(results_dir):
        if entry.commit in position and entry.stored.measured:
            stored[entry.machine, entry.environment, entry.case.name][entry.commit] = entry.stored
    series = []
    for (machine, environment, name), by_commit in sorted(stored.items()):
        order = sorted(by_commit, key=position.__getitem__)
        if points := relative_series(rotations_in(by_commit.values()), order):
            rows = [{"commit": commit, **vars(point)} for commit, point in points.items()]
            series.append(
                {"machine": machine, "environment": environment, "name": name, "points": rows}
            )
    (site / "relative.json").write_text(json.dumps({"format": FORMAT, "series": series}))
