"""What the page is told about the sweeps of one machine."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..analysis.comparison import Comparison
from ..analysis.findings import followed
from ..store.sweeps import StoredSweep, in_a_row


def sweep_data(
    sweeps: Sequence[StoredSweep], place: Mapping[str, int], cases: Mapping[str, int]
) -> dict[str, Any]:
    """`place` has the revisions, oldest first, and `cases` those that have a history."""
    row = in_a_row(sweeps, list(place))
    ends = [[place[commit] for commit in sweep.commits] for sweep in row]
    findings = followed([sweep.cases for sweep in row])
    numbers = {id(finding): number for number, finding in enumerate(findings)}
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
        "findings": [
            {
                "cause": one.cause,
                "before": ends[one.step][0],
                "after": ends[one.step][1],
                "size": round(math.log(one.cases[0].ratio or 1), 4),
                "undoneAt": None if one.undone_at is None else ends[one.undone_at][1],
                "undoes": [numbers[id(other)] for other in one.undoes],
                "types": sorted(one.values("dtype")),
                "operators": one.operators,
                "cases": list(map(_case, one.cases)),
            }
            for one in findings
        ],
        "uses": {cases[name]: shares for name, shares in uses.items()},
    }


def _case(case: Comparison) -> list[Any]:
    return [case.name, case.before, case.ratio, case.low, case.high]
