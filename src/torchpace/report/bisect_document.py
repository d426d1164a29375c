"""The document of `bisect`: the two ends, and then the culprits."""

import math
import re
from collections.abc import Iterator

from .._util.text import first_of, plural
from ..stats.bisection import BisectReport, Culprit, counted_once
from ..stats.comparison import CHANGED, Comparison, Report
from . import wording
from .compare_document import chart_sections, verdict_section
from .digits import percent, ratio_of
from .document import Blank, Document, Items, Lines, Section

MAX_SUSPECTS = 8


def bisect_document(found: BisectReport) -> Document:
    ends = Report(before=found.before, after=found.after, cases=found.cases, notes=found.notes)
    stepped_around = Section(blocks=[Lines(list(_stepped_around(found)), "dim")])
    sections = [verdict_section(ends), *_culprit_sections(found), stepped_around]
    return Document(wording.headline(ends), sections, chart_sections(ends))


def _culprit_sections(report: BisectReport) -> Iterator[Section]:
    ends = f"{report.before.label} and {report.after.label}"
    for case in report.cases:
        culprits = [culprit for culprit in report.culprits if culprit.case == case.name]
        if culprits:
            lines = [line for culprit in culprits for line in _lines(culprit, report)]
            lines += _remainder(case, culprits)
            word = "at" if culprits[0].commit else "with"
            yield Section(f"{case.name} changed {word}:", [Items([f"  {line}" for line in lines])])
        elif (case.check and not all(other.check for other in report.cases)) or (
            case.commands and (report.culprits or not case.metric.in_mean)
        ):
            continue
        elif case.verdict == "same":
            within = f"within {percent(case.threshold)} between {ends}"
            yield _sentence(f"{case.name} stays {within}, so there is no culprit.")
        elif case.verdict == "unsure":
            yield _sentence(f"{case.name} may not differ between {ends}, so no culprit was sought.")


def _sentence(text: str) -> Section:
    return Section(blocks=[Blank(), Lines([text])])


def _stepped_around(report: BisectReport) -> Iterator[str]:
    for name, reason in report.broken.items():
        short = name[:8] if re.fullmatch("[0-9a-f]{40,}", name) else name[:100]
        yield f"Stepped around {short}: {reason}"


def _remainder(case: Comparison, culprits: list[Culprit]) -> Iterator[str]:
    counted = counted_once(culprits)
    together = math.prod(culprit.ratio or 0 for culprit in counted)
    if together and case.low and case.high:
        slack = 1 + case.threshold
        low, high = (math.prod(getattr(c, end) for c in counted) for end in ("low", "high"))
        if high * slack < case.low or low > case.high * slack:
            yield (
                f"Together {together:.3g}, of {case.ratio:.3g} between the ends. "
                "The rest came in steps too small to follow."
            )


def _lines(culprit: Culprit, report: BisectReport) -> Iterator[str]:
    if culprit.commit:
        yield from _commit(culprit, culprit.commit, report)
    else:
        yield from _package(culprit)
    if culprit.suspects:
        size = culprit.verdict if culprit.verdict in CHANGED else "a small step"
        yield f"  {size}: {ratio_of(culprit) or 'from or to zero,'} against {culprit.good.label}"
    if culprit.upstream:
        yield f"  {culprit.upstream}"
    for package in culprit.packages:
        yield from (f"  {line}" for line in _lines(package, report))
    if culprit.not_a_package:
        how = "bring less than half of it" if culprit.packages else "don't bring it"
        yield f"  The packages alone {how}. What else differs: {culprit.not_a_package}."


def _commit(culprit: Culprit, commit: str, report: BisectReport) -> Iterator[str]:
    short = commit[:8]
    if len(culprit.suspects) > 1:
        count = plural(len(culprit.suspects), "commit")
        why = "none of which stands out" if report.finished else "not searched yet"
        if all(commit in report.broken for commit in culprit.suspects[:-1]):
            why = "only the last of which gives a number"
        yield f"{culprit.good.label}..{culprit.tag or short}: {count}, {why}"
        if len(culprit.suspects) <= MAX_SUSPECTS:
            yield f"  {' '.join(commit[:8] for commit in culprit.suspects)}"
    else:
        yield f"{short}{f' ({culprit.tag})' if culprit.tag else ''} {culprit.subject}"


def _package(culprit: Culprit) -> Iterator[str]:
    yield culprit.subject + (
        f", only together with {_some(culprit.only_with)}" if culprit.only_with else ""
    )
    if culprit.moved_with:
        yield f"  moved with {_some(culprit.moved_with)}, which must match it"
    if len(culprit.suspects) > 1:
        yield f"  not told apart: {_some(culprit.suspects)}"


def _some(names: list[str]) -> str:
    return first_of(names, MAX_SUSPECTS)
