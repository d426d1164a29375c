"""A document as Markdown, fit for a comment on a pull request."""

import re
from collections.abc import Iterator, Sequence

from .._util.text import plural
from .document import Block, Breakdown, Document, Items, Lines, Row, Table, depths

MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of over 65,536."""
MAX_ITEMS = 20
"""Of a list of warnings or asides. A plain list is a result, and is whole."""


def to_markdown(document: Document) -> str:
    blocks = [block for section in document.sections for block in section.blocks]
    most_rows = max((len(block.rows) for block in blocks if isinstance(block, Table)), default=0)
    while len(text := _document(document, most_rows)) > MAX_CHARACTERS and most_rows:
        most_rows = most_rows * 9 // 10
    return text


def _document(document: Document, most_rows: int) -> str:
    paragraphs = []
    for section in document.sections:
        if section.heading:
            paragraphs.append(f"### {escape(section.heading)}")
        for block in section.blocks:
            paragraphs += _paragraphs(block, most_rows)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _paragraphs(block: Block, most_rows: int) -> Iterator[str]:
    match block:
        case Lines(texts):
            yield from map(escape, texts)
        case Items(texts, style):
            if style != "plain" and len(texts) > MAX_ITEMS:
                texts = [*texts[:MAX_ITEMS], f"and {len(texts) - MAX_ITEMS} more"]
            yield _list(texts)
        case Table():
            yield from _folded_table(block, most_rows)
        case Breakdown(parts):
            items = []
            for part in parts:
                share = f" ({part.share})" if part.share else ""
                items += [f"{part.amount}{share} {part.text}", *(f"  {d}" for d in part.details)]
            yield _list(items)


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"{'  ' * depth}- {escape(item)}" for depth, item in depths(items))


def _folded_table(table: Table, most_rows: int) -> Iterator[str]:
    shown = table.rows[:most_rows]
    if changed := [row for row in shown if not row.is_unchanged]:
        yield _table(table, changed)
    if same := [row for row in shown if row.is_unchanged]:
        summary = f"{plural(len(same), table.subject)} within the threshold"
        yield f"<details><summary>{summary}</summary>\n\n{_table(table, same)}\n\n</details>"
    if left_out := len(table.rows) - len(shown):
        yield f"{plural(left_out, f'more {table.subject}')} did not fit; the JSON has all."


def _table(table: Table, rows: Sequence[Row]) -> str:
    titles = [escape(column.title) for column in table.columns]
    rules = ["--:" if column.align == ">" else "---" for column in table.columns]
    has_remarks = table.has_remarks

    def line(cells: Sequence[str], name: str, remarks: str, space: str = " ") -> str:
        cells = [cells[0], name, *cells[1:], *([remarks] if has_remarks else [])]
        return f"|{'|'.join(f'{space}{cell}{space}' for cell in cells)}|"

    lines = [line(titles, table.subject, "remarks"), line(rules, "---", "---", space="")]
    for row in rows:
        cells = list(map(escape, row.cells))
        if row.verdict in ("slower", "failed"):
            cells[0] = f"**{cells[0]}**"
        lines.append(line(cells, code(row.name), "<br>".join(map(escape, row.all_remarks))))
    return "\n".join(lines)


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
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"
