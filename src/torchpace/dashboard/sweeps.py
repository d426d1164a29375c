"""What the page is told about the sweeps of one machine."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..analysis.findings import Finding, followed
from ..store.sweeps import StoredSweep, in_a_row


def sweep_data(
    sweeps: Sequence[StoredSweep], place: Mapping[str, int], cases: Mapping[str, int]
) -> dict[str, Any]:
    """`place` has the revisions, oldest first, and `cases` those that have a history."""
    row = in_a_row(sweeps, list(place))
    ends = [[place[commit] for commit in sweep.commits] for sweep in row]
    findings = followed([sweep.cases for sweep in row])
    uses = {name: shares for sweep in row for name, shares in sweep.uses.items() if name in cases}
    return {
        "sweeps": [
            {
                "before": before,
                "after": after,
                "verdicts": Counter(case.verdict for case in sweep.cases),
                "failed": [[c.name, c.reason] for c in sweep.cases if c.verdict == "failed"],
            }
            for sweep, (before, after) in zip(row, ends, strict=True)
        ],
        "findings": [_finding(one, ends) for one in findings],
        "uses": {cases[name]: shares for name, shares in uses.items()},
    }


def _finding(finding: Finding, ends: Sequence[Sequence[int]]) -> dict[str, Any]:
    def by_revision(sizes: Mapping[int, float]) -> list[tuple[int, float]]:
        return [(ends[step][1], round(size, 3)) for step, size in sizes.items()]

    undone_at = finding.undone_at()
    return {
        "cause": finding.cause,
        "before": ends[finding.step][0],
        "after": ends[finding.step][1],
        "size": round(math.log(finding.cases[0].ratio or 1), 3),
        "least": round(math.log1p(finding.cases[0].threshold), 3),
        "undoneAt": None if undone_at is None else ends[undone_at][1],
        "types": sorted(finding.values("dtype")),
        "operators": finding.operators,
        "cases": [
            [one.name, one.before, one.ratio, one.low, one.high, *map(by_revision, sizes)]
            for one, *sizes in zip(finding.cases, finding.left, finding.undoes, strict=True)
        ],
    }
