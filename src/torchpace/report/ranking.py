"""A ranking as a table for each case: in the terminal, in Markdown and in a notebook."""

import html
import io
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from .._util.text import plural
from ..protocol.metrics import MEMORY, TIME
from ..stats.standings import Ranking, Variant
from . import console, markdown, wording
from .digits import duration, percent, quantity, ratio_of, values_of


@dataclass(frozen=True)
class Table:
    title: str
    head: list[str]
    rows: list[list[str]]
    """The variant ends each, as it may be a long command."""
    remarks: list[str]


def print_ranking(ranking: Ranking, out: Console = console.out) -> None:
    for table in _tables(ranking):
        out.print(Text(f"\n{table.title}\n", style="bold"))
        widths = [max(map(len, column)) for column in zip(table.head, *table.rows, strict=True)]
        for row in [table.head, *table.rows] if table.rows else ():
            line = "  ".join([*map(str.rjust, row[:-1], widths), row[-1]])
            out.print(Text(line, style="dim" if row is table.head else ""))
        for line in [""] * bool(table.rows and table.remarks) + table.remarks:
            out.print(line)
    out.print(f"\n{_footer(ranking)}", style="dim")


def ranking_as_text(ranking: Ranking) -> str:
    print_ranking(ranking, console.plain_console(text := io.StringIO()))
    return text.getvalue().strip()


def ranking_as_markdown(ranking: Ranking) -> str:
    parts = []
    for table in _tables(ranking):
        lines = [f"| {' | '.join(map(markdown.escape, r))} |" for r in (table.head, *table.rows)]
        lines.insert(1, "|--:" * (len(table.head) - 1) + "|---|")
        parts += [f"### {markdown.escape(table.title)}", "\n".join(lines) * bool(table.rows)]
        parts.append("\n".join(f"- {markdown.escape(line)}" for line in table.remarks))
    return "\n\n".join(filter(None, [*parts, markdown.escape(_footer(ranking))])) + "\n"


def ranking_as_html(ranking: Ranking) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    parts = []
    for table in _tables(ranking):
        body = "".join([row(table.head, "th"), *(row(cells, "td") for cells in table.rows)])
        parts += [f"<p><b>{html.escape(table.title)}</b></p><table>{body}</table>"]
        parts += [f"<p>{html.escape(line)}</p>" for line in table.remarks]
    parts.append(f"<p>{html.escape(_footer(ranking))}</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tables(ranking: Ranking) -> Iterator[Table]:
    groups: dict[str, list[Variant]] = {}
    for variant in ranking.cases:
        groups.setdefault(variant.group, []).append(variant)
    for name, variants in groups.items():
        placed = [one for one in variants if one.place]
        rows = [_cells(one, placed) for one in placed]
        head = [key for key in rows[0] if any(row[key] for row in rows)] if rows else ["variant"]
        best = " and ".join(one.variant for one in placed if one.place == 1)
        shared = sum(one.place == 1 for one in placed) > 1
        outcome = f"{best} share the first place" if shared else f"{best} is first"
        title = f"{name}: {outcome if placed else 'no variant ran'}"
        yield Table(title, head, [[row[key] for key in head] for row in rows], _remarks(variants))


def _cells(one: Variant, placed: list[Variant]) -> dict[str, str]:
    baseline = next(other for other in placed if other.variant == one.baseline)
    is_baseline = one is baseline
    # One that left the rotation early has seen the baseline at another speed of the machine.
    on_one_scale = one.model_copy(update=baseline.model_dump(include={"before", "mean_before"}))
    is_shared = sum(other.place == one.place for other in placed) > 1
    each = "a sample" if one.per_sample else "time" if one.metric.kind == "time" else "value"
    calls, distance = one.break_even_calls, one.output_distance
    ratio, first = (
        ("ratio", "first step") if one.commands else (f"against {one.baseline}", "first call")
    )
    rough_calls = calls and int(float(f"{calls:.2g}"))  # it rests on one first call
    return {
        "place": f"{'=' * is_shared}{one.place}",
        each: values_of(on_one_scale)[1],
        ratio: "" if is_baseline else ratio_of(one),
        "verdict": "baseline" if is_baseline else one.verdict,
        "peak memory": "" if one.peak_memory is None else quantity(one.peak_memory, MEMORY),
        first: "" if one.first_call is None else quantity(one.first_call, TIME, 2),
        "pays off after": plural(rough_calls, "call") if rough_calls else "",
        "output off by": "" if distance is None else f"{distance:.1g}",
        "variant": one.variant,
    }


def _remarks(variants: list[Variant]) -> list[str]:
    """Variants of which the same is to be said share a line."""
    said: dict[str, list[str]] = {}
    for one in variants:
        texts = [*one.notes, *["the output differs"] * one.output_differs]
        if not one.place:
            texts.append(f"{one.verdict}: {one.reason}")
        elif one.tie == "unsure":
            leader = next(other.variant for other in variants if other.place == one.place)
            texts.append(f"not told apart from {leader}, and not known to be the same")
        elif one.verdict == "unsure" and one.budget_needed:
            texts.append(f"--budget {duration(one.budget_needed)} should settle its verdict")
        for text in texts:
            said.setdefault(text, []).append(one.variant)
    return [f"{', '.join(names)}: {text}" for text, names in said.items()]


def _footer(ranking: Ranking) -> str:
    threshold = " to ".join(map(percent, sorted({case.threshold for case in ranking.cases})))
    return " ".join(filter(None, [wording.allocator_line(ranking), f"Threshold {threshold}."]))
