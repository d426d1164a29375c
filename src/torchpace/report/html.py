"""A comparison as a piece of HTML, for notebooks. It takes the page's fonts and colours."""

from html import escape

from ..stats.comparison import Comparison, Report
from . import wording
from .digits import ratio_of, values_of

HEADINGS = ["verdict", "case", "before", "after", "ratio (interval)", "remarks"]
COLOURS = {"slower": "#d73a49", "failed": "#d73a49", "faster": "#22863a", "unsure": "#b08800"}


def to_html(report: Report, headline: bool = True) -> str:
    cases = wording.in_order(report)
    head = "".join(f'<th style="text-align:left">{heading}</th>' for heading in HEADINGS)
    rows = "".join(f"<tr>{''.join(_cells(case))}</tr>" for case in cases)
    lines = [*wording.check_lines(report), *wording.skip_lines(report)]
    lines += [wording.package_changes(report), wording.footer(report)]
    return (
        # Without these classes, Jupyter reads text between dollar signs as a formula.
        '<div class="tex2jax_ignore mathjax_ignore">'
        + f"<p><b>{escape(wording.headline(report))}</b></p>" * headline
        + "".join(f"<p>{escape(line)}</p>" for line in wording.first_lines(report))
        + (f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>" if cases else "")
        + f"<p>{'<br>'.join(map(escape, filter(None, lines)))}</p></div>"
    )


def _cells(case: Comparison) -> list[str]:
    verdict = f'<b style="color:{COLOURS.get(case.verdict, "inherit")}">{case.verdict}</b>'
    numbers = map(escape, [*values_of(case), ratio_of(case)])
    remarks = "<br>".join(map(escape, [*wording.remarks(case), *case.notes]))
    cells = [verdict, f"<code>{escape(case.name)}</code>", *numbers, remarks]
    return [f'<td style="text-align:left">{cell}</td>' for cell in cells]
