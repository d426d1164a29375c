"""Culprits in the terminal."""

import math
from collections.abc import Collection

from rich.text import Text

from .._util.text import plural
from ..analysis.bisect import BisectReport, Culprit
from ..analysis.comparison import Comparison
from .console import out
from .digits import percent, ratio_of

MAX_SUSPECTS = 8


def print_culprits(report: BisectReport) -> None:
    ends = f"{report.before.label} and {report.after.label}"
    for case in report.cases:
        culprits = [culprit for culprit in report.culprits if culprit.case == case.name]
        if culprits:
            out.print(Text(f"\n{case.name} changed at:", style="bold"))
            for culprit in culprits:
                _print_culprit(culprit, report.broken)
            _print_remainder(case, culprits)
        elif (case.check and not all(other.check for other in report.cases)) or (
            case.commands and (report.culprits or not case.metric.in_mean)
        ):
            continue
        elif case.verdict == "same":
            within = f"within {percent(case.threshold)} between {ends}"
            out.print(f"\n{case.name} stays {within}, so there is no culprit.")
        elif case.verdict == "unsure":
            out.print(f"\n{case.name} may not differ between {ends}, so no culprit was sought.")
    for commit, reason in report.broken.items():
        out.print(f"Stepped around {commit[:8]}: {reason}", style="dim")


def _print_remainder(case: Comparison, culprits: list[Culprit]) -> None:
    together = math.prod(culprit.ratio or 0 for culprit in culprits)
    if together and case.low and case.high:
        slack = 1 + case.threshold
        low, high = (math.prod(getattr(c, end) for c in culprits) for end in ("low", "high"))
        if high * slack < case.low or low > case.high * slack:
            out.print(
                f"  Together {together:.3g}, of {case.ratio:.3g} between the ends. "
                "The rest came in steps too small to follow."
            )


def _print_culprit(culprit: Culprit, broken: Collection[str]) -> None:
    short = culprit.commit[:8]
    if len(culprit.suspects) > 1:
        count = plural(len(culprit.suspects), "commit")
        blocked = all(commit in broken for commit in culprit.suspects[:-1])
        why = "only the last of which gives a number" if blocked else "none of which stands out"
        out.print(f"  {culprit.good.label}..{culprit.tag or short}: {count}, {why}")
        if len(culprit.suspects) <= MAX_SUSPECTS:
            out.print(f"    {' '.join(commit[:8] for commit in culprit.suspects)}")
    else:
        out.print(f"  {short}{f' ({culprit.tag})' if culprit.tag else ''} {culprit.subject}")
    size = {"slower": "slower", "faster": "faster"}.get(culprit.verdict, "a small step")
    out.print(f"    {size}: {ratio_of(culprit) or 'from or to zero,'} against {culprit.good.label}")
    if culprit.upstream:
        out.print(f"    {culprit.upstream}")
