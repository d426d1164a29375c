"""A report as one page that needs no script and no network, to attach to a pull request."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from ..protocol.metrics import TIME
from ..stats.bisection import BisectReport
from ..stats.comparison import Comparison, Report
from ..stats.standings import Ranking
from . import flame_graph, wording
from .bisect import culprit_paragraphs
from .digits import quantity, ratio_of
from .html import to_html
from .ranking import ranking_as_html

MOST_CHARTS = 60
LEAST_SPAN = 0.1
"""Of the values' size, or noise would fill a chart."""
STYLE = """
:root { color-scheme: light dark; --rule: light-dark(#dcdee2, #353a44);
  --dim: light-dark(#59606b, #a0a7b2); --worse: light-dark(#b4380b, #ff9d6e);
  --better: light-dark(#0b6a8f, #6fcbef) }
body { max-width: 72rem; margin: 0 auto; padding: 1rem; font: 15px/1.45 system-ui, sans-serif }
h1, h2, code, th, li { overflow-wrap: anywhere } h1 { font-size: 1.5rem }
h2 { margin: 2rem 0 0; font-size: 1rem } h3 { margin: 1.2rem 0 .4rem; font-size: .9rem }
small, .hint { color: var(--dim); font-size: .85rem; font-weight: normal } small { display: block }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: left }
.summary { overflow-x: auto } .summary code { display: block; min-width: 16rem }
.summary th, .summary td:not(:last-child, :has(code)) { white-space: nowrap }
.chart { width: 100%; table-layout: fixed } .chart th { width: 32%; font-weight: 500 }
.chart td:last-child { width: 4.5rem; text-align: right; white-space: nowrap }
.chart svg { display: block; width: 100%; height: 22px; overflow: visible }
circle { fill: var(--better); opacity: .55 } line { stroke: currentColor; stroke-width: 2 }
.more { fill: var(--worse) } .less { fill: var(--better) }
.axis { display: flex; justify-content: space-between }
"""
DOTS = "Each dot is one process, and the line is their mean."


def report_page(report: Report, found: BisectReport | None = None) -> str:
    paragraphs = (
        f"<h2>{escape(heading)}</h2><ul>{''.join(f'<li>{escape(one)}</li>' for one in lines)}</ul>"
        for heading, *lines in (culprit_paragraphs(found) if found else ())
    )
    cases = [case for case in wording.in_order(report) if case.samples]
    parts = [f'<div class="summary">{to_html(report, headline=False)}</div>', *paragraphs]
    parts += [part for case in cases[:MOST_CHARTS] for part in _section(report, case)]
    if len(cases) > MOST_CHARTS:
        parts.append(
            f"<p>Only the first {MOST_CHARTS} have charts. <code>--json</code> has all.</p>"
        )
    return _page(wording.headline(report), parts)


def ranking_page(ranking: Ranking) -> str:
    parts = [f'<div class="summary">{ranking_as_html(ranking)}</div>']
    for group in dict.fromkeys(case.group for case in ranking.cases):
        own = [
            (case, case.samples[1])
            for case in ranking.cases
            if case.group == group and case.samples
        ]
        if own:
            rows = [(case.variant, values) for case, values in own]
            parts += [f"<h2>{escape(group)}</h2>", _distributions(own[0][0], rows)]
    return _page("Variants, best first", parts)


def _page(title: str, parts: Sequence[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}{flame_graph.FRAME_STYLE}</style>"
        f"<h1>{escape(title)}</h1>{''.join(parts)}"
        '<p class="hint">Made with torchpace.</p></html>\n'
    )


def _section(report: Report, case: Comparison) -> Iterator[str]:
    assert case.samples
    outcome = ", ".join(filter(None, [case.verdict, ratio_of(case), case.cause]))
    yield f"<h2>{escape(case.name)}</h2><p>{escape(outcome)}</p>"
    labels = report.before.label, report.after.label
    yield _distributions(case, list(zip(labels, case.samples, strict=True)))
    if case.delta_seconds:
        rest = case.delta_seconds - sum(one.delta_seconds for one in case.operators)
        rows = [(one.name, str(one.change), one.delta_seconds) for one in case.operators]
        rows.append(
            ("outside operators", "such as Python", outside := case.outside_operators_seconds or 0)
        )
        yield _bars("By operator", [*rows, ("the rest", "small changes and noise", rest - outside)])
    if case.kernels:
        yield _bars(
            "By GPU kernel", [(one.name, one.change, one.delta_seconds) for one in case.kernels]
        )
    if case.functions:
        yield _bars(
            "By Python function", [(one.text, "", one.delta_seconds) for one in case.functions]
        )
    if case.stacks:
        yield f'<h3>Flame graphs</h3><p class="hint">{flame_graph.LEGEND}</p>'
        yield from flame_graph.graphs(report, case)


def _distributions(case: Comparison, rows: Sequence[tuple[str, Sequence[float]]]) -> str:
    every = [value for _, values in rows for value in values]
    low, high = min(every), max(every)
    pad = max(0.0, (LEAST_SPAN * max(abs(low), abs(high)) or 1) - (high - low)) / 2
    low, high = max(low - pad, 0 if low >= 0 else -math.inf), high + pad

    def x(value: float) -> str:
        return f"{100 * (value - low) / (high - low):.1f}%"

    lines = []
    for label, values in rows:
        mean = sum(values) / len(values)
        shapes = "".join(f'<circle cx="{x(value)}" cy="11" r="4"/>' for value in values)
        shapes += f'<line x1="{x(mean)}" x2="{x(mean)}" y1="1" y2="21"/>'
        lines.append(_row(escape(label), shapes, quantity(mean, case.metric)))
    ends = "".join(f"<span>{escape(quantity(end, case.metric))}</span>" for end in (low, high))
    axis = f'<tr><th class="hint">{DOTS}</th><td><div class="axis hint">{ends}</div><td></tr>'
    return f'<table class="chart distribution">{"".join(lines)}{axis}</table>'


def _bars(title: str, rows: Sequence[tuple[str, str, float]]) -> str:
    low, high = min(0, *(row[2] for row in rows)), max(0, *(row[2] for row in rows))
    lines = []
    for name, remark, seconds in rows:
        start, width = (
            100 * one / (high - low or 1) for one in (min(0, seconds) - low, abs(seconds))
        )
        way = "more" if seconds > 0 else "less"
        bar = f'<rect class="{way}" x="{start:.1f}%" width="{width:.1f}%" y="4" height="14"/>'
        amount = "+" * (seconds > 0) + quantity(seconds, TIME, 2)
        lines.append(_row(f"{escape(name)}<small>{escape(remark)}</small>", bar, amount))
    return f'<h3>{title}</h3><table class="chart bars">{"".join(lines)}</table>'


def _row(heading: str, shapes: str, number: str) -> str:
    picture = f'<svg aria-hidden="true">{shapes}</svg>'
    return f'<tr><th scope="row">{heading}</th><td>{picture}</td><td>{escape(number)}</td></tr>'
