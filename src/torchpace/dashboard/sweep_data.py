"""What the page is told about the sweeps of a branch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..history.side_files import StoredSweep
from ..history.sweep_findings import SweepFinding, followed


def sweep_data(
    row: Sequence[StoredSweep], place: Mapping[str, int], cases: Mapping[str, int]
) -> dict[str, Any]:
    """Of sweeps that follow each other. `cases` are those that have a history."""
    ends = [[place[commit] for commit in sweep.commits] for sweep in row]
    uses = {name: shares for sweep in row for name, shares in sweep.uses.items() if name in cases}
    swept = {case.name: case.screening for sweep in row for case in sweep.cases if case.screening}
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
        "findings": [_finding(one, ends) for one in followed([sweep.cases for sweep in row])],
        "operators": sorted({one.own_operator(name) for name, one in swept.items()}),
        "uses": {cases[name]: shares for name, shares in uses.items()},
    }


def _finding(finding: SweepFinding, ends: Sequence[Sequence[int]]) -> dict[str, Any]:
    def by_revision(sizes: Mapping[int, float]) -> list[tuple[int, float]]:
        return [(ends[step][1], round(size, 3)) for step, size in sizes.items()]

    return {
        "cause": finding.cause,
        "before": ends[finding.step][0],
        "after": ends[finding.step][1],
        "threshold": finding.cases[0].threshold,
        "reverts": None if finding.reverted is None else ends[finding.reverted][1],
        "cases": [
            {
                **one.model_dump(include={"name", "before", "ratio", "low", "high"}),
                "operator": one.screening and one.screening.own_operator(one.name),
                "type": one.screening and one.screening.params.get("dtype"),
                "left": by_revision(finding.left[at]),
                "net": [(ends[step][1], by_revision(n)) for step, n in finding.net(at).items()],
            }
            for at, one in enumerate(finding.cases)
        ],
    }
