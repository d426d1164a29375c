"""The numbers that a command prints, as cases of their own."""

import math
from collections.abc import Sequence

from .._util.errors import TorchpaceError
from .._util.text import first_of
from ..processes.command_run import CommandRun
from ..processes.failures import CaseFailed
from ..processes.sandboxed import ProgramSide
from ..protocol.cases import Case
from ..stats.printed import SCALES, named_numbers

MAX_LISTED = 20
TYPED = "command"
"""What the cases of a command that has no name start with."""


class PrintedMetrics:
    def __init__(self) -> None:
        self._units: dict[str, str] = {}
        """By name, the first that was printed. `1.2s` may follow `900ms`."""

    def require(self, cases: Sequence[Case], sides: Sequence[ProgramSide]) -> None:
        """Of a command that was typed, after its warm-ups."""
        names = list(dict.fromkeys(name for side in sides for name in side.processes.known.numbers))
        for case in cases:
            if case.command == TYPED and case.printed not in names:
                raise TorchpaceError(f"--metric {case.printed}: {_not_printed(names)}.")

    def value(self, name: str, run: CommandRun, is_first: bool) -> float | str | CaseFailed:
        """A baseline that doesn't print it yet is skipped."""
        numbers = named_numbers(run.all_printed)
        if name not in numbers:
            why = f"{name}: {_not_printed(list(numbers))}"
            return why if is_first and name not in run.program.known.numbers else CaseFailed(why)
        value, unit = numbers[name]
        if not math.isfinite(value):
            return CaseFailed(f"it prints {name} as {value}")
        return value * SCALES[unit] / SCALES[self._units.setdefault(name, unit)] if unit else value


def _not_printed(names: list[str]) -> str:
    if not names:
        return "the command prints no number with a name. Print it like `p99_ms=45`, or in JSON"
    return f"the command prints no number of that name. It prints {first_of(names, MAX_LISTED)}"
