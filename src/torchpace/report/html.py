"""A document as HTML: a piece for a notebook, or a page with pictures that needs nothing else."""

import math
import re
from collections.abc import Iterator, Sequence
from html import escape

from . import flame_graph
from .digits import quantity
from .document import (
    Block,
    Breakdown,
    Distribution,
    Document,
    Items,
    Lines,
    Part,
    Row,
    Section,
    Table,
    depths,
)

RED, GREEN = "light-dark(#c62836, #ff8f98)", "light-dark(#1a7331, #6fdd8b)"
AMBER = "light-dark(#7d5f00, #e8c14d)"
COLOURS = {"slower": RED, "failed": RED, "faster": GREEN, "unsure": AMBER, "different": AMBER}
LEAST_SPAN = 0.1
"""Of the values' size, or noise would fill a chart."""
STYLE = """
:root { color-scheme: light dark; --rule: light-dark(#dcdee2, #353a44);
  --dim: light-dark(#59606b, #a0a7b2); --worse: light-dark(#b4380b, #ff9d6e);
  --better: light-dark(#0b6a8f, #6fcbef) }
body { max-width: 72rem; margin: 0 auto; padding: 1rem; font: 15px/1.45 system-ui, sans-serif }
h1, h2, code, p, th, li { overflow-wrap: anywhere } h1 { font-size: 1.5rem }
h2 { margin: 2rem 0 0; font-size: 1rem } h3 { margin: 1.2rem 0 .4rem; font-size: .9rem }
small, .hint { color: var(--dim); font-size: .85rem; font-weight: normal } small { display: block }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: left }
.summary { overflow-x: auto } .summary code { display: block; min-width: 16rem }
.summary th, .summary td:not(:last-child, :has(code)) { white-space: nowrap }
.chart { width: 100%; table-layout: fixed } .chart th { width: 32%; font-weight: 500 }
.chart td:last-child { width: 5rem; text-align: right; white-space: nowrap }
.chart svg { display: block; width: 100%; height: 22px; overflow: visible }
circle { fill: var(--better); opacity: .55 } line { stroke: currentColor; stroke-width: 2 }
.more { fill: var(--worse) } .less { fill: var(--better) }
.axis { display: flex; flex-wrap: wrap; gap: 0 .5rem } .axis :last-child { margin-left: auto }
* { print-color-adjust: exact }
@media (max-width: 45rem) {
  .summary thead { display: none } .summary :is(table, tbody) { display: block }
  .summary tr { display: flex; flex-wrap: wrap; border-bottom: 1px solid var(--rule) }
  .summary td { padding: .1rem .8rem .1rem 0; border: 0 } .summary code { min-width: 0 }
  .summary td:is(:has(code), :last-child) { flex-basis: 100% } .summary td:has(code) { order: -1 }
  .summary td[title]:not(:empty)::before { content: attr(title) " "; color: var(--dim) }
}
"""
DOTS = "Each dot is one process, and the line is the value in the table."


def to_html(document: Document) -> str:
    """For a notebook, whose fonts and colours it takes."""
    parts = []
    for section in document.sections:
        if section.heading:
            parts.append(f"<p><b>{escape(section.heading)}</b></p>")
        parts += map(_block, section.blocks)
    # Without these classes, Jupyter reads text between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def to_page(document: Document) -> str:
    """It has no script and loads nothing, so it can be attached to a pull request."""
    sections = [*document.sections, *document.appendix]
    body = "".join(part for one in sections for part in _page_section(one, document.title))
    title = escape(document.title)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{STYLE}{flame_graph.STYLE}</style>"
        f'<h1>{title}</h1>{body}<p class="hint">Made with torchpace.</p></html>\n'
    )


def _page_section(section: Section, title: str) -> Iterator[str]:
    if section.heading not in ("", title):
        yield f"<h2>{escape(section.heading)}</h2>"
    if section.caption:
        yield f"<p>{_sentence(section.caption)}</p>"
    if section.distribution:
        yield _distribution(section.distribution)
    yield from map(_block, section.blocks)
    if section.profiles:
        yield from flame_graph.graphs(section.profiles)


