"""The table of `asv compare`, in asv's layout, with the ratios and marks of pairs."""

import math
import shlex
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from asv.commands.compare import _is_result_better
from asv.console import log
from asv.repo import get_repo
from asv.util import human_value
from asv_runner.statistics import get_err
from tabulate import tabulate

from .._util.errors import TorchpaceError
from .._util.text import plural
from ..history.asv_files import NOT_RUN, Cell, machine_name
from ..history.case_history import INEXACT, TOO_LOW
from ..history.stored_comparisons import Row, compare_revisions
from ..plan.selection import by_pattern, only_explains
from ..protocol.cases import Case
from .asv_context import NotPaired
from .asv_project import config_of

ASV_FACTOR = 1.1
MAX_NAMED = 5
"""Cases in a suggested command."""
WORSE, BETTER = ("+", "!"), ("-", "*")
CAVEAT_MARKS = {None: "", TOO_LOW: ">", INEXACT: "~"}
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


@dataclass(frozen=True)
class CompareTable:
    """Standard output gets the table alone, as scripts read it. Advice goes to standard error."""

    conf: Any
    args: Namespace
    machine: str
    names: Sequence[str]
    """Of the two revisions, as the user wrote them."""

    def show(
        self,
        environments: Collection[str],
        commits: tuple[str, str],
        cases: Collection[str] | None = None,
    ) -> set[str]:
        """Returns the marks of the rows that set an exit code."""
        config, repo, args = config_of(self.conf), get_repo(self.conf), self.args

        def direction_of(case: Case) -> bool | None:
            return by_pattern(config.settings.higher_is_better, [case]).get(case)

        lines = [
            _line_of(row, args.factor, args.use_stats)
            for name in environments
            for row in compare_revisions(
                config.results_dir, self.machine, name, commits, threshold_of(args), direction_of
            )
            if cases is None or row.case.name in cases
        ]
        known = map(repo.get_name_from_hash, commits)
        heads = [f"[{c[:8]}] {f'<{n}>' if n else ''}" for c, n in zip(commits, known, strict=True)]
        log.flush()
        self._print(lines, *heads)
        measured = [line for line in lines if line.row.has_numbers and not line.row.is_unchanged]
        self._advise([line for line in measured if not line.row.is_constant])
        for row in sorted((line.row for line in measured), key=lambda row: row.case.name):
            if row.difference:
                _say(f"different: {row.case.name}: {row.difference}")
        for caveat in {one.caveat for line in lines for one in line.row.sides if one.caveat}:
            _say(f"A value with {CAVEAT_MARKS[caveat]} is {caveat}. `asv run` measures it again.")
        if unchanged := sum(line.row.is_unchanged for line in lines):
            _say(f"{plural(unchanged, 'row')} unchanged, with one measurement for both revisions.")
        return {one.mark for one in lines if not only_explains(one.row.case, config.settings)}

    def say_that_nothing_is_paired(self) -> None:
        _say(f"All rows are unpaired. {self._remedy([])}")

    def _print(self, lines: Sequence[Line], before: str, after: str) -> None:
        machine = self.machine if len({line.row.environment for line in lines}) > 1 else None
        lines = sorted(lines, key=lambda line: (line.row.case.name, line.row.environment))
        if self.args.sort == "ratio":
            lines.sort(key=lambda line: -math.inf if line.ratio is None else -line.ratio)
        if self.args.only_changed:
            lines = [line for line in lines if line.mark in "+-!"]
        headers = ["Change", f"Before {before}", f"After {after}", "Ratio", "Benchmark (Parameter)"]
        sections = SECTIONS if self.args.split else {"All benchmarks:": tuple("+-!*x ")}
        for title, marks in sections.items():
            if cells := [_cells(line, machine) for line in lines if line.mark in marks]:
                if not self.args.only_changed:
                    print(f"\n{title}\n")
                print(tabulate(cells, headers, tablefmt="github"))

    def _advise(self, varying: Sequence[Line]) -> None:
        paired = [line for line in varying if line.row.paired]
        if paired:
            count = plural(len(paired), "row")
            _say(f"\n{count} paired. After is Before times the ratio, without the machine's drift.")
        if doubtful := [line.row.case.name for line in paired if line.is_doubtful]:
            _say(*(f"unsure: {name}" for name in sorted(doubtful)))
            _say(f"`{self._command(doubtful, '--append-samples')}` adds pairs.")
        if unpaired := sorted(line.row.case.name for line in varying if not line.row.paired):
            if paired:
                _say(*(f"unpaired: {name}" for name in unpaired))
            count = plural(len(unpaired), "row") if paired else "\nAll rows are"
            _say(f"{count} unpaired. {self._remedy(unpaired)}")
        if quick := sum(not all(one.measured for one in line.row.sides) for line in varying):
            _say(f"{plural(quick, 'row')} with a single call on one side, as --quick makes.")

    def _remedy(self, cases: Sequence[str]) -> str:
        where = "" if self.machine == machine_name() else f", on {self.machine},"
        command = self._command(cases)
        return f"There asv's own test decides, which drift can fool. `{command}`{where} settles it."

    def _command(self, cases: Sequence[str], *more: str) -> str:
        args, words = self.args, ["asv", "continuous", *self.names, *more]
        for spec in args.env_spec:
            words += ["-E", spec]
        if args.machine not in (None, machine_name()):
            words += ["-m", args.machine]
        if args.factor != ASV_FACTOR:
            words.append(f"--factor={args.factor:g}")
        if args.config:
            words += ["--config", args.config]
        for case in dict.fromkeys(cases) if len(cases) <= MAX_NAMED else ():
            words += ["-b", case.replace("'", "")]  # -b finds a case by its name without the quotes
        return shlex.join(words)


