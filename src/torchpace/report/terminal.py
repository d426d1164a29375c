"""The terminal: results go to standard output, progress and errors to standard error."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from .._util.masking import masked
from .document import Blank, Block, Breakdown, Column, Document, Items, Lines, Table

STYLES = {"slower": "bold red", "failed": "bold red", "faster": "green", "unsure": "yellow"}
STYLES["different"] = "bold yellow"
"""By verdict."""
_STYLES = {**STYLES, "heading": "bold", "dim": "dim", "warning": "yellow", "error": "yellow"}

Line = tuple[str, str]
"""A text, and its style or verdict."""
BLANK: Line = ("", "plain")


class _MaskingConsole(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        for text in (one for one in objects if isinstance(one, Text)):
            text.plain = masked(text.plain)
        super().print(*(masked(one) if isinstance(one, str) else one for one in objects), **options)


# Without markup and highlighting, a user's text is shown as it is.
_console = partial(_MaskingConsole, markup=False, highlight=False, emoji=False, soft_wrap=True)
out, err = _console(), _console(stderr=True)


def to_text(document: Document) -> str:
    text = io.StringIO()
    console = _console(file=text, color_system=None, force_jupyter=False)
    print_document(document, console, console)
    return text.getvalue().strip()


def print_document(document: Document, out: Console = out, err: Console = err) -> None:
    lines: list[Line] = []
    for line in _lines(document):
        if line != BLANK or lines[-1:] != [BLANK]:
            lines.append(line)
    for style, run in groupby(lines, key=lambda line: line[1]):  # rich is slow line by line
        joined = Text("\n".join(text for text, _ in run), style=_STYLES.get(style, ""))
        (err if style == "error" else out).print(joined)


def _lines(document: Document) -> Iterator[Line]:
    for section in document.sections:
        if section.heading:
            yield from (BLANK, (section.heading, "heading"))
        for block in section.blocks:
            yield from _block(block)


def _block(block: Block) -> Iterator[Line]:
    match block:
        case Lines(texts, style) | Items(texts, style):
            yield from ((text, style) for text in texts)
        case Blank():
            yield BLANK
        case Table() if block.rows:
            yield from _table(block)
        case Breakdown(parts, width):
            for part in parts:
                share = f" {part.share:>5}" if part.share else ""
                numbers = f"  {part.amount:>{width}}{share}  "
                yield numbers + part.text, "plain"
                yield from ((f"{' ' * len(numbers)}  {detail}", "dim") for detail in part.details)


def _table(table: Table) -> Iterator[Line]:
    """A name ends its line and is never cut, so that it can be pasted into -b."""
    columns, rows = list(table.columns), [list(row.cells) for row in table.rows]
    if table.counts_calls:
        columns.append(Column("calls"))
        for cells, row in zip(rows, table.rows, strict=True):
            cells.append(f"{row.calls:,}" if row.calls else "")
    titles = [column.title for column in columns]
    widths = [max(map(len, cells)) for cells in zip(titles, *rows, strict=True)]
    formats = [f"{column.align}{width}" for column, width in zip(columns, widths, strict=True)]
    notes = list(dict.fromkeys(note for row in table.rows for note in row.notes))

    def aligned(cells: list[str], name: str) -> str:
        return "  ".join([*map(format, cells, formats), name])

    yield from (BLANK, (aligned(titles, table.subject), "dim"))
    for row, cells in zip(table.rows, rows, strict=True):
        marks = "".join(f" [{notes.index(note) + 1}]" for note in row.notes)
        yield aligned(cells, row.name + marks), row.verdict or "plain"
        yield from ((f"{' ' * widths[0]}  {remark}", "plain") for remark in row.remarks)
    yield BLANK
    yield from ((f"[{number}] {note}", "dim") for number, note in enumerate(notes, 1))
