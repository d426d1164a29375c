"""The table of `asv compare`, in asv's layout, with the ratios and marks of pairs."""

import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

from asv.commands.compare import _is_result_better
from asv.util import human_value
from asv_runner.statistics import get_err
from tabulate import tabulate

from ..history.asv_files import NOT_RUN, Cell
from ..history.stored_comparisons import Row

WORSE, BETTER = ("+", "!"), ("-", "*")
SECTIONS = {
    "Benchmarks that have improved:": BETTER,
    "Benchmarks that have stayed the same:": (" ",),
    "Benchmarks that have got worse:": WORSE,
    "Benchmarks that are not comparable:": ("x",),
}


@dataclass(frozen=True)
class Line:
    row: Row
    mark: str
    ratio: float | None = None
    is_doubtful: bool = False
    """Past the factor, and not sure."""


def line_of(row: Row, factor: float, use_stats: bool) -> Line:
    before, after = (one.cell or NOT_RUN for one in row.sides)
    ratio = after.value / before.value if before.value and after.value is not None else None
    ratio = None if ratio is None or math.isnan(ratio) else ratio
    if not row.is_comparable:
        return Line(row, "x", ratio)
    if (before.value is None) != (after.value is None):
        return Line(row, "!" if after.value is None else "*")
    if not (before.measured and after.measured):
        return Line(row, " ")
    up, down = "-+" if row.case.metric.higher_is_better else "+-"
    if row.paired:
        ratio = row.paired.ratio
        seeming = (
            " " if not ratio else up if ratio > factor else down if ratio * factor < 1 else " "
        )
        sure = {"slower": "+", "faster": "-"}.get(row.paired.verdict, " ")
    else:
        seeming, sure = (
            up * _less(before, after, factor, test)
            or down * _less(after, before, factor, test)
            or " "
            for test in (False, True)
        )
    mark = sure if use_stats or not ratio else seeming
    return Line(row, mark, ratio, mark != seeming and mark == " ")


def _less(one: Cell, other: Cell, factor: float, use_stats: bool) -> bool:
    """By asv's own test."""
    samples = [(cell.stats, cell.samples) for cell in (one, other)]
    return bool(_is_result_better(one.value, other.value, *samples, factor, use_stats))


def print_table(lines: Sequence[Line], machine: str, heads: Sequence[str], args: Namespace) -> None:
    several = len({line.row.environment for line in lines}) > 1
    lines = sorted(lines, key=lambda line: (line.row.case.name, line.row.environment))
    if args.sort == "ratio":
        lines.sort(key=lambda line: -math.inf if line.ratio is None else -line.ratio)
    if args.only_changed:
        lines = [line for line in lines if line.mark in "+-!"]
    headers = [
        "Change",
        f"Before {heads[0]}",
        f"After {heads[1]}",
        "Ratio",
        "Benchmark (Parameter)",
    ]
    for title, marks in (SECTIONS if args.split else {"All benchmarks:": tuple("+-!*x ")}).items():
        if cells := [_cells(line, machine * several) for line in lines if line.mark in marks]:
            if not args.only_changed:
                print(f"\n{title}\n")
            print(tabulate(cells, headers, tablefmt="github"))


def _cells(line: Line, machine: str) -> list[str]:
    row, values = line.row, []
    for cell in (one.cell or NOT_RUN for one in row.sides):
        error = get_err(cell.value, cell.stats) if cell.stats else None
        values.append(human_value(cell.value, row.case.benchmark.get("unit"), err=error))
    ratio = "n/a" if line.ratio is None else f"{'~' * line.is_doubtful}{line.ratio:.2f}"
    name = f"{row.case.name} [{machine}/{row.environment}]" if machine else row.case.name
    return [line.mark, *values, ratio, name]