def threshold_of(args: Namespace) -> float:
    if not args.factor > 1:
        raise NotPaired("Pairs need a --factor above 1")
    return float(args.factor - 1)


def nothing_measured(revision: str) -> TorchpaceError:
    return TorchpaceError(f"Nothing is measured for {revision}. Run `asv run '{revision}^!'`.")


def value_with_error(cell: Cell, unit: str | None, scale: float = 1) -> str:
    error = scale * get_err(cell.value, cell.stats) if cell.stats else None
    return str(human_value(cell.value and scale * cell.value, unit, err=error))


def _line_of(row: Row, factor: float, use_stats: bool) -> Line:
    before, after = (one.cell or NOT_RUN for one in row.sides)
    ratio = after.value / before.value if before.value and after.value is not None else None
    ratio = None if ratio is None or math.isnan(ratio) else ratio
    if not row.is_comparable:
        return Line(row, "x", ratio)
    if (before.value is None) != (after.value is None):
        return Line(row, "!" if after.value is None else "*")
    if not (before.measured and after.measured):
        return Line(row, " ")
    if row.difference and row.paired:
        return Line(row, "x", row.paired.ratio)
    up, down = "-+" if row.case.metric.higher_is_better else "+-"
    marks = {"up": up, "down": down, "slower": "+", "faster": "-"}
    if row.paired:
        ratio = row.paired.ratio
        ways = _way_by_ratio(ratio, factor), str(row.paired.verdict)
    else:
        ways = _way_by_asv(before, after, factor, False), _way_by_asv(before, after, factor, True)
    seeming, sure = (marks.get(way, " ") for way in ways)
    mark = sure if use_stats or not ratio else seeming
    return Line(row, mark, ratio, mark != seeming and mark == " ")


def _way_by_ratio(ratio: float | None, factor: float) -> str:
    if ratio and ratio > factor:
        return "up"
    return "down" if ratio and ratio * factor < 1 else "level"


def _way_by_asv(before: Cell, after: Cell, factor: float, use_stats: bool) -> str:
    for way, (low, high) in {"up": (before, after), "down": (after, before)}.items():
        samples = [(cell.stats, cell.samples) for cell in (low, high)]
        if _is_result_better(low.value, high.value, *samples, factor, use_stats):
            return way
    return "level"


def _cells(line: Line, machine: str | None) -> list[str]:
    row, unit = line.row, line.row.case.benchmark.get("unit")
    before, after = (side.cell or NOT_RUN for side in row.sides)
    scale = 1.0
    if row.paired and row.case.metric.drifts and line.ratio and before.value and after.value:
        scale = line.ratio * before.value / after.value
    values = [value_with_error(before, unit), value_with_error(after, unit, scale)]
    values = [CAVEAT_MARKS[one.caveat] + v for v, one in zip(values, row.sides, strict=True)]
    ratio = "n/a" if line.ratio is None else f"{'~' if line.is_doubtful else ''}{line.ratio:.2f}"
    name = f"{row.case.name} [{machine}/{row.environment}]" if machine else row.case.name
    return [line.mark, *values, ratio, name]


def _say(*lines: str) -> None:
    sys.stdout.flush()
    print(*lines, sep="\n", file=sys.stderr)
