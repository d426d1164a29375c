"""A comparison as a table in the terminal."""

import io
from collections.abc import Collection

from rich.console import Console
from rich.text import Text

from ..stats.comparison import Report
from ..stats.verdicts import Verdict
from . import console, wording
from .digits import ratio_of, values_of

STYLES = {"slower": "bold red", "failed": "bold red", "faster": "green", "unsure": "yellow"}
HEADINGS = ["verdict", "before", "after", "ratio (interval)", "calls"]


def to_text(report: Report) -> str:
    text = io.StringIO()
    print_report(report, out=console.plain_console(text))
    return text.getvalue().strip()


def print_report(
    report: Report, only: Collection[Verdict] | None = None, out: Console = console.out
) -> None:
    """A case's name ends its line and is never cut, so that it can be pasted into -b."""
    out.print(Text(f"\n{wording.headline(report)}", style="bold"))
    for text in wording.first_lines(report):
        out.print(text, style="yellow")
    cases = [case for case in wording.in_order(report) if only is None or case.verdict in only]
    rows = [
        [case.verdict, *values_of(case), ratio_of(case), wording.calls_of(case)] for case in cases
    ]
    widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
    columns = len(HEADINGS) - all(case.commands for case in cases)  # a command makes no calls

    def line(cells: list[str], name: str) -> str:
        aligned = (f"{c:{side}{w}}" for c, side, w in zip(cells, "<>><>", widths, strict=True))
        return "  ".join([*list(aligned)[:columns], name])

    if cases:
        out.print(Text(f"\n{line(HEADINGS, 'case')}", style="dim"))
    notes = wording.numbered_notes(cases)
    indent = " " * (widths[0] + 2)
    for case, cells in zip(cases, rows, strict=True):
        marks = "".join(f" [{notes[note]}]" for note in case.notes)
        out.print(Text(line(cells, case.name + marks), style=STYLES.get(case.verdict, "")))
        for remark in wording.remarks(case):
            out.print(f"{indent}{remark}")
    if cases:
        out.print()
    for note, number in notes.items():
        out.print(f"[{number}] {note}", style="dim")
    if only is None:
        for text in (*wording.check_lines(report), *wording.skip_lines(report)):
            out.print(text, style="dim")
    for text in filter(None, [wording.package_changes(report), wording.allocator_line(report)]):
        out.print(text, style="dim")
    out.print(wording.footer(report))
