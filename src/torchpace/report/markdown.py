"""A comparison as Markdown, fit for a comment on a pull request."""

import re

from .._util.text import plural
from ..stats.comparison import Comparison, Report
from . import wording
from .digits import ratio_of, values_of

MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of over 65,536."""
MAX_LINES = 20
HEAD = "| verdict | case | before | after | ratio (interval) | remarks |\n|---|---|--:|--:|---|---|"


def to_markdown(report: Report) -> str:
    cases = wording.in_order(report)
    shown = len(cases)
    while len(text := _document(report, cases, shown)) > MAX_CHARACTERS and shown:
        shown = shown * 9 // 10
    return text


def _document(report: Report, cases: list[Comparison], shown: int) -> str:
    changed = [case for case in cases[:shown] if case.verdict != "same" or case.output_differs]
    same = cases[len(changed) : shown]
    parts = [f"### {escape(wording.headline(report))}"]
    if lost := wording.first_lines(report):
        parts.append(_list(lost))
    if changed:
        parts.append(_table(changed))
    if same:
        summary = f"{plural(len(same), 'case')} within the threshold"
        parts.append(f"<details><summary>{summary}</summary>\n\n{_table(same)}\n\n</details>")
    if shown < len(cases):
        parts.append(f"{plural(len(cases) - shown, 'more case')} did not fit; the JSON has all.")
    parts += map(escape, wording.check_lines(report))
    if skips := wording.skip_lines(report):
        parts.append(_list(skips))
    parts += map(
        escape, filter(None, [wording.package_changes(report), wording.allocator_line(report)])
    )
    return "\n\n".join([*parts, escape(wording.footer(report))]) + "\n"


def _list(lines: list[str]) -> str:
    more = [f"and {len(lines) - MAX_LINES} more"] * (len(lines) > MAX_LINES)
    return "\n".join(f"- {escape(line)}" for line in [*lines[:MAX_LINES], *more])


def _table(cases: list[Comparison]) -> str:
    rows = [HEAD]
    for case in cases:
        verdict = f"**{case.verdict}**" if case.verdict in ("slower", "failed") else case.verdict
        seen = [f"in {plural(case.calls, 'call')}"] if case.verdict == "same" and case.calls else []
        remarks = "<br>".join(map(escape, [*seen, *wording.remarks(case), *case.notes]))
        cells = [verdict, code(case.name), *values_of(case), ratio_of(case), remarks]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def escape(text: str) -> str:
    """Text that stays text: no markup, no HTML, no link and no mention."""
    text = re.sub(r"([\\`*_\[\]|~$#!])", r"\\\1", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\N{WORD JOINER}", text)


def code(text: str) -> str:
    """A code span that is safe in a table's cell."""
    if "|" in text or "<" in text:  # renderers disagree on these within a span
        return escape(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"
