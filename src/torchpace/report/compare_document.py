"""The documents of `compare` and `explain`."""

from collections.abc import Collection, Iterator

from ..causes.operators import Operator, Site
from ..protocol.metrics import MEMORY, PLAIN, TIME
from ..stats.comparison import Comparison, Report
from ..stats.verdicts import Verdict
from . import wording
from .digits import ends_of, quantity, ratio_of, signed, values_of
from .document import (
    Blank,
    Block,
    Breakdown,
    Column,
    Distribution,
    Document,
    Items,
    Lines,
    Part,
    Profiles,
    Row,
    Section,
    SideValues,
    Table,
)

COLUMNS = Column("verdict", "<"), Column("before"), Column("after"), Column("ratio (interval)", "<")
MOST_CHARTS = 60
MAX_ENVIRONMENT_LINES = 12
MAX_VALUE_LENGTH = 60
REST = "the rest: small changes, noise, and what profiling adds to the lines above"


def compare_document(report: Report) -> Document:
    return Document(wording.headline(report), [verdict_section(report)], chart_sections(report))


def explain_document(report: Report) -> Document:
    explained = [_case_section(report, case) for case in report.cases if case.cause]
    charts = chart_sections(report, without={section.heading for section in explained})
    return Document(wording.headline(report), [verdict_section(report), *explained], charts)


def flame_graph_document(report: Report) -> Document:
    sections = [
        Section(case.name, caption=f"{_caption(case)}: {case.cause or ''}", profiles=profiles)
        for case in report.cases
        if (profiles := _profiles(report, case))
    ]
    return Document(f"{report.after.label} against {report.before.label}", sections)


def verdict_section(report: Report, only: Collection[Verdict] | None = None) -> Section:
    cases = [case for case in wording.in_order(report) if only is None or case.verdict in only]
    counts_calls = not all(case.commands for case in cases)  # a command makes no calls
    firsts = {case.commands or case.name: case for case in reversed(cases) if case.output_differs}
    rows = [_row(case, firsts.get(case.commands or case.name) is case) for case in cases]
    blocks: list[Block] = [
        Items(wording.first_lines(report), "warning"),
        Table("case", COLUMNS, rows, counts_calls),
    ]
    if only is None:
        blocks.append(Items(wording.unchanged_lines(report), "dim"))
        blocks.append(Lines(wording.check_lines(report), "dim"))
        blocks.append(Items(wording.skip_lines(report), "dim"))
    conditions = filter(None, [wording.package_changes(report), wording.allocator_line(report)])
    blocks += [Lines(list(conditions), "dim"), Lines([wording.footer(report)])]
    return Section(wording.headline(report), blocks)


def chart_sections(report: Report, without: Collection[str] = ()) -> list[Section]:
    cases = [case for case in wording.in_order(report) if case.samples and case.name not in without]
    sections = [_case_section(report, case) for case in cases[:MOST_CHARTS]]
    if len(cases) > MOST_CHARTS:
        rest = Lines([f"Only the first {MOST_CHARTS} have charts. --json has all."])
        sections.append(Section(blocks=[rest]))
    return sections


def _row(case: Comparison, says_difference: bool) -> Row:
    """The cases of a command share its output, and the first says what differs."""
    return Row(
        name=case.name,
        cells=[case.verdict, *values_of(case), ratio_of(case)],
        verdict=case.verdict,
        calls=case.calls,
        remarks=wording.remarks(case, says_difference),
        notes=case.notes,
        is_unchanged=case.verdict == "same" and not says_difference,
    )


def _case_section(report: Report, case: Comparison) -> Section:
    labels, values = (
        (report.before.label, report.after.label),
        [one or 0.0 for one in ends_of(case)],
    )
    sides = list(map(SideValues, labels, case.samples or (), values, values_of(case)))
    return Section(
        heading=case.name,
        blocks=[*_breakdowns(case), *_other_changes(case)] if case.cause else [],
        caption=_caption(case),
        distribution=Distribution(case.metric, sides) if sides else None,
        profiles=_profiles(report, case),
    )


def _caption(case: Comparison) -> str:
    return ", ".join(filter(None, [case.verdict, ratio_of(case)]))


def _profiles(report: Report, case: Comparison) -> Profiles | None:
    return case.stacks and Profiles((report.before.label, report.after.label), case.stacks)


def _breakdowns(case: Comparison) -> Iterator[Block]:
    if case.contributors:
        changes = [(one.text, one.after - one.before) for one in case.contributors]
        parts = [Part(text, change, signed(change, case.metric)) for text, change in changes]
        yield Breakdown(parts, amount_width=14)
    elif whole := case.delta_seconds:
        outside = case.outside_operators_seconds or 0.0
        rest = whole - outside - sum(operator.delta_seconds for operator in case.operators)
        parts = list(map(_operator_part, case.operators))
        parts.append(_time_part("outside operators, such as Python", outside, outside / whole))
        parts.append(_time_part(REST, rest, rest / whole))
        each = "step" if case.step else "call"
        yield from (Lines([f"  {signed(whole, TIME, 2)} a {each}, of which:"]), Blank())
        yield Breakdown(parts)
    else:
        yield Lines([f"  {case.cause}"])
    if case.functions:
        yield from (Blank(), Lines(["  By Python function:"]))
        yield Breakdown([_time_part(one.text, one.delta_seconds) for one in case.functions])
    if case.kernels:
        yield from (Blank(), Lines(["  The same by GPU kernel:"]))
        yield Breakdown(list(map(_operator_part, case.kernels)))


def _other_changes(case: Comparison) -> Iterator[Block]:
    lines = [
        f"{name}: {' to '.join(quantity(v, MEMORY if 'memory' in name else PLAIN) for v in values)}"
        for name, values in case.counts.items()
        if "memory" not in name or len({quantity(v, MEMORY) for v in values}) > 1
    ]
    lines += [f"{n}: {' to '.join(map(_short, values))}" for n, values in case.environment.items()]
    if (more := len(lines) - MAX_ENVIRONMENT_LINES) > 0:
        lines[MAX_ENVIRONMENT_LINES:] = [f"and {more} more, which --json has"]
    if lines:
        yield from (Blank(), Lines(["  Also changed:"]), Items([f"    {line}" for line in lines]))
    if found := case.reproduction:
        outcome = f"reproduces the change (ratio {found.ratio:.3g})" if found.reproduces else ""
        outcome = outcome or f"did not reproduce the change: {found.reason}"
        yield from (Blank(), Lines([f"  A script of {found.operator} alone {outcome}."]))


def _time_part(
    text: str, seconds: float, share: float | None = None, details: Collection[str] = ()
) -> Part:
    percent = "" if share is None else f"{round(100 * share)}%"
    return Part(text, seconds, signed(seconds, TIME, 2), percent, list(details))


def _operator_part(operator: Operator) -> Part:
    counts = dict.fromkeys(f"{n:g}" for n in (operator.calls_before, operator.calls_after))
    text = f"{operator.name}: {operator.change}; calls: {' to '.join(counts)}"
    sites = [where for site in operator.sites if (where := _site(site, operator.name))]
    return _time_part(text, operator.delta_seconds, operator.share, sites)


def _site(site: Site, name: str) -> str:
    inputs = " to ".join(dict.fromkeys(filter(None, (site.inputs_before, site.inputs_after))))
    parts = [inputs, f"under {site.caller}" if site.caller != name else ""]
    parts += [site.module and f"in {site.module}", site.line and f"at {site.line}"]
    return " ".join(filter(None, parts))


def _short(value: object) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}..."