def _block(block: Block) -> str:
    match block:
        case Lines(texts):
            return "".join(f"<p>{_sentence(text.strip())}</p>" for text in texts)
        case Items(texts) if texts:
            items = (
                f'<li style="margin-left:{2 * n}em">{_sentence(t)}</li>' for n, t in depths(texts)
            )
            return f"<ul>{''.join(items)}</ul>"
        case Table() if block.rows:
            return _table(block)
        case Breakdown(parts) if parts:
            return _bars(parts)
    return ""


def _sentence(text: str) -> str:
    """Our commands become code. Other backticks may be a user's."""
    return re.sub(r"`((?:torchpace |asv |--)[^`]+)`", r"<code>\1</code>", escape(text))


def _table(table: Table) -> str:
    has_remarks = table.has_remarks
    titles = ["", "", *(f' title="{escape(column.title)}"' for column in table.columns[1:]), ""]

    def line(tag: str, cells: Sequence[str], name: str, remarks: str) -> str:
        cells = [cells[0], name, *cells[1:], *([remarks] if has_remarks else [])]
        tagged = (
            f'<{tag}{title} style="text-align:left">{cell}</{tag}>'
            for cell, title in zip(cells, titles, strict=False)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    def line_of(row: Row) -> str:
        cells = list(map(escape, row.cells))
        if row.verdict:
            cells[0] = f'<b style="color:{COLOURS.get(row.verdict, "inherit")}">{cells[0]}</b>'
        remarks = "<br>".join(map(_sentence, row.all_remarks))
        return line("td", cells, f"<code>{escape(row.name)}</code>", remarks)

    head = line("th", [escape(column.title) for column in table.columns], table.subject, "remarks")
    body = "".join(map(line_of, table.rows))
    return f'<div class="summary"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _distribution(distribution: Distribution) -> str:
    metric, sides = distribution.metric, distribution.sides
    every = [value for side in sides for value in (side.value, *side.samples)]
    low, high = min(every), max(every)
    pad = max(0.0, (LEAST_SPAN * max(abs(low), abs(high)) or 1) - (high - low)) / 2
    low, high = max(low - pad, 0 if low >= 0 else -math.inf), high + pad

    def x(value: float) -> str:
        return f"{100 * (value - low) / (high - low):.1f}%"

    lines = []
    for side in sides:
        shapes = "".join(f'<circle cx="{x(value)}" cy="11" r="4"/>' for value in side.samples)
        shapes += f'<line x1="{x(side.value)}" x2="{x(side.value)}" y1="1" y2="21"/>'
        lines.append(_chart_row(side.label, shapes, side.text))
    ends = "".join(f"<span>{escape(quantity(end, metric))}</span>" for end in (low, high))
    axis = f'<tr><th class="hint">{DOTS}</th><td><div class="axis hint">{ends}</div><td></tr>'
    return f'<table class="chart distribution">{"".join(lines)}{axis}</table>'


def _bars(parts: Sequence[Part]) -> str:
    sizes = [0.0, *(part.size for part in parts)]
    low, span = min(sizes), max(sizes) - min(sizes) or 1
    lines = []
    for part in parts:
        start, width = 100 * (min(0, part.size) - low) / span, 100 * abs(part.size) / span
        way = "more" if part.size > 0 else "less"
        bar = f'<rect class="{way}" x="{start:.1f}%" width="{width:.1f}%" y="4" height="14"/>'
        lines.append(_chart_row(part.text, bar, part.amount, part.details, part.share))
    return f'<table class="chart bars">{"".join(lines)}</table>'


def _chart_row(
    label: str, shapes: str, number: str, details: Sequence[str] = (), share: str = ""
) -> str:
    heading = escape(label) + "".join(map(_small, details))
    picture = f'<svg aria-hidden="true">{shapes}</svg>'
    figures = escape(number) + _small(share)
    return f'<tr><th scope="row">{heading}</th><td>{picture}</td><td>{figures}</td></tr>'


def _small(text: str) -> str:
    return f"<small>{escape(text)}</small>" if text else ""
